"""The encoder-decoder Transformer. Shapes: B batch, S source and T target tokens, D width."""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor, nn

from vit.core.attention import Mask
from vit.core.block import Stack, init_linear_layers
from vit.core.cache import BlockCache
from vit.core.masks import MaskSpec
from vit.text.tokens import TokenModel

from .config import TranslatorConfig
from .tokenizer import PAD


class EncoderDecoder(TokenModel):
    """One matrix embeds the source, embeds the target and scores the output."""

    def __init__(self, config: TranslatorConfig) -> None:
        length = config.output_limit(max(config.max_length, config.longest_source))
        super().__init__(config, length, scale=config.width**0.5)
        self.config = config
        self.encoder = Stack(config)
        self.decoder = Stack(replace(config, cross_attention=True))
        final = nn.LayerNorm if config.norm == "pre" else nn.Identity
        self.encoder_norm = final(config.width, config.norm_eps)
        self.decoder_norm = final(config.width, config.norm_eps)
        init_linear_layers(self)
        nn.init.normal_(self.embedding.weight, std=config.width**-0.5)

    def forward(self, source: Tensor, target: Tensor) -> Tensor:  # [B, S], [B, T] -> [B, T, D]
        """Return the state after each token of `target`. Both are padded at the end."""
        # Padding comes last, so the causal mask hides it too.
        return self.decode(
            target, slice(target.shape[1]), MaskSpec(causal=True), *self.encode(source)
        )

    def encode(self, source: Tensor) -> tuple[Tensor, Tensor]:
        """Return the memory [B, S, D], and which of it is not padding [B, 1, 1, S]."""
        seen = (source != PAD)[:, None, None]
        x, rope = self.embed(source, slice(source.shape[1]))
        return self.encoder_norm(self.encoder(self.dropped(x), mask=seen, rope=rope)), seen

    def decode(
        self,
        tokens: Tensor,  # [B, T]
        positions: slice,
        mask: Mask,
        memory: Tensor,
        seen: Tensor,
        caches: Sequence[BlockCache] = (),
        added: Tensor | None = None,  # [B, T, D], to the tokens' embeddings
    ) -> Tensor:  # [B, T, D]
        x, rope = self.embed(tokens, positions)
        x = x if added is None else x + added
        x = self.decoder(
            self.dropped(x), mask=mask, context=memory, context_mask=seen, caches=caches, rope=rope
        )
        return self.decoder_norm(x)

    def logits(self, states: Tensor) -> Tensor:  # [..., D] -> [..., vocabulary]
        return self.unembed(states, self.output_weight())

    def output_weight(self) -> Tensor:  # [tokens that can be written, D]
        return self.embedding.weight
