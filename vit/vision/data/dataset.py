"""This dataset gives batches of images, for training and for evaluation."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vit.console import log
from vit.data.dataset import Batch, Indices, Tensors
from vit.data.randomness import permutation
from vit.errors import UserError, require, some
from vit.runtime.generators import generators_restored, seed_generators
from vit.vision.codecs.images import Unreadable
from vit.vision.config import CropConfig, ViTConfig
from vit.vision.sources.classes import Labels
from vit.vision.sources.contents import sampled_contents
from vit.vision.sources.index import ImageFiles

from .decoded import DecodedCache
from .transforms import UNIFORMS_PER_CROP, Crop, centre_crop, crop_mask, random_crop

MAX_SUBSTITUTES = 50


class Images:
    """With `crop` it gives random crops, and without it the model's fixed view of each image.

    A batch has `images` [B, C, H, W], and `index`, the number of each image's file. Images are
    uint8, or under a value range, normalised floats.
    """

    def __init__(
        self,
        files: ImageFiles,
        model: ViTConfig,
        crop: CropConfig | None = None,
        transform: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        self.files, self.model, self.crop, self.transform = files, model, crop, transform
        self.cache: DecodedCache | None = None
        can_turn = not (crop and crop.quarter_turns) or len(set(model.image_size)) == 1
        require(can_turn, "augment.quarter_turns needs a square model.image_size.")

    def __len__(self) -> int:
        return len(self.files)

    def fingerprint(self) -> str:
        return self.files.fingerprint()

    def share(self, cache: DecodedCache) -> None:
        self.cache = cache

    def checksums(self) -> list[str]:
        with generators_restored():
            seed_generators(0)
            return sampled_contents(self.files)

    def load(self, indices: Indices) -> Batch:
        dtype = torch.float32 if self.model.value_range else torch.uint8
        images = torch.empty(
            (len(indices), *self.model.image_size, self.model.channels), dtype=dtype
        )
        uniforms = indices.uniform("crop", UNIFORMS_PER_CROP).tolist()
        turns = indices.uniform("turn", 1)[:, 0].tolist()
        unreadable: dict[str, str] = {}
        read, crops = np.full(len(indices), -1), []
        # A user's own code draws from the global generators.
        seeds = indices.seeds("item") if self.transform or self.files.is_in_memory else []
        with generators_restored() if seeds else nullcontext():
            for row, sample in enumerate(indices.samples.tolist()):
                if seeds:
                    seed_generators(seeds[row])
                if found := self._read(sample, uniforms[row], turns[row], unreadable):
                    read[row], crop = found
                    images[row] = crop.pixels
                    crops.append(crop._replace(pixels=images[row]))
                    if self.transform:
                        _transform_in_place(self.transform, images[row].permute(2, 0, 1))
        good = read >= 0
        if not good.any():
            return Batch({}, unreadable)
        if not good.all():
            images, read, indices = images[good.tolist()], read[good], indices[good]
        if self.model.value_range:
            images = (images - torch.tensor(self.model.mean)) / torch.tensor(self.model.std)
        tensors = {"images": images.permute(0, 3, 1, 2), "index": torch.from_numpy(read)}
        return Batch(self.complete(tensors | self.labels_of(read, crops), indices), unreadable)

    def labels_of(self, rows: NDArray[np.int64], crops: list[Crop]) -> dict[str, Any]:
        """Return the `labels` of these files under these crops, if there are any."""
        return {}

    def complete(self, tensors: Tensors, indices: Indices) -> Tensors:
        """Add what else a task's batches need."""
        return tensors

    def _read(
        self, sample: int, uniforms: list[float], turn: float, unreadable: dict[str, str]
    ) -> tuple[int, Crop] | None:
        """Return the number of the file that was read, and its crop.

        Training needs full batches, so there another file stands in for one that fails.
        """
        for index in self._candidates(sample):
            location = self.files.location(index)
            try:
                if self.crop is None:
                    return index, Crop(centre_crop(location, self.model), None)
                size = self.model.image_size
                decoded = self.cache.pixels(self.files, index, size) if self.cache else None
                return index, random_crop(location, self.model, self.crop, uniforms, turn, decoded)
            except Unreadable as error:
                unreadable[path := self.files.path(index)] = str(error)
        if self.crop:
            raise UserError(f"The training images cannot be read. {path}: {unreadable[path]}.")
        return None

    def _candidates(self, sample: int) -> Iterator[int]:
        yield sample
        if self.crop:
            # Far apart, because bad files tend to lie together.
            stride = max(len(self) // MAX_SUBSTITUTES, 1)
            yield from ((sample + n * stride) % len(self) for n in range(1, MAX_SUBSTITUTES))


def _transform_in_place(transform: Callable[[Tensor], Tensor], image: Tensor) -> None:
    result = transform(image.clone())
    require(
        isinstance(result, Tensor) and (result.shape, result.dtype) == (image.shape, image.dtype),
        f"transform must return a tensor like its input: {image.dtype}, {list(image.shape)}.",
    )
    image.copy_(result)


def prepare(files: ImageFiles, model: ViTConfig) -> Tensor:  # [B, C, H, W]
    tensors, unreadable = Images(files, model).load(Indices.of(range(len(files))))
    for path, reason in unreadable.items():
        raise UserError(f"{path} cannot be read: {reason}.")
    return tensors["images"]


class ImageDataset(Images):
    """This adds any `labels`. It serves both our loop and a DataLoader."""

    def __init__(
        self, files: ImageFiles, model: ViTConfig, crop: CropConfig | None, labels: Labels | None
    ) -> None:
        super().__init__(files, model, crop)
        self.labels, self.classes = labels, labels.classes if labels else []

    def labels_of(self, rows: NDArray[np.int64], crops: list[Crop]) -> dict[str, Any]:
        if self.labels is None:
            return {}
        if self.labels.masks is None:
            return {"labels": torch.from_numpy(self.labels.values[rows])}
        masks = [self.labels.mask(row) for row in rows.tolist()]
        if not self.crop:  # they are scored at their own sizes
            return {"labels": list(map(torch.from_numpy, masks))}
        cut = (
            crop.moved(crop_mask(m, crop.box, self.model.image_size))
            for m, crop in zip(masks, crops, strict=True)
        )
        return {"labels": torch.stack(list(cut))}

    def checksums(self) -> list[str]:
        masks = self.labels.masks if self.labels else None
        return super().checksums() + (sampled_contents(masks) if masks else [])

    def __getitem__(self, sample: int) -> Tensors:
        seed = int(torch.randint(2**62, ())) if self.crop else 0
        tensors, unreadable = self.load(Indices.of([range(len(self))[sample]], seed=seed))
        require(
            tensors, f"{self.files.path(sample)} cannot be read: {some([*unreadable.values()])}."
        )
        return {name: rows[0] for name, rows in tensors.items()}


def sampled(files: ImageFiles, count: int, seed: int) -> NDArray[np.int64]:
    return np.sort(permutation(seed, "sample", 0, len(files))[:count])


def sample_images(files: ImageFiles, model: ViTConfig, count: int, seed: int) -> Tensors:
    """Return the fixed views of up to `count` images chosen by `seed`, as a batch."""
    batch = Images(files, model).load(Indices.of(sampled(files, count, seed)))
    problems = [f"Left out {path}: {reason}." for path, reason in batch.unreadable.items()]
    require(batch.tensors, " ".join(problems[:3]) + " No image is left to draw.")
    for problem in problems:
        log(problem)
    return batch.tensors
