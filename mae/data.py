"""This dataset gives batches of images with their masks."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from vit.data.dataset import Batch, Indices, Tensors
from vit.errors import require
from vit.runtime.generators import generators_restored, seed_generators
from vit.vision.data.dataset import Images
from vit.vision.data.decoded import DecodedCache
from vit.vision.sources.index import ImageFiles

from .config import MAEConfig
from .masking import hiding_highest, mask_order
from .settings import PretrainAugment


class MaskedImages(Images):
    """This adds each image's mask, as `order`.

    An evaluation set's masks are the same every time.
    """

    def __init__(
        self,
        files: ImageFiles,
        mae: MAEConfig,
        crop: PretrainAugment | None = None,
        transform: Callable[[Tensor], Tensor] | None = None,
        mask: Callable[[Tensor, tuple[int, int]], Tensor] | None = None,
    ) -> None:
        super().__init__(files, mae.encoder, crop, transform)
        self.mae, self.mask, self.masks = mae, mask, crop.masks if crop else 1
        self.stages: list[tuple[float, MaskedImages]] = []
        for share, end in crop.growth if crop else ():
            steady = crop and replace(crop, growth=())
            self.stages.append(
                (end, MaskedImages(files, mae.scaled(share), steady, transform, mask))
            )

    def share(self, cache: DecodedCache) -> None:
        for dataset in (self, *(smaller for _, smaller in self.stages)):
            Images.share(dataset, cache)

    def load(self, indices: Indices) -> Batch:
        for end, smaller in self.stages:
            if indices.progress < end:
                return smaller.load(indices)
        if self.masks == 1:
            return super().load(indices)
        # A crop lasts that many epochs, which the sampler puts side by side.
        pairs = np.stack([indices.samples, indices.epochs // self.masks])
        crops, rows = np.unique(pairs, axis=1, return_inverse=True)
        tensors, unreadable = super().load(replace(indices, samples=crops[0], epochs=crops[1]))
        chosen = torch.from_numpy(rows.ravel())
        images = tensors["images"].permute(0, 2, 3, 1).index_select(0, chosen).permute(0, 3, 1, 2)
        repeated = {
            name: images if name == "images" else rows[chosen] for name, rows in tensors.items()
        }
        return Batch(self.complete(repeated, indices), unreadable)

    def complete(self, tensors: Tensors, indices: Indices) -> Tensors:
        grid, visible = self.model.grid, self.mae.visible
        if self.mask is None:
            return tensors | {"order": mask_order(self.mae.masking, grid, visible, indices)}
        scores = []
        with generators_restored():
            for image, seed in zip(tensors["images"], indices.seeds("own mask"), strict=True):
                seed_generators(seed)
                scores.append(torch.as_tensor(self.mask(image, grid)).flatten().double())
        require(
            len(scores[0]) == self.model.patches,
            f"mask must return a score for each of the {grid[0]} × {grid[1]} patches.",
        )
        order = mask_order("random", grid, visible, indices)
        return tensors | {"order": hiding_highest(torch.stack(scores), order, visible)}
