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
from vit.train.logging.report import data_uri
from vit.train.resume import description_so_far
from vit.vision.codecs.images import Unreadable
from vit.vision.config import ViTConfig, ViTOptions
from vit.vision.convert.adapt import adapted
from vit.vision.convert.loading import encoder_from, read_vit
from vit.vision.data.dataset import ImageDataset
from vit.vision.data.statistics import fitted_for_inference, fitted_for_training
from vit.vision.data.transforms import centre_crop
from vit.vision.drawing import to_picture
from vit.vision.heads import Classifier
from vit.vision.model import ViT
from vit.vision.settings import ImageRunConfig
from vit.vision.sources.classes import read_labels
from vit.vision.sources.find import find_images
from vit.vision.task import ImageTask, splits_of

from .metrics import judge, summarise

THUMBNAIL_SIDE = 128


class Classification(ImageTask):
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
    labels = read_labels(find_images(data), model.config.classes, model.config.folder_order)
    val = ImageDataset(
        labels.files, fitted_for_inference(model.config.encoder, labels.files), None, labels
    )
    model = optimize_for_inference(model, evaluator.world.device)
    return Classification(model, val, val).evaluate(with_autocast(evaluator, options.precision))


class ClassifierSetUp:
    """The labelled images and the encoder that a run's settings name."""

    def __init__(self, config: ImageRunConfig, options: ViTOptions, **encoder_changes: Any) -> None:
        files, held_out = splits_of(config)
        self.labels = read_labels(files)
        self.files = self.labels.files
        self.stored = None if config.init is None else read_vit(config.init, options)
        init = ViTConfig(**self.stored.config["encoder"]) if self.stored else None
        shape = fitted_for_training(options, init, self.files, description_so_far(config.out))
        shape = replace(shape, **encoder_changes)
        if self.stored is None:
            log("There is no --init, so the encoder starts from random weights.")
        self.encoder = encoder_from(adapted(self.stored, shape)) if self.stored else ViT(shape)
        self.origin = self.stored.fingerprint() if self.stored else None
        self.val = None
        if held_out:
            labels = read_labels(held_out, self.labels.classes)
            self.val = ImageDataset(labels.files, shape, None, labels)
