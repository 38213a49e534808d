"""The encoder-decoder Transformer. Shapes: B batch, S source and T target tokens, D width."""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor, nn

from ..core.attention import Mask
from ..core.block import Stack, init_linear_layers
from ..core.cache import BlockCache
from ..core.reach import Reach
from .config import TranslatorConfig, longest_output
from .tokenizer import PAD
from .tokens import TokenModel


class EncoderDecoder(TokenModel):
    """One matrix embeds the source, embeds the target and scores the output."""

    def __init__(self, config: TranslatorConfig) -> None:
        length = longest_output(max(config.max_length, config.longest_source))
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
        """The state after each token of `target`. Both are padded at the end."""
        # Padding comes last, so the causal mask hides it too.
        return self.decode(target, slice(target.shape[1]), Reach(causal=True), *self.encode(source))

    def encode(self, source: Tensor) -> tuple[Tensor, Tensor]:
        """The memory [B, S, D], and which of it is not padding [B, 1, 1, S]."""
        seen = (source != PAD)[:, None, None]
        x, rotation = self.embed(source, slice(source.shape[1]))
        return self.encoder_norm(self.encoder(self.dropped(x), seen, rotation=rotation)), seen

    def decode(
        self,
        tokens: Tensor,  # [B, T]
        places: slice,
        mask: Mask,
        memory: Tensor,
        seen: Tensor,
        caches: Sequence[BlockCache] = (),
    ) -> Tensor:  # [B, T, D]
        x, rotation = self.embed(tokens, places)
        x = self.decoder(self.dropped(x), mask, memory, seen, caches=caches, rotation=rotation)
        return self.decoder_norm(x)

    def logits(self, states: Tensor) -> Tensor:  # [..., D] -> [..., vocabulary]
        return self.embedding.product(states)
