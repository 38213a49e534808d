"""GPT and BERT are one stack, causal or not. Shapes: B batch, T tokens, D width, V vocabulary."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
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
        scale = width**0.5 if config.positions in ("sincos", "relative") else 1
        super().__init__(config, config.context + config.memory, scale)
        self.config, self.vocabulary = config, vocabulary
        self.mask_spec = MaskSpec(not config.is_masked, config.window)
        self.memory = config.memory  # in use, which may differ from that of training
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
        if self.memory and not caches:
            return torch.cat(list(self.segment_states(tokens)), dim=1)
        start, limit = caches[0].past.length if caches else 0, self.config.context + self.memory
        if (end := start + tokens.shape[1]) > limit:
            raise ValueError(f"{end} tokens are more than the context of {limit}.")
        x, rope = self._entered(tokens, start)
        distances = self._distances(end)
        return self._left(
            self.blocks(x, mask=self.mask_spec, caches=caches, rope=rope, distances=distances)
        )

    def segment_states(self, tokens: Tensor) -> Iterator[Tensor]:  # [B, up to context, D] each
        """Each block also attends to its last inputs from earlier segments, with no gradient."""
        if not self.memory:
            yield self.states(tokens)
            return
        memories: dict[int, Tensor] = {}
        for segment in tokens.split(self.config.context, dim=1):
            x, _ = self._entered(segment, 0)
            for number, block in enumerate(self.blocks):
                x = torch.cat([memories.get(number, x[:, :0]), x], dim=1)
                memories[number], keys = x[:, -self.memory :].detach(), x.shape[1]
                x = block(
                    x,
                    mask=self.mask_spec,
                    distances=self._distances(keys),
                    first=keys - segment.shape[1],
                )
            yield self._left(x)

    def with_memory(self, memory: int | None) -> "LanguageModel":
        """Return a model that shares all weights, and remembers this many tokens."""
        if memory is None:
            return self
        replace(self.config, memory=memory)  # refuses what the model cannot do
        other = copy.copy(self)
        other.memory = memory
        return other

    def _entered(self, tokens: Tensor, start: int) -> tuple[Tensor, Tensor | None]:
        x, rope = self.embed(tokens, slice(start, start + tokens.shape[1]))
        return self.dropped(x if self.config.norm == "pre" else self.norm(x)), rope

    def _left(self, x: Tensor) -> Tensor:
        return self.norm(x) if self.config.norm == "pre" else x

    def _distances(self, keys: int) -> Tensor | None:  # [keys, D]
        """Distances beyond those of training count as the greatest of them."""
        if not self.is_relative:
            return None
        return self.positions[
            torch.arange(keys, device=self.device).clamp(max=len(self.positions) - 1)
        ]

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
                is_last = self.config.norm == "pre" and name.endswith(("attn.proj", "fc2"))
                shrink = (2 * self.config.depth) ** 0.5 if is_last else 1
                nn.init.normal_(layer.weight, std=INITIAL_STD / shrink)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)
