"""The Vision Transformer.

Shapes: B batch, C channels, H × W pixels, N patches, K chosen patches, P values in a patch,
D width. Parameters are named as in timm and the official MAE.
"""

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from ..core.block import Stack, init_linear_layers
from ..core.positions import sincos_2d
from .config import ViTConfig


class Patches(nn.Module):
    """Cuts images into normalised patches, whose values run by (row, column, channel)."""

    mean: Tensor
    std: Tensor

    def __init__(self, config: ViTConfig) -> None:
        super().__init__()
        self.config = config
        for name, values in (("mean", config.mean), ("std", config.std)):
            per_value = torch.tensor(values, device="cpu").repeat(config.patch_size**2)
            self.register_buffer(name, per_value, persistent=False)

    def forward(
        self,
        images: Tensor,  # [B, C, H, W]: uint8 pixels, or floats that are already normalised
        chosen: Tensor | None = None,  # [B, K] patch numbers; all N in raster order by default
    ) -> Tensor:  # [B, K, P]
        expected = (self.config.channels, *self.config.image_size)
        if images.shape[1:] != expected:
            raise ValueError(f"Expected a batch of {expected} images, got {tuple(images.shape)}.")
        side = self.config.patch_size
        patches = rearrange(images, "b c (h p) (w q) -> b (h w) (p q c)", p=side, q=side)
        if chosen is not None:
            patches = patches[torch.arange(len(chosen), device=chosen.device)[:, None], chosen]
        return patches if patches.is_floating_point() else (patches / 255 - self.mean) / self.std

    def to_images(self, patches: Tensor) -> Tensor:  # [B, N, P] -> uint8 [B, C, H, W]
        pixels = ((patches * self.std + self.mean) * 255).round().clamp(0, 255).byte()
        side, rows = self.config.patch_size, self.config.grid[0]
        return rearrange(pixels, "b (h w) (p q c) -> b c (h p) (w q)", h=rows, p=side, q=side)


class PatchEmbed(nn.Module):
    """Stored as the usual convolution, but applied as a matrix, to any subset of the patches."""

    def __init__(self, config: ViTConfig) -> None:
        super().__init__()
        self.proj = nn.Conv2d(config.channels, config.width, config.patch_size, config.patch_size)
        nn.init.xavier_uniform_(self.proj.weight.view(config.width, -1))

    def forward(self, patches: Tensor) -> Tensor:  # [B, K, P] -> [B, K, D]
        weight = rearrange(self.proj.weight, "d c p q -> d (p q c)")
        return F.linear(patches, weight, self.proj.bias)


class ViT(nn.Module):
    def __init__(self, config: ViTConfig) -> None:
        super().__init__()
        self.config = config
        self.patches = Patches(config)
        self.patch_embed = PatchEmbed(config)
        self.cls_token = learned_token(config.width)
        self.pos_embed = position_table(config.grid, config.width)
        self.blocks = Stack(config)
        self.norm: nn.Module = nn.LayerNorm(config.width, config.norm_eps)
        init_linear_layers(self)

    def forward(self, images: Tensor, visible: Tensor | None = None) -> Tensor:  # [B, 1 + K, D]
        """The class token, then a token for each `visible` patch. Arguments as for `Patches`."""
        return self.norm(self.blocks(self.tokenise(images, visible)))

    def tokenise(self, images: Tensor, visible: Tensor | None = None) -> Tensor:  # [B, 1 + K, D]
        positions = self.pos_embed[0, 1:]
        x = self.patch_embed(self.patches(images, visible))
        x = x + (positions if visible is None else positions[visible])
        cls_token = self.cls_token + self.pos_embed[:, :1]
        return torch.cat([cls_token.expand(x.shape[0], -1, -1), x], dim=1)


def learned_token(width: int) -> nn.Parameter:  # [1, 1, D]
    return nn.Parameter(nn.init.normal_(torch.empty(1, 1, width), std=0.02))


def position_table(grid: tuple[int, int], width: int) -> nn.Parameter:  # [1, 1 + N, D]
    """Frozen sin-cos positions, after a row of zeros for the class token."""
    table = F.pad(sincos_2d(*grid, width), (0, 0, 1, 0))
    return nn.Parameter(table[None], requires_grad=False)
