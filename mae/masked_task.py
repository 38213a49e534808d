"""This is what the tasks on masked images have in common."""

from typing import Any, cast

from PIL.Image import Image
from torch import Tensor

from vit.data.dataset import Indices
from vit.data.evaluator import Evaluator
from vit.data.samplers import BatchSampler, Sampler
from vit.vision.data.dataset import Images
from vit.vision.downstream.monitor import Monitor
from vit.vision.heads import encoder_of
from vit.vision.model import ViT
from vit.vision.task import ImageTask

from .data import MaskedImages
from .model import MAE
from .pictures import reconstruction_grid

PREVIEW_IMAGES = 6


class MaskedTask(ImageTask):
    charts = {"Linear probe top-1, %": ["probe_top1"], "k-NN top-1, %": ["knn_top1"]}
    data: MaskedImages
    val: MaskedImages | None

    def __init__(
        self,
        model: MAE | ViT,
        data: MaskedImages,
        val: MaskedImages | None = None,
        *,
        monitor: Monitor | None = None,
        **options: Any,
    ) -> None:
        super().__init__(model, data, val, **options)
        self.monitor, self.depends_on_length = monitor, bool(data.stages)
        # A curve needs its first point: an untrained encoder scores well above chance, and
        # adapting must beat the weights that it starts from.
        self.evaluates_at_start = monitor is not None or self.origin is not None

    def sampler(self, batch_size: int, seed: int) -> Sampler:
        sampler = BatchSampler(len(self.data), batch_size, seed, self.data.masks)
        sampler.shapes = "few" if self.data.stages else "one"
        return sampler

    def extra_metrics(self, evaluator: Evaluator) -> dict[str, Any]:
        return self.monitor.metrics(encoder_of(self.model), evaluator) if self.monitor else {}

    def pictures(self) -> dict[str, Image]:
        images = self.preview_images()
        return (
            {}
            if images is None
            else {"reconstruction": reconstruction_grid(cast(MAE, self.model), images)}
        )

    def preview_images(self) -> Tensor | None:
        files = (self.val or self.data).files
        spread = Indices.of(files.spread(PREVIEW_IMAGES))
        return Images(files, self.data.model).load(spread).tensors.get("images")
