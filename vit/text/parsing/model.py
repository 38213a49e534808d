"""This is the parser's encoder-decoder, and the search that lets it write only whole trees.

Token ids are the special ones, opening brackets, closing brackets, tags, and then word pieces.
Shapes: B batch, K beams, S source tokens, T target tokens, A tokens that can be written, D width.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from vit.core.masks import MaskSpec
from vit.text.translation.model import EncoderDecoder
from vit.text.translation.search import Beams
from vit.text.translation.tokenizer import END

from .config import ParserConfig

FIRST_ACTION = END + 1


class TreeModel(EncoderDecoder):
    config: ParserConfig
    starts_word: Tensor  # bool [vocabulary]; END counts as a last word

    def __init__(self, config: ParserConfig) -> None:
        super().__init__(config)
        self.first_closing = FIRST_ACTION + len(config.labels)
        self.first_tag = self.first_closing + len(config.labels)
        self.first_piece = self.first_tag + len(config.tags)
        self.register_buffer("starts_word", torch.zeros(config.vocabulary, dtype=torch.bool))

    def forward(self, source: Tensor, target: Tensor) -> Tensor:  # [B, S], [B, T] -> [B, T, D]
        memory, seen = self.encode(source)
        added = None
        if self.config.pointer:
            placed = (target >= self.first_tag).cumsum(dim=1)
            added = self.word_states(source, memory).take_along_dim(placed[..., None], dim=1)
        positions = slice(target.shape[1])
        return self.decode(target, positions, MaskSpec(causal=True), memory, seen, added=added)

    def word_states(self, source: Tensor, memory: Tensor) -> Tensor:  # [B, S, D]
        """Move the state of each word's first piece to the front."""
        order = (~self.starts_word[source]).argsort(dim=1, stable=True)
        return memory.take_along_dim(order[..., None], dim=1)

    def output_weight(self) -> Tensor:  # [A, D]
        return self.embedding.weight[: self.first_piece]


class TreeBeams(Beams):
    """Each beam can take only a token after which its tree can still be completed."""

    model: TreeModel

    def __init__(self, model: TreeModel, sources: Sequence[list[int]], capacity: int) -> None:
        super().__init__(model, sources, capacity)
        self.words = model.starts_word[self.source].sum(dim=1) - 1
        self.word_states = model.word_states(self.source, self.memory)
        limits = [model.config.output_limit(len(source)) for source in sources]
        self.limits = torch.tensor(limits, device=model.device)

    def next_log_probs(self, added: Tensor | None = None) -> Tensor:  # [B, K, A]
        model, tokens = self.model, self.tokens
        rows = torch.tensor(self.sentences, device=model.device)[:, None]
        opens = (tokens >= FIRST_ACTION) & (tokens < model.first_closing)
        closes = (tokens >= model.first_closing) & (tokens < model.first_tag)
        depths = (opens.int() - closes.int()).cumsum(dim=2)
        depth, words = depths[..., -1], self.words[rows]
        placed = (tokens >= model.first_tag).sum(dim=2).minimum(words)
        # The innermost open bracket is the last one that led to the present depth.
        steps = torch.arange(tokens.shape[2], device=model.device)
        innermost = (steps * (opens & (depths == depth[..., None]))).argmax(dim=2, keepdim=True)
        # A new bracket needs room for both its ends, beside all that is owed and END.
        has_room = tokens.shape[2] + words - placed + depth + 2 <= self.limits[rows]

        log_probs = super().next_log_probs(
            self.word_states[rows, placed] if model.config.pointer else None
        )
        allowed = torch.zeros_like(log_probs, dtype=torch.bool)
        closing = tokens.gather(2, innermost) + len(model.config.labels)
        allowed.scatter_(2, closing, ((depth > 0) & ~opens[..., -1])[..., None])
        allowed[..., END] = (depth == 0) & (placed == words)
        allowed[..., FIRST_ACTION : model.first_closing] = ((placed < words) & has_room)[..., None]
        allowed[..., model.first_tag :] = (placed < words)[..., None]
        return log_probs.masked_fill(~allowed, -torch.inf)
