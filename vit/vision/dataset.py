"""Batches of uint8 images, for training and for evaluation."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from ..console import say
from ..errors import UserError, require
from ..train.plan import Draw
from ..train.randomness import permutation, uniform
from ..train.task import Batch, Tensors
from .config import CropConfig, ViTConfig
from .data.index import ImageFiles
from .images import Unreadable
from .views import CROP_DRAWS, fixed_view, random_view

MAX_STAND_INS = 50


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

    def load(self, draw: Draw) -> Batch:
        images = torch.empty(
            (len(draw), *self.model.image_size, self.model.channels), dtype=torch.uint8
        )
        draws = uniform(self.seed, "crop", draw.epochs, draw.samples, CROP_DRAWS).tolist()
        unreadable: dict[str, str] = {}
        read = np.full(len(draw), -1)
        for row, sample in enumerate(draw.samples.tolist()):
            read[row] = self._read_into(images[row], sample, draws[row], unreadable)
        good = read >= 0
        if not good.any():
            return Batch({}, unreadable)
        if not good.all():
            images, read, draw = images[good.tolist()], read[good], draw[good]
        tensors = {"images": images.permute(0, 3, 1, 2), "index": torch.from_numpy(read)}
        return Batch(self.complete(tensors, draw), unreadable)

    def complete(self, tensors: Tensors, draw: Draw) -> Tensors:
        """For a task to add what else its batches need."""
        return tensors

    def _read_into(
        self, slot: Tensor, sample: int, draws: list[float], unreadable: dict[str, str]
    ) -> int:
        """The number of the file that was read, or -1.

        Training needs full batches, so there another file stands in for one that fails.
        """
        for index in self._candidates(sample):
            location = self.files.location(index)
            try:
                if self.crop:
                    slot.copy_(random_view(location, self.model, self.crop, draws))
                else:
                    slot.copy_(fixed_view(location, self.model))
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
            stride = max(len(self) // MAX_STAND_INS, 1)
            yield from ((sample + n * stride) % len(self) for n in range(1, MAX_STAND_INS))


def sample_images(files: ImageFiles, model: ViTConfig, count: int, seed: int) -> Tensor:
    """The fixed views of up to `count` images chosen by `seed`, as uint8 [B, C, H, W]."""
    chosen = np.sort(permutation(seed, "sample", 0, len(files))[:count])
    batch = Images(files, model).load(Draw.of(chosen))
    problems = [f"Left out {path}: {reason}." for path, reason in batch.unreadable.items()]
    require(batch.tensors, " ".join(problems[:3]) + " No image is left to draw.")
    for problem in problems:
        say(problem)
    return batch.tensors["images"]
