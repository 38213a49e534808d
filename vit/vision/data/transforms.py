"""From a file to the model's input size: a random crop for training, or the fixed view."""

import math
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from PIL.Image import Image
from torch import Tensor

from vit.errors import UserError
from vit.vision.codecs.images import Box, Pixels, Unreadable, from_pillow, read_image
from vit.vision.config import CropConfig, Interpolation, ViTConfig
from vit.vision.sources.index import Location

CROP_ATTEMPTS = 10
UNIFORMS_PER_CROP = 2 * CROP_ATTEMPTS + 3  # area and aspect for each attempt; then x, y and flip
FIXED_CROP_SHARE = 224 / 256
MAX_ELONGATION = 8  # past this, a strip is cut down before it is scaled up

# Pillow's arrays are read-only, and we only read them.
warnings.filterwarnings("ignore", "The given NumPy array is not writable", module=__name__)


def resize(pixels: Pixels, size: tuple[int, int], interpolation: Interpolation) -> Tensor:
    """[H, W, C] to uint8 [*size, C], with Pillow's antialiasing filter.

    On channels-last uint8, torch has vectorised kernels that are several times as fast as Pillow.
    """
    batch = torch.from_numpy(pixels)[None].permute(0, 3, 1, 2)
    return F.interpolate(batch, size, mode=interpolation, antialias=True)[0].permute(1, 2, 0)


def random_crop(
    image: Location, model: ViTConfig, crop: CropConfig, uniforms: Sequence[float]
) -> Tensor:
    """A random resized crop, as uint8 [H, W, C], decided by `UNIFORMS_PER_CROP` uniform numbers."""
    if crop.crop == "none":
        return centre_crop(image, model)
    height, width = model.image_size
    region = partial(random_box, crop, width / height, uniforms)
    pixels = read_image(image, **model.pixel_format, region=region, size=model.image_size)
    view = resize(pixels, model.image_size, "bicubic")
    return view.flip(1) if crop.flip and uniforms[-1] < 0.5 else view


def random_box(
    crop: CropConfig, shape: float, uniforms: Sequence[float], width: int, height: int
) -> Box:
    """Distributed as in torchvision's `RandomResizedCrop`, with aspects around `shape`."""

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
    """The model's own view of a file outside training, as uint8 [H, W, C]."""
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


def prepare(images: Sequence[str | Path | Image], model: ViTConfig) -> Tensor:
    """The fixed views of files or Pillow images, as a batch for the model: uint8 [B, C, H, W]."""
    views = []
    for image in images:
        try:
            views.append(
                fit(from_pillow(image, **model.pixel_format), model)
                if isinstance(image, Image)
                else centre_crop(image, model)
            )
        except Unreadable as error:
            raise UserError(f"{image} cannot be read: {error}.") from None
    return torch.stack(views).permute(0, 3, 1, 2)


def _centre(shape: Sequence[int], size: Sequence[float]) -> tuple[slice, slice]:
    rows, columns = (
        slice(start := max(round((whole - part) / 2), 0), start + math.ceil(part))
        for whole, part in zip(shape[:2], size, strict=True)
    )
    return rows, columns
