"""The encoder-decoder Transformer. Shapes: B batch, S source and T target tokens, D width."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import torch
from torch import Tensor, nn

from ..core.block import Stack, init_linear_layers
from ..core.cache import BlockCache
from ..core.dropout import dropout
from ..core.linear import HAS_BOTH_LIBRARIES, TiedEmbedding, freeze
from ..core.positions import sincos_1d
from ..errors import require
from ..train.hardware import DTYPES, pick_precision
from .config import SearchPrecision, TranslatorConfig, longest_output
from .tokenizer import PAD


class EncoderDecoder(nn.Module):
    """One matrix embeds the source, embeds the target and scores the output."""

    positions: Tensor

    def __init__(self, config: TranslatorConfig) -> None:
        super().__init__()
        self.config = config
        self.embedding = TiedEmbedding(config.vocabulary, config.width)
        self.encoder = Stack(config)
        self.decoder = Stack(replace(config, cross_attention=True))
        final = nn.LayerNorm if config.norm == "pre" else nn.Identity
        self.encoder_norm = final(config.width, config.norm_eps)
        self.decoder_norm = final(config.width, config.norm_eps)
        length = longest_output(max(config.max_length, config.longest_source))
        self.register_buffer("positions", sincos_1d(length, config.width), persistent=False)
        init_linear_layers(self)
        nn.init.normal_(self.embedding.weight, std=config.width**-0.5)

    def forward(self, source: Tensor, target: Tensor) -> Tensor:  # [B, S], [B, T] -> [B, T, D]
        """The state after each token of `target`. Both are padded at the end."""
        length = target.shape[1]
        # Padding comes last, so the causal mask hides it too.
        causal = torch.ones(length, length, dtype=torch.bool, device=target.device).tril()
        return self.decode(target, self.positions[:length], causal, *self.encode(source))

    def encode(self, source: Tensor) -> tuple[Tensor, Tensor]:
        """The memory [B, S, D], and which of it is not padding [B, 1, 1, S]."""
        seen = (source != PAD)[:, None, None]
        x = self._embed(source, self.positions[: source.shape[1]])
        return self.encoder_norm(self.encoder(x, seen)), seen

    def decode(
        self,
        tokens: Tensor,  # [B, T]
        positions: Tensor,  # broadcasts to [B, T, D]
        mask: Tensor | None,
        memory: Tensor,
        seen: Tensor,
        caches: Sequence[BlockCache] = (),
    ) -> Tensor:  # [B, T, D]
        x = self._embed(tokens, positions)
        return self.decoder_norm(self.decoder(x, mask, memory, seen, caches=caches))

    def logits(self, states: Tensor) -> Tensor:  # [..., D] -> [..., vocabulary]
        return self.embedding.product(states)

    def for_search(self, device: torch.device, precision: SearchPrecision) -> Self:
        """Convert the weights once, in place, for a model that will not be trained again."""
        if precision == "int8":
            require(device.type == "cpu" and HAS_BOTH_LIBRARIES, "int8 needs an x86 CPU.")
            freeze(self.to(device, torch.float32), int8=True)
        else:
            freeze(self.to(device, DTYPES[pick_precision(precision, device)]))
        return self

    def _embed(self, tokens: Tensor, positions: Tensor) -> Tensor:
        x = torch.add(positions, self.embedding(tokens), alpha=self.config.width**0.5)
        return dropout(x, self.config.dropout) if self.training and self.config.dropout else x
