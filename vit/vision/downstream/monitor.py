"""The monitor tells cheaply, during pretraining, whether the encoder learns anything of use."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from vit.data.dataset import Indices
from vit.data.evaluator import Evaluator
from vit.data.randomness import permutation
from vit.vision.config import MonitorConfig, ViTConfig
from vit.vision.convert.loading import encoder_for_features
from vit.vision.data.dataset import ImageDataset, Images
from vit.vision.model import ViT
from vit.vision.sources.classes import Labels, read_labels
from vit.vision.sources.find import find_images
from vit.vision.task import ImageTask

from .neighbours import knn_predict, ridge_leave_one_out

PREVIEW_IMAGES = 6
IMAGES_PER_CLASS = 20  # with fewer, most images would have no neighbour of their own class


class Monitor:
    """It classifies each of some labelled images by the features of all the others."""

    def __init__(self, config: MonitorConfig, model: ViTConfig) -> None:
        files = find_images(config.data or "")
        labels = read_labels(files)
        files = labels.files
        classes = permutation(0, "monitor", 0, len(labels.classes))
        kept = np.isin(labels.values, classes[: max(config.images // IMAGES_PER_CLASS, 2)])
        shuffled = permutation(0, "monitor", 1, len(files))
        chosen = np.sort(shuffled[kept[shuffled]][: config.images])
        files = files.take(chosen)
        self.images = ImageDataset(
            files, model, None, Labels(files, labels.classes, labels.values[chosen])
        )

    def metrics(self, encoder: ViT, evaluator: Evaluator) -> dict[str, float]:
        found = evaluator.totals(
            lambda batch: {"x": encoder.embed(batch["images"], "mean"), "y": batch["labels"]},
            self.images,
        )[0]
        x, labels, classes = found["x"].float(), found["y"], len(self.images.classes)
        x = (x - x.mean(dim=0)) / (x.std(dim=0) + 1e-6)
        predictions = {
            "knn_top1": knn_predict(x, [(x, labels)], classes, skip_nearest=True),
            "probe_top1": ridge_leave_one_out(x, labels, classes),
        }
        return {k: 100 * torch.eq(v, labels).double().mean().item() for k, v in predictions.items()}


class MonitoredTask(ImageTask):
    """This is pretraining of any kind, with an optional monitor."""

    charts = {"Linear probe top-1, %": ["probe_top1"], "k-NN top-1, %": ["knn_top1"]}

    def __init__(self, *parts: Any, monitor: Monitor | None = None, **options: Any) -> None:
        super().__init__(*parts, **options)
        self.monitor = monitor
        # A curve needs its first point: an untrained encoder scores well above chance, and
        # adapting must beat the weights that it starts from.
        self.evaluates_at_start = monitor is not None or self.origin is not None

    def extra_metrics(self, evaluator: Evaluator) -> dict[str, Any]:
        return (
            self.monitor.metrics(encoder_for_features(self.model)[0], evaluator)
            if self.monitor
            else {}
        )

    def preview_images(self) -> Tensor | None:
        files = (self.val or self.data).files
        spread = Indices.of(files.spread(PREVIEW_IMAGES))
        return Images(files, self.data.model).load(spread).tensors.get("images")
