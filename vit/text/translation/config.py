"""These are a translator's shape and its search options. This module imports no torch."""

import math
from dataclasses import dataclass
from typing import Literal

from vit.core.config import Activation, Positions, StackConfig
from vit.errors import require
from vit.fields import inherited, setting
from vit.text.config import TextConfig

KIND = "translator"
MAX_LENGTH = 4096  # tokens a side; attention's memory grows with the square
MAX_BEAM = 64


@dataclass(kw_only=True)
class TranslatorConfig(TextConfig):
    """The encoder and the decoder each have this shape. The defaults are the paper's base model."""

    width: int = inherited(StackConfig, "width", 512)
    depth: int = inherited(StackConfig, "depth", 6)
    heads: int = inherited(StackConfig, "heads", 8)
    norm: Literal["pre", "post"] = inherited(StackConfig, "norm", "post")
    activation: Activation = inherited(StackConfig, "activation", "relu")
    dropout: float = inherited(StackConfig, "dropout", 0.1)
    positions: Positions = inherited(TextConfig, "positions", "sincos")
    max_length: int = setting(256, "Pairs with more tokens on either side are dropped.")
    longest_source: int = 256  # in training. Longer text is translated in pieces
    source: str = ""
    target: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(1 < self.max_length <= MAX_LENGTH, f"model.max_length is from 2 to {MAX_LENGTH}.")

    def output_limit(self, source_tokens: int) -> int:
        return longest_output(source_tokens)


@dataclass
class Search:
    """The defaults are the paper's."""

    beam: int = 4
    length_penalty: float = 0.6
    n_best: int = 1

    def __post_init__(self) -> None:
        for name, value in {"n_best": self.n_best, "beam": self.beam}.items():
            is_valid = isinstance(value, int) and 1 <= value <= MAX_BEAM
            require(is_valid, f"{name} must be a whole number from 1 to {MAX_BEAM}.")
        self.beam = max(self.beam, self.n_best)
        require(
            math.isfinite(self.length_penalty) and 0 <= self.length_penalty <= 10,
            "length_penalty must be from 0 to 10.",
        )


def longest_output(source_tokens: int) -> int:
    """The paper allows 50 more, which for a long sentence would cut a wordier language short."""
    return source_tokens + max(source_tokens, 50)
