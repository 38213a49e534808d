"""Batches of images with their masks."""

from dataclasses import replace

import numpy as np
import torch

from vit.data.dataset import Batch, Indices, Tensors
from vit.vision.data.dataset import Images
from vit.vision.sources.index import ImageFiles

from .config import MAEConfig
from .masking import mask_order
from .settings import PretrainAugment


class MaskedImages(Images):
    """Adds each image's mask, as `order`. An evaluation set's masks are the same every time."""

    def __init__(
        self, files: ImageFiles, mae: MAEConfig, crop: PretrainAugment | None = None, seed: int = 0
    ) -> None:
        super().__init__(files, mae.encoder, crop, seed)
        self.mae, self.masks = mae, crop.masks if crop else 1
        self.stages = (
            [
                (end, MaskedImages(files, mae.scaled(share), replace(crop, growth=()), seed))
                for share, end in crop.growth
            ]
            if crop
            else []
        )

    def load(self, indices: Indices) -> Batch:
        for end, smaller in self.stages:
            if indices.progress < end:
                return smaller.load(indices)
        if self.masks == 1:
            return super().load(indices)
        # A crop lasts that many epochs, which the plan puts side by side.
        pairs = np.stack([indices.samples, indices.epochs // self.masks])
        crops, rows = np.unique(pairs, axis=1, return_inverse=True)
        tensors, unreadable = super().load(Indices(*crops))
        chosen = torch.from_numpy(rows.ravel())
        images = tensors["images"].permute(0, 2, 3, 1).index_select(0, chosen).permute(0, 3, 1, 2)
        repeated = {"images": images, "index": tensors["index"][chosen]}
        return Batch(self.complete(repeated, indices), unreadable)

    def complete(self, tensors: Tensors, indices: Indices) -> Tensors:
        order = mask_order(self.mae.masking, self.model.grid, self.mae.visible, indices, self.seed)
        return tensors | {"order": order}
