"""This is what the tasks on masked images have in common."""

from typing import Any, cast

from PIL.Image import Image

from vit.data.samplers import BatchSampler, Sampler
from vit.vision.downstream.monitor import MonitoredTask
from vit.vision.layers import groups_by_layer
from vit.vision.model import ViT

from .data import MaskedImages
from .model import MAE
from .pictures import reconstruction_grid


class MaskedTask(MonitoredTask):
    data: MaskedImages
    val: MaskedImages | None

    def __init__(
        self,
        model: MAE | ViT,
        data: MaskedImages,
        *val: Any,
        layer_decay: float = 1.0,
        **options: Any,
    ) -> None:
        super().__init__(model, data, *val, **options)
        self.layer_decay, self.depends_on_length = layer_decay, bool(data.stages)

    def parameter_groups(self, weight_decay: float) -> list[dict[str, Any]]:
        if self.layer_decay == 1:  # the paper's groups, in which its tokens decay too
            return super().parameter_groups(weight_decay)
        return groups_by_layer(self, weight_decay, self.layer_decay)

    def sampler(self, batch_size: int, seed: int) -> Sampler:
        sampler = BatchSampler(len(self.data), batch_size, seed, self.data.masks)
        sampler.shapes = "few" if self.data.stages else "one"
        return sampler

    def pictures(self) -> dict[str, Image]:
        images = self.preview_images()
        return (
            {}
            if images is None
            else {"reconstruction": reconstruction_grid(cast(MAE, self.model), images)}
        )
