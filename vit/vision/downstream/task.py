"""This is the task that probing and fine-tuning have in common, and its set-up."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from PIL.Image import Image
from torch import Tensor

from vit.console import log
from vit.data.dataset import Indices, Tensors
from vit.data.evaluator import Evaluator
from vit.errors import require
from vit.inputs import ImageSource, value_of
from vit.train.logging.report import data_uri
from vit.train.resume import description_so_far
from vit.train.task import Loss
from vit.vision.codecs.images import Unreadable
from vit.vision.config import ClassifierConfig, HeadPool, ViTConfig, ViTOptions
from vit.vision.convert.adapt import adapted
from vit.vision.convert.loading import encoder_from, read_vit
from vit.vision.data.dataset import ImageDataset
from vit.vision.data.statistics import fitted_for_inference, fitted_for_training
from vit.vision.data.transforms import centre_crop
from vit.vision.heads import Classifier
from vit.vision.model import ViT
from vit.vision.pictures.drawing import labelled_grid, tinted, to_picture
from vit.vision.sources.classes import Labels, read_labels
from vit.vision.sources.find import find_images
from vit.vision.sources.index import ImageFiles
from vit.vision.sources.targets import read_label_sets, read_masks, read_numbers
from vit.vision.task import ImageTask, splits_of

from .objectives import OBJECTIVES, predicted_mask
from .settings import SupervisedConfig

THUMBNAIL_SIDE = 128
MASKS_SHOWN = 4
MAX_FINE_CLASSES = 32  # with more, a segmentation head has 2 × 2 cells in a patch, and not 4 × 4


class Supervised(ImageTask):
    model: Classifier
    baseline = "always giving the same answer"
    method = "trained over a frozen encoder"

    def __init__(
        self,
        model: Classifier,
        data: Any,
        val: Any = None,
        *,
        balance: bool = False,
        seed: int = 0,
        **options: Any,
    ) -> None:
        super().__init__(model, data, val, **options)
        self.objective = OBJECTIVES[model.config.task](
            model.config, data.labels if balance else None
        )
        self.charts, self.seed = self.objective.charts, seed
        self.loss_title = self.objective.loss_title
        self.purpose = f"{self.objective.head.format(len(model.config.classes))} was {self.method}"
        self._latest: tuple[Tensors, dict[str, Any]] | None = None

    def forward(self, batch: Tensors) -> Loss:
        losses = self.objective.losses(self.outputs(batch), batch["labels"])
        return losses.sum(), len(losses)

    def outputs(self, batch: Tensors) -> Tensor:
        return self.model(batch["images"])

    def eval_step(self, batch: Tensors) -> Tensors:
        return self.objective.rows(self.outputs(batch), batch["labels"]) | {"index": batch["index"]}

    def compute_metrics(self, totals: Tensors) -> dict[str, Any]:
        self._latest = totals, self.objective.scores(totals, self.val.files)
        return self._latest[1]

    def evaluate(self, evaluator: Evaluator) -> dict[str, Any]:
        metrics = super().evaluate(evaluator)
        if "warning" in metrics:
            log(f"WARNING: {metrics['warning']}")
        if self.data is not self.val:  # a run's report shows them
            self._add_thumbnails(metrics.get("mistakes", []))
        return metrics

    def pictures(self) -> dict[str, Image]:
        picture = self.objective.picture(*self._latest) if self._latest else None
        pictures = {"scores": picture} if picture else {}
        if self.model.config.task == "segmentation":
            labels = (self.val or self.data).labels
            pictures["masks"] = mask_grid(self.model, labels)
        return pictures

    def _add_thumbnails(self, mistakes: list[dict[str, Any]]) -> None:
        size = THUMBNAIL_SIDE, THUMBNAIL_SIDE
        view = replace(self.model.config.encoder, image_size=size, patch_size=1)
        for mistake in mistakes:
            with suppress(Unreadable):
                thumbnail = centre_crop(self.val.files.location(mistake["index"]), view)
                mistake["picture"] = data_uri(to_picture(thumbnail.permute(2, 0, 1)))


def mask_grid(model: Classifier, labels: Labels) -> Image:
    indices, classes = Indices.of(labels.files.spread(MASKS_SHOWN)), len(labels.classes)
    batch = ImageDataset(labels.files, model.config.encoder, None, labels).load(indices).tensors
    logits, rows = model(batch["images"].to(model.head.weight.device)).cpu(), []
    height, width = batch["labels"][0].shape
    size = 240, max(round(240 * height / width), 1)
    for pixels, mask, own in zip(
        model.encoder.patchify.to_pixels(batch["images"]), batch["labels"], logits, strict=True
    ):
        image = to_picture(pixels).resize(size)
        masks = mask.numpy(), predicted_mask(own, mask.shape).numpy()
        rows.append([image, *(tinted(image, found, classes) for found in masks)])
    return labelled_grid(["image", "labels", "prediction"], rows)


def labels_for(
    files: ImageFiles, like: ClassifierConfig, masks: ImageSource, ignore_label: int | None = None
) -> Labels:
    """Read held-out labels, in the numbering of a model."""
    if like.task == "segmentation":
        ignored = like.ignore_label if ignore_label is None else ignore_label
        return read_masks(files, masks, ignored, like.classes)[0]
    if like.task == "classification":
        return read_labels(files, like.classes, like.folder_order)
    return (read_label_sets if like.task == "multi_label" else read_numbers)(files, like.classes)


def evaluate(
    model: Classifier, data: ImageSource, evaluator: Evaluator, options: Any
) -> dict[str, Any]:
    files = find_images(data, with_labels=model.config.task != "segmentation")
    labels = labels_for(files, model.config, options.masks, options.ignore_label)
    val = ImageDataset(
        labels.files, fitted_for_inference(model.config.encoder, labels.files), None, labels
    )
    evaluator = replace(evaluator, precision=options.precision)
    model = evaluator.optimized(model)
    return Supervised(model, val, val).evaluate(evaluator)


class SetUp:
    """This reads the labelled images and the starting weights that a run's settings name."""

    def __init__(self, config: SupervisedConfig, options: ViTOptions) -> None:
        self.config, self.task = config, config.task or "classification"
        files, self._held_out = splits_of(config, with_labels=self.task != "segmentation")
        # A rare label may lie only among the images that a share holds out.
        whole = self._held_out.drawn_from if self._held_out else None
        self._head: dict[str, Any] = {}
        if self.task == "segmentation":
            masks = value_of(config.masks)
            self.labels, ignored = read_masks(whole or files, masks, config.ignore_label)
            if whole:
                self.labels = read_masks(files, masks, ignored, self.labels.classes)[0]
            cells = 4 if len(self.labels.classes) <= MAX_FINE_CLASSES else 2
            self._head = {"cells": cells, "ignore_label": ignored}
        elif self.task == "regression":
            self.labels = read_numbers(files)
            values = self.labels.values.astype(float)
            require(values.std(axis=0).all(), "A regression needs labels that differ.")
            self._head = {
                "target_mean": values.mean(0).tolist(),
                "target_std": values.std(0).tolist(),
            }
        else:
            read: Any = partial(read_labels, is_stated=config.task is not None)
            read = read_label_sets if self.task == "multi_label" else read
            self.labels = read(files, read(whole).classes if whole else None)
        self.stored = None if config.init is None else read_vit(config.init, options)
        self.origin = self.stored.fingerprint() if self.stored else None
        self.init = ViTConfig(**self.stored.config["encoder"]) if self.stored else None
        usual: HeadPool = "mean" if self.init and self.init.causal else "cls"
        self.own_pool: HeadPool = self.stored.config.get("pool", usual) if self.stored else usual
        self.has_begun = (so_far := description_so_far(config.out)) is not None
        self.shape = fitted_for_training(options, self.init, self.labels.files, so_far)
        if self.task == "segmentation":  # every pixel needs a prediction
            self.shape = replace(self.shape, fit="stretch", crop_share=1.0)
        if self.stored is None:
            log("There is no --init, so the encoder starts from random weights.")
        if self._held_out is None:
            log(
                "There is no --val, so the run gives no held-out score. --val 0.2 holds out a "
                "fifth."
            )

    def classifier(self, pool: HeadPool, batch_norm: bool = False, **changes: Any) -> Classifier:
        require(
            self.task != "segmentation" or pool != "attention", "A segmentation head pools nothing."
        )
        shape = replace(self.shape, **changes)
        encoder = encoder_from(adapted(self.stored, shape)) if self.stored else ViT(shape)
        config = ClassifierConfig(
            encoder.config, self.labels.classes, pool, batch_norm, self.task, **self._head
        )
        return Classifier(config, encoder)

    def val(self, model: Classifier) -> ImageDataset | None:
        if self._held_out is None:
            return None
        labels = labels_for(
            self._held_out, model.config, value_of(self.config.val_masks or self.config.masks)
        )
        if labels.masks and self.labels.masks and not labels.masks.is_in_memory:
            _require_own_masks(labels, self.labels)
        return ImageDataset(labels.files, model.config.encoder, None, labels)


def _require_own_masks(val: Labels, train: Labels) -> None:
    assert val.masks and train.masks
    owners = {train.masks.path(n): train.files.path(n) for n in range(len(train.files))}
    for n in range(len(val.files)):
        image, mask = val.files.path(n), val.masks.path(n)
        require(
            owners.get(mask, image) == image,
            f"{image} would be scored against {mask}, the mask of a training image. Give "
            "--val_masks.",
        )
