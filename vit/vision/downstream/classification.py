"""Classification as a task for the shared loop: what fine-tuning and probing have in common."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vit.console import log
from vit.data.dataset import Indices, Tensors
from vit.data.evaluator import Evaluator
from vit.store.models import Stored
from vit.train.config import RunConfig
from vit.train.logging.report import data_uri
from vit.train.task import Task
from vit.vision.codecs.images import Unreadable
from vit.vision.config import CropConfig, ViTConfig, ViTOptions
from vit.vision.convert.loading import encoder_from, read_vit
from vit.vision.data.dataset import Images
from vit.vision.data.statistics import fit_to_images
from vit.vision.data.transforms import centre_crop
from vit.vision.drawing import to_picture
from vit.vision.heads import Classifier
from vit.vision.model import ViT
from vit.vision.sources.classes import Labels, read_labels
from vit.vision.sources.find import find_splits
from vit.vision.sources.index import ImageFiles

from .metrics import judge, summarise

THUMBNAIL_SIDE = 128


class LabelledImages(Images):
    """Adds each image's class number, as `labels`."""

    def __init__(
        self,
        files: ImageFiles,
        labels: Labels,
        model: ViTConfig,
        crop: CropConfig | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(files, model, crop, seed)
        self.labels = labels

    def complete(self, tensors: Tensors, indices: Indices) -> Tensors:
        return tensors | {"labels": torch.from_numpy(self.labels.numbers)[tensors["index"]]}


class Classification(Task):
    unit = "images"
    model: Classifier
    val: Any  # with `files`

    def forward(self, batch: Tensors) -> tuple[Tensor, Tensor | int]:
        logits = self.logits(batch)
        return F.cross_entropy(logits, batch["labels"], reduction="sum"), len(logits)

    def logits(self, batch: Tensors) -> Tensor:  # [B, classes]
        return self.model(batch["images"])

    def description(self) -> dict[str, Any]:
        return {"kind": "classifier"} | asdict(self.model.config)

    def blocks(self) -> list[nn.Module]:
        return list(self.model.encoder.blocks)

    def fusable(self) -> list[Callable[..., Tensor]]:
        return [self.model.encoder.tokenise]

    def measure(self, batch: Tensors) -> Tensors:
        return judge(self.logits(batch), batch)

    def summarise(self, totals: Tensors, dataset: Any) -> dict[str, Any]:
        return summarise(totals, self.model.config.classes, dataset.files)

    def assess(self, evaluator: Evaluator) -> dict[str, Any]:
        figures = super().assess(evaluator)
        size = (THUMBNAIL_SIDE, THUMBNAIL_SIDE)
        view = replace(self.model.config.encoder, image_size=size, patch_size=1)
        for mistake in figures.get("val_mistakes", ()):
            with suppress(Unreadable):
                thumbnail = centre_crop(self.val.files.location(mistake["index"]), view).permute(
                    2, 0, 1
                )
                mistake["picture"] = data_uri(to_picture(thumbnail))
        return figures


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
            self.val = LabelledImages(held_out, val_labels, self.encoder.config)
