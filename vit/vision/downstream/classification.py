"""Classification as a task for the shared loop: what fine-tuning and probing have in common."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from vit.console import log
from vit.core.inference import optimize_for_inference
from vit.data.dataset import Tensors
from vit.data.evaluator import Evaluator, with_autocast
from vit.inputs import ImageSource
from vit.store.stored import Stored
from vit.train.config import RunConfig
from vit.train.logging.report import data_uri
from vit.train.task import Task
from vit.vision.codecs.images import Unreadable
from vit.vision.config import ViTOptions
from vit.vision.convert.loading import encoder_from, read_vit
from vit.vision.data.dataset import ImageDataset
from vit.vision.data.statistics import fit_to_images
from vit.vision.data.transforms import centre_crop
from vit.vision.drawing import to_picture
from vit.vision.heads import Classifier
from vit.vision.model import ViT
from vit.vision.sources.classes import read_labels
from vit.vision.sources.find import find_images, find_splits

from .metrics import judge, summarise

THUMBNAIL_SIDE = 128


class Classification(Task):
    unit = "images"
    is_static = True
    charts = {"Held-out top-1, %": ["val_top1"], "Held-out top-5, %": ["val_top5"]}
    model: Classifier

    def forward(self, batch: Tensors) -> tuple[Tensor, Tensor | int]:
        logits = self.logits(batch)
        return F.cross_entropy(logits, batch["labels"], reduction="sum"), len(logits)

    def logits(self, batch: Tensors) -> Tensor:  # [B, classes]
        return self.model(batch["images"])

    def eval_step(self, batch: Tensors) -> Tensors:
        return judge(self.logits(batch), batch)

    def compute_metrics(self, totals: Tensors) -> dict[str, Any]:
        metrics = summarise(totals, self.model.config.classes, self.val.files)
        size = (THUMBNAIL_SIDE, THUMBNAIL_SIDE)
        view = replace(self.model.config.encoder, image_size=size, patch_size=1)
        for mistake in metrics["mistakes"] if self.data is not self.val else ():
            with suppress(Unreadable):
                thumbnail = centre_crop(self.val.files.location(mistake["index"]), view)
                mistake["picture"] = data_uri(to_picture(thumbnail.permute(2, 0, 1)))
        return metrics


def evaluate(
    model: Classifier, data: ImageSource, evaluator: Evaluator, options: Any
) -> dict[str, Any]:
    files = find_images(data)
    val = ImageDataset(files, model.config.encoder, None, read_labels(files, model.config.classes))
    model = optimize_for_inference(model, evaluator.world.device)
    return Classification(model, val, val).evaluate(with_autocast(evaluator, options.precision))


class ClassifierSetUp:
    """The labelled images and the encoder that a run's settings name."""

    def __init__(self, config: RunConfig, options: ViTOptions, **encoder_changes: Any) -> None:
        self.files, held_out = find_splits(config.data, config.val)
        self.labels = read_labels(self.files)
        val_labels = read_labels(held_out, self.labels.classes) if held_out else None
        self.stored: Stored | None = None
        if config.init is None:
            self.encoder = ViT(replace(options.encoder(), **encoder_changes))
            log("There is no --init, so the encoder starts from random weights.")
        else:
            self.stored = read_vit(config.init)
            self.encoder = encoder_from(self.stored, options, **encoder_changes)
        fit_to_images(self.encoder, options, self.files, config.out)
        self.origin = self.stored.fingerprint() if self.stored else None
        self.val = None
        if held_out and val_labels:
            self.val = ImageDataset(held_out, self.encoder.config, None, val_labels)
