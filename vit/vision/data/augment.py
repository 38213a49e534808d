"""This is fine-tuning's augmentation.

RandAugment runs in the loader, on uint8. Erasing and mixing are only planned there, and carried
out on the device. Shapes: B batch, C channels, H × W pixels.
"""

import math
import random
import re
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from vit.data.dataset import Indices, Tensors
from vit.errors import require
from vit.vision.config import ViTConfig
from vit.vision.downstream.settings import AugmentConfig

ERASED_AREA = (0.02, 1 / 3)
ERASED_ASPECT = 1 / 0.3
NO_BOX = (0, 0, 0, 0)


class RandAugment:
    """These are timm's policies, seeded for each sample."""

    def __init__(self, policy: str, model: ViTConfig) -> None:
        from timm.data.auto_augment import rand_augment_transform

        require(
            re.fullmatch(r"rand(-(m|n|mmax|inc)\d+|-(p|mstd)\d+(\.\d+)?)+", policy),
            f"augment.rand_augment should look like rand-m9-mstd0.5-inc1, not {policy}.",
        )
        require(model.channels in (1, 3), "RandAugment needs 1 or 3 channels: set it to null.")
        require(not model.value_range, "RandAugment needs 8-bit images: set it to null.")
        settings = {
            "img_mean": tuple(min(round(255 * mean), 255) for mean in model.mean),
            "interpolation": Image.Resampling.BICUBIC,
        }
        self.policy: Any = rand_augment_transform(policy, settings)

    def apply_(self, images: Tensor, indices: Indices) -> None:  # uint8 [B, C, H, W]
        seeds = indices.seeds("rand augment")
        callers = random.getstate()  # timm's operations draw from the global generator
        for pixels, bits in zip(images.permute(0, 2, 3, 1).numpy(), seeds, strict=True):
            random.seed(bits)
            picture = before = Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0])
            for operation in random.choices(self.policy.ops, k=self.policy.num_layers):
                picture = operation(picture)
            if picture is not before:
                pixels[:] = np.atleast_3d(np.asarray(picture))
        random.setstate(callers)


def sample_mixing(config: AugmentConfig, size: tuple[int, int], indices: Indices) -> Tensors:
    """Draw each image's box to erase, and its partner's box to paste or share to blend.

    Images 2i and 2i + 1 are partners. `lam` is the share of an image that stays its own.
    """
    erased, pasted, blend, lam = [], [], [], []
    for row, bits in enumerate(indices.seeds("mix")):
        generator = random.Random(bits)
        erased.append(
            _erased_box(generator, *size) if generator.random() < config.erase else NO_BOX
        )
        if row % 2 == 0:
            box, share = _mix(generator, config, *size)
        pasted.append(box)
        blend.append(share)
        lam.append(1 - share - (box[2] - box[0]) * (box[3] - box[1]) / math.prod(size))
    mixing = {"erased": erased, "pasted": pasted, "blend": blend, "lam": lam}
    return {name: torch.tensor(values, dtype=torch.float32) for name, values in mixing.items()}


def erase_and_mix(images: Tensor, mixing: Tensors) -> Tensor:  # normalised [B, C, H, W]
    images = torch.randn_like(images).where(_inside(mixing["erased"], images), images)
    foreign = mixing["blend"][:, None, None, None] + _inside(mixing["pasted"], images)
    return images + foreign * (partners(images) - images)


def partners(batch: Tensor) -> Tensor:
    """Return each row's partner. The last of an odd number is its own, and stays as it is."""
    return batch[(torch.arange(len(batch), device=batch.device) ^ 1).clamp(max=len(batch) - 1)]


def _inside(boxes: Tensor, images: Tensor) -> Tensor:  # [B, 4] -> bool [B, 1, H, W]
    top, left, bottom, right = boxes.T[..., None, None, None]
    y = torch.arange(images.shape[2], device=images.device)[:, None]
    x = torch.arange(images.shape[3], device=images.device)
    return ((top <= y) & (y < bottom)) & ((left <= x) & (x < right))


def _erased_box(generator: random.Random, height: int, width: int) -> tuple[int, ...]:
    for _ in range(10):
        area = generator.uniform(*ERASED_AREA) * height * width
        aspect = ERASED_ASPECT ** generator.uniform(-1, 1)
        h, w = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if h < height and w < width:
            top, left = generator.randint(0, height - h), generator.randint(0, width - w)
            return top, left, top + h, left + w
    return NO_BOX


def _mix(
    generator: random.Random, config: AugmentConfig, height: int, width: int
) -> tuple[tuple[int, ...], float]:
    """Draw the box to paste, and the share to blend: one or the other, at even odds."""
    if config.cutmix and (not config.mixup or generator.random() < 0.5):
        side = math.sqrt(generator.betavariate(config.cutmix, config.cutmix))
        y, x = generator.randrange(height), generator.randrange(width)
        h, w = int(side * height) // 2, int(side * width) // 2
        return (max(y - h, 0), max(x - w, 0), min(y + h, height), min(x + w, width)), 0
    return NO_BOX, generator.betavariate(config.mixup, config.mixup) if config.mixup else 0
