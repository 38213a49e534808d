"""Transforms bring an image to the model's input size, by a random or a centre crop."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from vit.vision.codecs.images import Box, Pixels, read_image
from vit.vision.config import CropConfig, Interpolation, ViTConfig
from vit.vision.sources.index import Location

CROP_ATTEMPTS = 10
UNIFORMS_PER_CROP = 2 * CROP_ATTEMPTS + 3  # area and aspect for each attempt; then x, y and flip
FIXED_CROP_SHARE = 224 / 256
MAX_ELONGATION = 8  # past this, a strip is cut down before it is scaled up


def resize(pixels: Pixels, size: tuple[int, int], interpolation: Interpolation) -> Tensor:
    """Resize [H, W, C] to uint8 [*size, C], with Pillow's antialiasing filter.

    On channels-last uint8, torch has vectorised kernels that are several times as fast as Pillow.
    """
    batch = torch.from_numpy(np.require(pixels, requirements="W"))[None].permute(0, 3, 1, 2)
    return F.interpolate(batch, size, mode=interpolation, antialias=True)[0].permute(1, 2, 0)


class Crop(NamedTuple):
    pixels: Tensor  # [H, W, C]
    box: Box | None  # of the upright image; None for the model's own view
    is_mirrored: bool = False
    is_upside_down: bool = False
    turns: int = 0

    def moved(self, image: Tensor) -> Tensor:  # [H, W, ...]
        """Flip and turn another image, such as a mask, as this crop was."""
        axes = [axis for axis, is_on in enumerate((self.is_upside_down, self.is_mirrored)) if is_on]
        image = image.flip(axes) if axes else image
        return image.rot90(self.turns) if self.turns else image


def random_crop(
    image: Location,
    model: ViTConfig,
    crop: CropConfig,
    uniforms: Sequence[float],
    turn: float = 0,
    decoded: Pixels | None = None,
) -> Crop:
    """Return a random crop. `UNIFORMS_PER_CROP` numbers decide it, and `turn` its orientation."""
    shape, boxes = model.image_size[1] / model.image_size[0], list[Box | None]([None])

    def region(width: int, height: int) -> Box:
        boxes.append(box := random_box(crop, shape, uniforms, width, height))
        return box

    if crop.crop == "none":
        view = centre_crop(image, model)
    elif decoded is not None:
        left, top, right, bottom = region(decoded.shape[1], decoded.shape[0])
        view = resize(
            np.ascontiguousarray(decoded[top:bottom, left:right]), model.image_size, "bicubic"
        )
    else:
        pixels = read_image(image, **model.pixel_format, region=region, size=model.image_size)
        view = resize(pixels, model.image_size, "bicubic")
    is_mirrored = crop.flip and crop.crop != "none" and uniforms[-1] < 0.5
    turns, is_upside_down = divmod(int(8 * turn), 2)
    result = Crop(
        view,
        boxes[-1],
        is_mirrored,
        crop.flip_vertical and bool(is_upside_down),
        turns if crop.quarter_turns else 0,
    )
    return result._replace(pixels=result.moved(view))


def random_box(
    crop: CropConfig, shape: float, uniforms: Sequence[float], width: int, height: int
) -> Box:
    """Draw a box as does torchvision's `RandomResizedCrop`, with aspects around `shape`."""

    def placed(w: int, h: int) -> Box:
        left, top = int(uniforms[-3] * (width - w + 1)), int(uniforms[-2] * (height - h + 1))
        return left, top, left + w, top + h

    shape = width / height if crop.crop == "relative" else shape
    if crop.crop == "fixed":
        rows = FIXED_CROP_SHARE * min(height, width / shape)
        return placed(max(round(rows * shape), 1), max(round(rows), 1))
    least, greatest = crop.area
    for attempt in range(CROP_ATTEMPTS):
        area = width * height * (least + (greatest - least) * uniforms[2 * attempt])
        aspect = shape * crop.aspect ** (2 * uniforms[2 * attempt + 1] - 1)
        w, h = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if crop.clamp:
            w, h = min(w, width), min(h, height)
        if 0 < w <= width and 0 < h <= height:
            return placed(w, h)
    w = max(min(width, round(height * shape * crop.aspect)), 1)
    h = max(min(height, round(width * crop.aspect / shape)), 1)
    left, top = (width - w) // 2, (height - h) // 2
    return left, top, left + w, top + h


def centre_crop(image: Location, model: ViTConfig) -> Tensor:
    """Return the model's own view of a file outside training, as uint8 [H, W, C]."""
    return fit(read_image(image, **model.pixel_format, size=model.size_before_crop), model)


def fit(pixels: Pixels, model: ViTConfig) -> Tensor:
    rows, columns = model.size_before_crop
    if model.fit == "crop":
        scale = max(rows / pixels.shape[0], columns / pixels.shape[1])
        longest = [MAX_ELONGATION * side / scale for side in (rows, columns)]
        pixels = pixels[_centre(pixels.shape, longest)]
        rows, columns = (int(side * scale + 1e-6) for side in pixels.shape[:2])
    scaled = resize(pixels, (rows, columns), model.interpolation)
    return scaled[_centre(scaled.shape, model.image_size)]


def _centre(shape: Sequence[int], size: Sequence[float]) -> tuple[slice, slice]:
    rows, columns = (
        slice(start := max(round((whole - part) / 2), 0), start + math.ceil(part))
        for whole, part in zip(shape[:2], size, strict=True)
    )
    return rows, columns


def crop_mask(mask: NDArray[np.int16], box: Box | None, size: Sequence[int]) -> Tensor:  # [*size]
    """Take the label at the centre of each new pixel."""
    left, top, right, bottom = box or (0, 0, mask.shape[1], mask.shape[0])
    rows, columns = (
        (start + (np.arange(count) + 0.5) * (end - start) / count).astype(np.int64)
        for start, end, count in ((top, bottom, size[0]), (left, right, size[1]))
    )
    return torch.from_numpy(mask[rows[:, None], columns])
