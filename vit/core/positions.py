"""Sin-cos position tables are added to tokens, and RoPE tables rotate queries and keys."""

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

IMAGE_ROPE_BASE = 100  # a grid's sides are short


def sincos_1d(length: int, width: int) -> Tensor:  # [length, width]
    """Return the original Transformer's table, with sines and cosines interleaved."""
    return rearrange(_waves(length, width // 2), "n wave f -> n (f wave)")


def sincos_2d(rows: int, columns: int, width: int) -> Tensor:  # [rows * columns, width]
    """Return MAE's table, in raster order: [sin x, cos x, sin y, cos y], with x the column."""
    x = _waves(columns, width // 4).flatten(1).repeat(rows, 1)
    y = _waves(rows, width // 4).flatten(1).repeat_interleave(columns, dim=0)
    return torch.cat([x, y], dim=1)


def rope_1d(length: int, head_width: int) -> Tensor:  # [length, head_width]
    """Return each position's sines, and then its cosines."""
    return _waves(length, head_width // 2).flatten(1)


def rope_2d(rows: int, columns: int, head_width: int) -> Tensor:  # [rows * columns, head_width]
    """Half of the angles follow the column, and half the row."""
    x = _waves(columns, head_width // 4, IMAGE_ROPE_BASE).repeat(rows, 1, 1)
    y = _waves(rows, head_width // 4, IMAGE_ROPE_BASE).repeat_interleave(columns, dim=0)
    return torch.cat([x, y], dim=2).flatten(1)


def apply_rope(x: Tensor, rope: Tensor) -> Tensor:  # [B, H, T, E], and rows of a rotary table
    """Turn channels i and i + E / 2 together, by angle i."""
    (a, b), (sin, cos) = x.chunk(2, dim=-1), rope.chunk(2, dim=-1)
    return torch.cat([a * cos - b * sin, a * sin + b * cos], dim=-1).to(x.dtype)


def resize_2d(
    table: Tensor, old: tuple[int, int], new: tuple[int, int], antialias: bool = False
) -> Tensor:
    """Stretch a [rows * columns, D] table over a new grid.

    A trained model has learned its table, so a newly generated one would not suit it.
    """
    grid = rearrange(table, "(h w) d -> 1 d h w", h=old[0])
    return rearrange(
        F.interpolate(grid, new, mode="bicubic", antialias=antialias), "1 d h w -> (h w) d"
    )


def _waves(length: int, frequencies: int, base: int = 10_000) -> Tensor:  # [length, 2, frequencies]
    exponents = torch.arange(frequencies, dtype=torch.float64, device="cpu") / frequencies
    angles = torch.arange(length, device="cpu")[:, None] * base**-exponents
    return torch.stack([angles.sin(), angles.cos()], dim=1).float()
