"""Carries trained weights over to another image size or channel count."""

import torch
from torch import Tensor

from ...core.positions import resize_2d
from ...train.task import Tensors
from ..config import ViTConfig


def adapt_encoder(tensors: Tensors, old: ViTConfig, new: ViTConfig) -> Tensors:
    """`tensors` are named as in a `ViT`."""
    kernel = tensors["patch_embed.proj.weight"]  # [D, C, P, P]
    if new.channels != old.channels:
        # Shared out evenly, so that a grey picture gives the response that it gave before.
        kernel = kernel.sum(1, keepdim=True).repeat(1, new.channels, 1, 1) / new.channels
    positions = adapt_positions(tensors["pos_embed"], old, new)
    return tensors | {"patch_embed.proj.weight": kernel, "pos_embed": positions}


def adapt_positions(table: Tensor, old: ViTConfig, new: ViTConfig) -> Tensor:  # [1, 1 + N, D]
    if new.grid == old.grid:
        return table
    return torch.cat([table[0, :1], resize_2d(table[0, 1:], old.grid, new.grid)])[None]
