"""The shape of a text model; and the translator, its training and its search. Imports no torch."""

import math
from dataclasses import dataclass
from typing import Literal

from vit.core.config import Activation
from vit.errors import require
from vit.text.config import TextConfig

KIND = "translator"
MAX_LENGTH = 4096  # tokens a side; attention's memory grows with the square
MAX_BEAM = 64


@dataclass(kw_only=True)
class TranslatorConfig(TextConfig):
    """The encoder and the decoder each have this shape. The defaults are the paper's base model."""

    width: int = 512
    depth: int = 6
    heads: int = 8
    norm: Literal["pre", "post"] = "post"
    activation: Activation = "relu"
    dropout: float = 0.1
    max_length: int = 256  # tokens a side in a training pair, with the end mark
    longest_source: int = 256  # in training. Longer text is translated in pieces
    source: str = ""
    target: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(1 < self.max_length <= MAX_LENGTH, f"model.max_length is from 2 to {MAX_LENGTH}.")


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
