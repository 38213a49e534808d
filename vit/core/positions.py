"""Fixed sin-cos position tables."""

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor


def sincos_1d(length: int, width: int) -> Tensor:  # [length, width]
    """The original Transformer's table: sines and cosines interleaved."""
    return rearrange(_waves(length, width // 2), "n wave f -> n (f wave)")


def sincos_2d(rows: int, columns: int, width: int) -> Tensor:  # [rows * columns, width]
    """MAE's table, in raster order: [sin x, cos x, sin y, cos y], with x the column."""
    x = _waves(columns, width // 4).flatten(1).repeat(rows, 1)
    y = _waves(rows, width // 4).flatten(1).repeat_interleave(columns, dim=0)
    return torch.cat([x, y], dim=1)


def resize_2d(table: Tensor, old: tuple[int, int], new: tuple[int, int]) -> Tensor:
    """Stretch a [rows * columns, D] table over a new grid.

    A trained model has learned its table, so a newly generated one would not suit it.
    """
    grid = rearrange(table, "(h w) d -> 1 d h w", h=old[0])
    return rearrange(F.interpolate(grid, new, mode="bicubic"), "1 d h w -> (h w) d")


def _waves(length: int, frequencies: int) -> Tensor:  # [length, 2, frequencies]
    exponents = torch.arange(frequencies, dtype=torch.float64, device="cpu") / frequencies
    angles = torch.arange(length, device="cpu")[:, None] * 10_000**-exponents
    return torch.stack([angles.sin(), angles.cos()], dim=1).float()
