"""Transforms bring an image to the model's input size, by a random or a centre crop."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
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


def random_crop(
    image: Location, model: ViTConfig, crop: CropConfig, uniforms: Sequence[float]
) -> Crop:
    """Return a random resized crop, which `UNIFORMS_PER_CROP` uniform numbers decide."""
    if crop.crop == "none":
        return Crop(centre_crop(image, model), None)
    shape, boxes = model.image_size[1] / model.image_size[0], []

    def region(width: int, height: int) -> Box:
        boxes.append(random_box(crop, shape, uniforms, width, height))
        return boxes[-1]

    pixels = read_image(image, **model.pixel_format, region=region, size=model.image_size)
    view, is_mirrored = (
        resize(pixels, model.image_size, "bicubic"),
        crop.flip and uniforms[-1] < 0.5,
    )
    return Crop(view.flip(1) if is_mirrored else view, boxes[-1], is_mirrored)


def random_box(
    crop: CropConfig, shape: float, uniforms: Sequence[float], width: int, height: int
) -> Box:
    """Draw a box as does torchvision's `RandomResizedCrop`, with aspects around `shape`."""

    def placed(w: int, h: int) -> Box:
        left, top = int(uniforms[-3] * (width - w + 1)), int(uniforms[-2] * (height - h + 1))
        return left, top, left + w, top + h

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
