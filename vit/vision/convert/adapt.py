"""This module carries trained weights over to another image size or channel count."""

from vit.data.dataset import Tensors
from vit.vision.config import ViTConfig
from vit.vision.model import stretch_table


def adapt_encoder(tensors: Tensors, old: ViTConfig, new: ViTConfig) -> Tensors:
    """`tensors` are named as in a `ViT`."""
    kernel = tensors["patch_embed.proj.weight"]  # [D, C, P, P]
    if new.channels != old.channels:
        # Shared out evenly, so that a grey picture gives the response that it gave before.
        kernel = kernel.sum(1, keepdim=True).repeat(1, new.channels, 1, 1) / new.channels
    return adapt_positions(tensors, old, new) | {"patch_embed.proj.weight": kernel}


def adapt_positions(tensors: Tensors, old: ViTConfig, new: ViTConfig) -> Tensors:
    if "pos_embed" not in tensors:
        return tensors
    return tensors | {"pos_embed": stretch_table(tensors["pos_embed"], old.grid, new.grid)}
