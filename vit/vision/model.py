"""This is the Vision Transformer.

Shapes: B batch, C channels, H × W pixels, N patches, K chosen patches, P values in a patch,
R prefix tokens, D width. Parameters are named as in timm and the official MAE.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict
from functools import lru_cache
from typing import Any, cast, get_args

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from vit.core.attention import attention_weights
from vit.core.block import Block, Stack, init_linear_layers, norm_layer
from vit.core.fusion import CompileRegion
from vit.core.positions import resize_2d, rope_2d, sincos_2d
from vit.errors import require

from .config import Pool, ViTConfig


class Patchify(nn.Module):
    """This cuts images into normalised patches, whose values run by (row, column, channel)."""

    mean: Tensor
    std: Tensor

    def __init__(self, config: ViTConfig) -> None:
        super().__init__()
        self.config = config
        for name, values in (("mean", self.config.mean), ("std", self.config.std)):
            per_value = torch.tensor(values, device="cpu").repeat(self.config.patch_size**2)
            self.register_buffer(name, per_value, persistent=False)

    def forward(
        self,
        images: Tensor,  # [B, C, H, W]: uint8 pixels, or floats that are already normalised
        chosen: Tensor | None = None,  # [B, K] patch numbers; all N in raster order by default
    ) -> Tensor:  # [B, K, P]
        side = self.config.patch_size
        patches = rearrange(images, "b c (h p) (w q) -> b (h w) (p q c)", p=side, q=side)
        if chosen is not None:
            patches = patches[torch.arange(len(chosen), device=chosen.device)[:, None], chosen]
        return patches if patches.is_floating_point() else (patches / 255 - self.mean) / self.std

    def grid_of(self, images: Tensor) -> tuple[int, int]:
        side, channels = self.config.patch_size, self.config.channels
        shape = images.shape
        if len(shape) != 4 or shape[1] != channels or shape[2] % side or shape[3] % side:
            raise ValueError(
                f"Expected images [B, {channels}, H, W] with sides that are multiples of {side}, "
                f"not {list(shape)}."
            )
        return shape[2] // side, shape[3] // side

    def normalise(self, images: Tensor) -> Tensor:  # uint8 [B, C, H, W] -> float
        if images.is_floating_point():
            return images
        channels = self.config.channels
        return (images / 255 - self.mean[:channels, None, None]) / self.std[:channels, None, None]

    def to_pixels(self, images: Tensor) -> Tensor:  # [B, C, H, W] -> uint8
        if not images.is_floating_point():
            return images
        mean, std = (
            x[: self.config.channels, None, None].to(images.device) for x in (self.mean, self.std)
        )
        return ((images * std + mean) * 255).round().clamp(0, 255).byte()

    def to_images(self, patches: Tensor, rows: int | None = None) -> Tensor:
        """Turn patches [B, N, P], in this many rows, into uint8 [B, C, H, W]."""
        pixels = ((patches * self.std + self.mean) * 255).round().clamp(0, 255).byte()
        side, rows = self.config.patch_size, rows or self.config.grid[0]
        return rearrange(pixels, "b (h w) (p q c) -> b c (h p) (w q)", h=rows, p=side, q=side)


class PatchEmbed(nn.Module):
    """This is stored as the usual convolution, but applied as a matrix to any of the patches."""

    def __init__(self, config: ViTConfig) -> None:
        super().__init__()
        self.proj = nn.Conv2d(config.channels, config.width, config.patch_size, config.patch_size)
        nn.init.xavier_uniform_(self.proj.weight.view(config.width, -1))

    def forward(self, patches: Tensor) -> Tensor:  # [B, K, P] -> [B, K, D]
        weight = rearrange(self.proj.weight, "d c p q -> d (p q c)")
        return F.linear(patches, weight, self.proj.bias)


class PaletteEmbed(nn.Module):
    """This embeds each patch as the nearest colour of a palette, as iGPT does with pixels."""

    palette: Tensor  # [colours, P], normalised

    def __init__(self, config: ViTConfig) -> None:
        super().__init__()
        self.embedding = nn.Embedding(config.palette, config.width)
        nn.init.normal_(self.embedding.weight, std=0.02 if config.positions != "sincos" else 1)
        self.register_buffer("palette", torch.zeros(config.palette, config.patch_values))

    def forward(self, patches: Tensor) -> Tensor:  # [B, K, P] -> [B, K, D]
        return self.embedding(nearest(patches, self.palette))


def nearest(points: Tensor, centres: Tensor) -> Tensor:  # [..., P], [centres, P] -> [...]
    with torch.autocast(points.device.type, enabled=False):  # bf16 would confuse close colours
        return F.linear(points.float(), -2 * centres, centres.square().sum(dim=1)).argmin(dim=-1)


class ViT(nn.Module):
    pos_embed: Tensor  # [1, 1 + N, D]
    rotary: Tensor  # [1 + N, D / heads]

    def __init__(self, config: ViTConfig) -> None:
        super().__init__()
        self.config = config
        self.patchify = Patchify(config)
        self.patch_embed = (PaletteEmbed if config.palette else PatchEmbed)(config)
        self.cls_token = learned_token(config.width)
        self.num_prefix_tokens = config.num_prefix_tokens
        self.reg_token = learned_token(config.width, config.registers) if config.registers else None
        self.fused = CompileRegion()
        self.table_grid = config.position_grid or config.grid
        rows = 1, 1 + math.prod(self.table_grid), config.width
        if config.positions == "sincos":
            self.pos_embed = position_table(self.table_grid, config.width)
        elif config.positions == "learned":
            self.pos_embed = nn.Parameter(nn.init.normal_(torch.empty(rows), std=0.02))
        else:
            self.register_buffer("pos_embed", torch.zeros(rows, device="cpu"), persistent=False)
            table = _rope_table(config.grid, config.width // config.heads, torch.device("cpu"))
            self.register_buffer("rotary", table, persistent=False)
        self.blocks = Stack(config)
        self.norm = norm_layer(config)
        init_linear_layers(self)

    def forward(self, images: Tensor, visible: Tensor | None = None) -> Tensor:  # [B, R + K, D]
        """Return the prefix tokens, class token first, and a token for each `visible` patch.

        `images` are uint8 pixels, or floats that are already normalised. `vitmae.prepare` makes
        them from anything else, such as the output of `ToTensor()`.
        """
        x = self.tokenise(images, visible)
        return self.norm(self.blocks(x, rope=self.rope(images, visible)))

    def embed(self, images: Tensor, pool: Pool = "cls") -> Tensor:  # [B, D]
        """Return one vector for each image: its class token, its patches' mean, or both."""
        require(pool in get_args(Pool), f"pool must be cls, mean or both, not {pool}.")
        require(
            pool == "mean" or not self.config.causal,
            "A causal model's first token sees no pixel: pool by the mean.",
        )
        if pool == "both":
            return self.pooled(self.blocks(self.tokenise(images), rope=self.rope(images)), pool)
        if pool == "cls":
            return self.prefix_tokens(images, 1)[:, 0]
        x, rope, first = self.tokenise(images), self.rope(images), self.num_prefix_tokens
        if self.config.norm_after_pool:
            return self.norm(self.blocks(x, first=first, pooled=True, rope=rope)[:, 0])
        return self.norm(self.blocks(x, first=first, rope=rope)).mean(dim=1)

    def prefix_tokens(self, images: Tensor, count: int | None = None) -> Tensor:  # [B, R, D]
        """Moved to the end, they are all that the last block has to compute."""
        x, rope, count = self.tokenise(images), self.rope(images), count or self.num_prefix_tokens
        x, rope = x.roll(-count, dims=1), None if rope is None else rope.roll(-count, 0)
        return self.norm(self.blocks(x, first=x.shape[1] - count, rope=rope))

    def pooled(self, states: Tensor, pool: Pool) -> Tensor:  # [B, R + N, D] -> [B, D or 2 D]
        """Do to the output of any block what `embed` does to that of the last."""
        patches = states[:, self.num_prefix_tokens :]
        if pool == "cls":
            return self.norm(states[:, 0])
        mean = (
            self.norm(patches.mean(1))
            if self.config.norm_after_pool
            else self.norm(patches).mean(1)
        )
        return mean if pool == "mean" else torch.cat([self.norm(states[:, 0]), mean], dim=1)

    def truncate(self, depth: int) -> None:
        self.blocks, self.config.depth = cast(Stack, self.blocks[:depth]), depth

    def description(self) -> dict[str, Any]:
        return {"kind": "encoder", "encoder": asdict(self.config)}

    def feature_maps(
        self, images: Tensor, layers: Sequence[int] = (-1,), norm: bool = False
    ) -> list[Tensor]:  # [B, D, H / patch, W / patch] each
        """Return the patch tokens after the given blocks; with `norm`, after the final norm."""
        wanted = [range(len(self.blocks))[layer] for layer in layers]
        x, rope, maps = self.tokenise(images), self.rope(images), {}
        for index, block in zip(range(max(wanted) + 1), self.blocks, strict=False):
            x = block(x, rope=rope)
            if index in wanted:
                patches = (self.norm(x) if norm else x)[:, self.num_prefix_tokens :]
                maps[index] = self._as_map(patches.mT, images)
        return [maps[index] for index in wanted]

    def attention_maps(self, images: Tensor, layer: int = -1) -> Tensor:  # [B, heads, h, w]
        """Return one block's attention from the class token, or if causal, from the last one."""
        *before, chosen = list(self.blocks)[: range(len(self.blocks))[layer] + 1]
        chosen = cast(Block, chosen)
        x, rope = self.tokenise(images), self.rope(images)
        for block in before:
            x = block(x, rope=rope)
        q, k, _ = chosen.attn.project(chosen.norm1(x), rope=rope)
        query = q[:, :, -1:] if self.config.causal else q[:, :, :1]
        weights = attention_weights(query, k)[:, :, 0, self.num_prefix_tokens :]
        return self._as_map(weights, images)

    def _as_map(self, by_patch: Tensor, images: Tensor) -> Tensor:
        return by_patch.unflatten(-1, self.patchify.grid_of(images)).contiguous()

    def tokenise(self, images: Tensor, visible: Tensor | None = None) -> Tensor:  # [B, R + K, D]
        return self.fused(self._tokenise, images, visible)

    def _tokenise(self, images: Tensor, visible: Tensor | None) -> Tensor:
        positions = self.stretched(self.pos_embed, images)[0, 1:]
        x = self.patch_embed(self.patchify(images, visible))
        x = x + (positions if visible is None else positions[visible])
        prefix = self.cls_token + self.pos_embed[:, :1]
        if self.reg_token is not None:
            prefix = torch.cat([prefix, self.reg_token], dim=1)
        return torch.cat([prefix.expand(x.shape[0], -1, -1), x], dim=1)

    def stretched(self, table: Tensor, images: Tensor) -> Tensor:  # [1, 1 + N, D]
        """Stretch a position table of the model's grid over that of `images`."""
        grid = self.patchify.grid_of(images)
        return stretch_table(table, self.table_grid, grid, self.config.antialias_positions)

    def rope(self, images: Tensor, visible: Tensor | None = None) -> Tensor | None:
        """Return the RoPE table of those tokens, if any: [R + N, E], or [B, 1, R + K, E]."""
        if self.config.positions != "rotary":
            return None
        table = self.rotary
        if (grid := self.patchify.grid_of(images)) != self.config.grid:
            table = _cached_rope_table(grid, table.shape[1], table.device)
        if visible is not None:
            return table[F.pad(visible + 1, (self.num_prefix_tokens, 0))][:, None]
        return torch.cat([table[:1].expand(self.num_prefix_tokens - 1, -1), table])


def _rope_table(grid: tuple[int, int], head_width: int, device: torch.device) -> Tensor:
    table = rope_2d(*grid, head_width).to(device)
    return torch.cat([table[:1], table])  # like the first patch, the class token is not turned


_cached_rope_table = lru_cache(8)(_rope_table)  # a copy to a GPU would make each pass wait


def learned_token(width: int, count: int = 1) -> nn.Parameter:  # [1, count, D]
    return nn.Parameter(nn.init.normal_(torch.empty(1, count, width), std=0.02))


def stretch_table(
    table: Tensor, old: tuple[int, int], new: tuple[int, int], antialias: bool = False
) -> Tensor:
    if new == old:
        return table
    return torch.cat([table[0, :1], resize_2d(table[0, 1:], old, new, antialias)])[None]


def position_table(grid: tuple[int, int], width: int) -> nn.Parameter:  # [1, 1 + N, D]
    """Return frozen sin-cos positions, after a row of zeros for the class token."""
    table = F.pad(sincos_2d(*grid, width), (0, 0, 1, 0))
    return nn.Parameter(table[None], requires_grad=False)
