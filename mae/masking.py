"""This module decides which patches are hidden. Shapes: B batch, N patches.

A mask is given as an *order*: a permutation of an image's patch numbers. The encoder sees the
first few, and the decoder predicts the rest, which come in random order.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vit.data.dataset import Indices

from .config import ShownMasking

# BEiT's blocks have at least 16 of 196 patches, and sides in a ratio of up to 1 to 0.3.
LEAST_BLOCK_SHARE = 16 / 196
BLOCK_ASPECT = 0.3
MAX_BLOCKS = 64  # what they leave to hide is hidden at random
DITHER = np.array([[0, 2], [3, 1]])  # Bayer's order, which spreads any share of a grid evenly


def random_order(patches: int, batch: int, generator: torch.Generator | None = None) -> Tensor:
    """Draw fresh masks [batch, patches], from torch's global generator unless one is given."""
    device = generator.device if generator else None
    return torch.rand(batch, patches, generator=generator, device=device).argsort()


def mask_order(
    masking: ShownMasking, grid: tuple[int, int], visible: int, indices: Indices
) -> Tensor:  # [B, N]
    order = torch.from_numpy(indices.bits("mask", math.prod(grid)).argsort())
    if masking == "random":
        return order
    if masking == "block":
        lateness = _blocks(grid, order.shape[1] - visible, indices).astype(np.int64)
    elif masking == "grid":
        lateness = _dither(grid, indices)
    else:
        y, x = (np.indices(grid).reshape(2, -1) + 0.5) / np.array(grid)[:, None] - 0.5
        from_centre = np.maximum(abs(y), abs(x)) + 1e-3 * np.hypot(y, x)
        by_patch = np.arange(len(y)) if masking == "bottom" else -from_centre
        lateness = np.tile(by_patch, (len(indices), 1))
    return hiding_highest(torch.from_numpy(lateness), order, visible)


def hiding_highest(scores: Tensor, order: Tensor, visible: int) -> Tensor:  # all [B, N]
    """Rearrange a random `order` to hide the patches with the highest scores. It settles ties."""
    ranks = scores.gather(1, order).argsort(stable=True).argsort()
    return order.gather(1, (ranks >= visible).byte().argsort(stable=True))


def _blocks(grid: tuple[int, int], count: int, indices: Indices) -> NDArray[np.bool_]:
    """Draw rectangles on [B, N], until `count` patches are hidden. The last one is cut short."""
    rows, columns = np.divmod(np.arange(math.prod(grid)), grid[1])
    hidden, least = np.zeros((len(indices), len(rows)), bool), LEAST_BLOCK_SHARE * len(rows)
    numbers = indices.uniform("blocks", 4 * MAX_BLOCKS)
    for size, shape, down, across in numbers.T.reshape(MAX_BLOCKS, 4, -1, 1):
        missing = count - hidden.sum(axis=1, keepdims=True)
        if not missing.any():
            break
        area = least + size * (missing - least).clip(min=0)
        aspect, new = BLOCK_ASPECT ** (2 * shape - 1), ~hidden
        for places, whole, squared, where in (
            (rows, grid[0], area * aspect, down),
            (columns, grid[1], area / aspect, across),
        ):
            side = np.sqrt(squared).round().clip(1, whole)
            start = np.floor(where * (whole - side + 1))
            new &= (start <= places) & (places < start + side)
        hidden |= new & (new.cumsum(axis=1) <= missing)
    return hidden


def _dither(grid: tuple[int, int], indices: Indices) -> NDArray[np.int64]:
    """Return [B, N] scores, whose lowest quarter is one patch of every 2 × 2."""
    offsets = (4 * indices.uniform("grid", 2)).astype(np.int64)
    y, x = np.indices(grid).reshape(2, 1, -1) + offsets.T[..., None]
    return 4 * DITHER[y % 2, x % 2] + DITHER[y // 2 % 2, x // 2 % 2]
