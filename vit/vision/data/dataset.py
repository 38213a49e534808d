"""Batches of uint8 images, for training and for evaluation."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from vit.console import log
from vit.data.dataset import Batch, Indices, Tensors
from vit.data.randomness import permutation, uniform
from vit.errors import UserError, require
from vit.vision.codecs.images import Unreadable
from vit.vision.config import CropConfig, ViTConfig
from vit.vision.sources.index import ImageFiles

from .transforms import UNIFORMS_PER_CROP, centre_crop, random_crop

MAX_SUBSTITUTES = 50


class Images:
    """With `crop`, random training views; without it, the model's fixed view of each image.

    A batch has `images`, uint8 [B, C, H, W], and `index`, the number of each image's file.
    """

    def __init__(
        self, files: ImageFiles, model: ViTConfig, crop: CropConfig | None = None, seed: int = 0
    ) -> None:
        self.files, self.model, self.crop, self.seed = files, model, crop, seed

    def __len__(self) -> int:
        return len(self.files)

    def fingerprint(self) -> str:
        return self.files.fingerprint()

    def load(self, indices: Indices) -> Batch:
        images = torch.empty(
            (len(indices), *self.model.image_size, self.model.channels), dtype=torch.uint8
        )
        uniforms = uniform(
            self.seed, "crop", indices.epochs, indices.samples, UNIFORMS_PER_CROP
        ).tolist()
        unreadable: dict[str, str] = {}
        read = np.full(len(indices), -1)
        for row, sample in enumerate(indices.samples.tolist()):
            read[row] = self._read_into(images[row], sample, uniforms[row], unreadable)
        good = read >= 0
        if not good.any():
            return Batch({}, unreadable)
        if not good.all():
            images, read, indices = images[good.tolist()], read[good], indices[good]
        tensors = {"images": images.permute(0, 3, 1, 2), "index": torch.from_numpy(read)}
        return Batch(self.complete(tensors, indices), unreadable)

    def complete(self, tensors: Tensors, indices: Indices) -> Tensors:
        """For a task to add what else its batches need."""
        return tensors

    def _read_into(
        self, slot: Tensor, sample: int, uniforms: list[float], unreadable: dict[str, str]
    ) -> int:
        """The number of the file that was read, or -1.

        Training needs full batches, so there another file stands in for one that fails.
        """
        for index in self._candidates(sample):
            location = self.files.location(index)
            try:
                if self.crop:
                    slot.copy_(random_crop(location, self.model, self.crop, uniforms))
                else:
                    slot.copy_(centre_crop(location, self.model))
                return index
            except Unreadable as error:
                unreadable[path := self.files.path(index)] = str(error)
        if self.crop:
            raise UserError(f"The training images cannot be read. {path}: {unreadable[path]}.")
        return -1

    def _candidates(self, sample: int) -> Iterator[int]:
        yield sample
        if self.crop:
            # Far apart, because bad files tend to lie together.
            stride = max(len(self) // MAX_SUBSTITUTES, 1)
            yield from ((sample + n * stride) % len(self) for n in range(1, MAX_SUBSTITUTES))


def sample_images(files: ImageFiles, model: ViTConfig, count: int, seed: int) -> Tensor:
    """The fixed views of up to `count` images chosen by `seed`, as uint8 [B, C, H, W]."""
    chosen = np.sort(permutation(seed, "sample", 0, len(files))[:count])
    batch = Images(files, model).load(Indices.of(chosen))
    problems = [f"Left out {path}: {reason}." for path, reason in batch.unreadable.items()]
    require(batch.tensors, " ".join(problems[:3]) + " No image is left to draw.")
    for problem in problems:
        log(problem)
    return batch.tensors["images"]
