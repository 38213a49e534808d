"""This is iGPT: a language model of pixels, each of which is a colour of its palette.

Shapes: B batch, N pixels in raster order, T tokens, K colours, D width.
"""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vit.core.cache import BlockCache, KVCache
from vit.errors import require
from vit.vision.config import ViTConfig
from vit.vision.model import PaletteEmbed, ViT, nearest

from .config import KIND, IGPTConfig

MASKED_ROUNDS = 16  # in which a masked model fills a hole


class IGPT(nn.Module):
    usual_masking = "bottom", 0.5

    def __init__(self, config: IGPTConfig) -> None:
        super().__init__()
        self.config, self.encoder = config, ViT(config.encoder)
        self.head = nn.Linear(config.encoder.width, config.encoder.palette, bias=False)
        nn.init.zeros_(self.head.weight)  # as in the paper

    @property
    def colours(self) -> PaletteEmbed:
        return cast(PaletteEmbed, self.encoder.patch_embed)

    def tokens(self, images: Tensor) -> Tensor:  # [B, N]
        return nearest(self.encoder.patchify(images), self.colours.palette)

    def forward(self, tokens: Tensor, hidden: Tensor | None = None) -> Tensor:  # [B, T, K]
        """Return each token's logits: given those before it, or if masked, all but the `hidden`."""
        x = self.colours.embedding(tokens)
        if self.config.encoder.causal:
            return self.head(self._states(x[:, :-1]))
        return self.head(self._states(x if hidden is None else x * ~hidden[..., None], first=1))

    @torch.no_grad()
    def fill_in(self, images: Tensor, hidden: Tensor, seed: int = 0) -> Tensor:  # uint8 images
        """Draw the `hidden` [B, N] pixels at random from the model's predictions."""
        random = torch.Generator(images.device).manual_seed(seed)
        sample = self._in_raster_order if self.config.encoder.causal else self._in_rounds
        tokens = sample(self.tokens(images), hidden, random)
        return self.encoder.patchify.to_images(self.colours.palette[tokens])

    def description(self) -> dict[str, Any]:
        return {"kind": KIND} | asdict(self.config) | feature_defaults(self.config.encoder)

    def _states(self, x: Tensor, caches: Sequence[BlockCache] = (), first: int = 0) -> Tensor:
        """`x` [B, T, D] follows what is in the caches, or else the start token."""
        encoder, start = self.encoder, caches[0].past.length if caches else 0
        if not start:
            x = torch.cat([encoder.cls_token.expand(len(x), -1, -1), x], dim=1)
        positions = slice(start, start + x.shape[1])
        rope = encoder.rotary[positions] if encoder.config.positions == "rotary" else None
        x = x + encoder.pos_embed[:, positions]
        return encoder.norm(encoder.blocks(x, caches=caches, rope=rope, first=first))

    def _in_raster_order(self, tokens: Tensor, hidden: Tensor, random: torch.Generator) -> Tensor:
        caches, done = [BlockCache(KVCache(tokens.shape[1])) for _ in self.encoder.blocks], 0
        for pixel in hidden.any(dim=0).nonzero()[:, 0].tolist():
            x = self.colours.embedding(tokens[:, done:pixel])
            last = x.shape[1] - bool(caches[0].past.length)
            drawn = _draw(self.head(self._states(x, caches, first=last))[:, 0], random)
            tokens[:, pixel], done = drawn.where(hidden[:, pixel], tokens[:, pixel]), pixel
        return tokens

    def _in_rounds(self, tokens: Tensor, hidden: Tensor, random: torch.Generator) -> Tensor:
        rounds = (hidden.cumsum(dim=1) - 1) * MASKED_ROUNDS // hidden.sum(dim=1, keepdim=True)
        for number in range(MASKED_ROUNDS):
            drawn = _draw(self(tokens, hidden & (rounds >= number)), random)
            tokens = drawn.where(hidden & (rounds == number), tokens)
        return tokens


@torch.no_grad()
def reconstruct(model: IGPT, images: Tensor, hidden: Tensor, seed: int) -> tuple[Tensor, Tensor]:
    """Return the completed images, and the cross-entropy of each one's true hidden pixels."""
    require(hidden.shape[1:] == model.config.encoder.grid, "An iGPT takes no tiles.")
    tokens, hidden = model.tokens(images), hidden.flatten(1)
    losses = F.cross_entropy(model(tokens, hidden).mT, tokens, reduction="none")
    return model.fill_in(images, hidden, seed), (losses * hidden).sum(dim=1) / hidden.sum(dim=1)


def feature_defaults(encoder: ViTConfig) -> dict[str, Any]:
    """The features are best in the middle, since the last blocks turn back to pixels."""
    return {"pool": "mean", "layer": (encoder.depth - 1) // 2}


def _draw(logits: Tensor, random: torch.Generator) -> Tensor:  # [..., K] -> [...]
    probs = logits.float().softmax(dim=-1).flatten(0, -2)
    return probs.multinomial(1, generator=random).view(logits.shape[:-1])
