"""GPT and BERT are one stack, causal or not. Shapes: B batch, T tokens, D width, V vocabulary."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn

from vit.core.block import Stack
from vit.core.cache import BlockCache
from vit.core.masks import MaskSpec
from vit.store.names import VOCABULARY
from vit.text.tokens import TokenModel

from .config import KIND, LanguageConfig
from .vocabulary import Vocabulary

INITIAL_STD = 0.02


class LanguageModel(TokenModel):
    def __init__(self, config: LanguageConfig, vocabulary: Vocabulary) -> None:
        width = config.width
        # Unscaled, tokens would be lost beside a sin-cos table.
        super().__init__(config, config.context, width**0.5 if config.positions == "sincos" else 1)
        self.config, self.vocabulary = config, vocabulary
        self.mask_spec = MaskSpec(not config.is_masked, config.window)
        self.blocks = Stack(config)
        # Pre-norm blocks need it after them, and post-norm blocks before them.
        self.norm = nn.LayerNorm(width, config.norm_eps)
        self.head, self.bias = nn.Sequential(), None
        if config.is_masked:
            self.head.extend(
                [nn.Linear(width, width), nn.GELU(), nn.LayerNorm(width, config.norm_eps)]
            )
            self.bias = nn.Parameter(torch.zeros(config.vocabulary))
        self._initialise()

    def forward(self, tokens: Tensor) -> Tensor:  # [B, T] -> [B, T, V]
        """Return the logits of each next token, or for a masked model, of each token."""
        return self.logits(self.states(tokens))

    def states(self, tokens: Tensor, caches: Sequence[BlockCache] = ()) -> Tensor:  # [B, T, D]
        """`tokens` follow those that are in the `caches`."""
        start = caches[0].past.length if caches else 0
        if (end := start + tokens.shape[1]) > self.config.context:
            raise ValueError(f"{end} tokens are more than the context of {self.config.context}.")
        x, rope = self.embed(tokens, slice(start, end))
        pre_norm = self.config.norm == "pre"
        x = self.dropped(x if pre_norm else self.norm(x))
        x = self.blocks(x, mask=self.mask_spec, caches=caches, rope=rope)
        return self.norm(x) if pre_norm else x

    def logits(self, states: Tensor) -> Tensor:  # [..., D] -> [..., V]
        return self.unembed(self.head(states), self.embedding.weight, self.bias)

    def description(self) -> dict[str, Any]:
        return {"kind": KIND, "language_model": asdict(self.config)}

    def files(self) -> dict[str, bytes]:
        return {VOCABULARY: self.vocabulary.content}

    def _initialise(self) -> None:
        nn.init.normal_(self.embedding.weight, std=INITIAL_STD)
        for name, layer in self.named_modules():
            if isinstance(layer, nn.Linear):
                # As in GPT-2, so that the residual stream does not grow with depth.
                is_last = self.config.norm == "pre" and name.endswith(("proj", "fc2"))
                shrink = (2 * self.config.depth) ** 0.5 if is_last else 1
                nn.init.normal_(layer.weight, std=INITIAL_STD / shrink)
                nn.init.zeros_(layer.bias)
