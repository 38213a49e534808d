"""A teacher sees the student's pixels, at its own size and under its own mean and std."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .config import ViTConfig


class InputAdapter(nn.Module):
    scale: Tensor
    shift: Tensor

    def __init__(
        self, student: ViTConfig, size: Sequence[int], mean: Sequence[float], std: Sequence[float]
    ) -> None:
        super().__init__()
        self.size = tuple(size)
        old_mean, old_std, new_mean, new_std = (
            torch.tensor(values)[:, None, None] for values in (student.mean, student.std, mean, std)
        )
        self.register_buffer("scale", old_std / new_std, persistent=False)
        self.register_buffer("shift", (old_mean - new_mean) / new_std, persistent=False)

    def forward(self, images: Tensor) -> Tensor:  # [B, C, H, W], normalised; grey is repeated
        if images.shape[2:] != self.size:
            shrinks = images.shape[2] > self.size[0]
            images = F.interpolate(images, self.size, mode="bicubic", antialias=shrinks)
        return images * self.scale + self.shift
