"""What a translator is, and the settings of its training and its search. Imports no torch."""

import math
from dataclasses import asdict, dataclass, field, replace
from typing import Literal

from ..core.config import StackConfig
from ..errors import require, require_positive
from ..train.config import RunConfig

KIND = "translator"
MAX_LENGTH = 4096  # tokens a side; attention's memory grows with the square
MAX_BEAM = 64

SearchPrecision = Literal["auto", "fp32", "bf16", "fp16", "int8"]


@dataclass(kw_only=True)
class TranslatorConfig(StackConfig):
    """The encoder and the decoder each have this shape. The defaults are the paper's base model."""

    width: int = 512
    depth: int = 6
    heads: int = 8
    norm: Literal["pre", "post"] = "post"
    activation: Literal["gelu", "relu"] = "relu"
    dropout: float = 0.1
    vocabulary: int = 37_000
    max_length: int = 256  # tokens a side in a training pair, with the end mark
    longest_source: int = 256  # in training. Longer text is translated in pieces
    source: str = ""
    target: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "vocabulary", prefix="model.")
        require(self.width % 2 == 0, f"model.width must be even, not {self.width}.")
        require(1 < self.max_length <= MAX_LENGTH, f"model.max_length is from 2 to {MAX_LENGTH}.")


@dataclass(kw_only=True)
class TranslatorOptions:
    """Model. What is left unset comes from --init, or else from the paper's base model

    Args:
        width: Token width: 512.
        depth: Blocks in the encoder, and again in the decoder: 6.
        heads: Attention heads: 8.
        mlp_ratio: Width of the feed-forward layers over the token width: 4.
        norm: LayerNorm after each sub-layer, as in the paper, or before it.
        dropout: After each sub-layer and the embedding sum: 0.1.
        vocabulary: Most tokens in the joint vocabulary: 37000.
        max_length: Pairs with more tokens on either side are dropped: 256.
    """

    width: int | None = None
    depth: int | None = None
    heads: int | None = None
    mlp_ratio: float | None = None
    norm: Literal["pre", "post"] | None = None
    dropout: float | None = None
    vocabulary: int | None = None
    max_length: int | None = None

    def translator(self, init: TranslatorConfig | None = None) -> TranslatorConfig:
        given = {name: value for name, value in asdict(self).items() if value is not None}
        for name in given.keys() - {"dropout", "max_length"} if init else ():
            require(
                given[name] == getattr(init, name),
                f"model.{name} is {given[name]}, but --init has {getattr(init, name)}.",
            )
        return replace(init or TranslatorConfig(), **given)


@dataclass(kw_only=True)
class TranslationConfig(RunConfig):
    """Train a translator

    Args:
        source: The language to translate from, such as en. With --data train, it reads train.en.
        target: The language to translate into.
        encoding: Of all the text that has no byte-order mark.
        smoothing: Label smoothing.
    """

    source: str | None = None
    target: str | None = None
    encoding: str = "utf-8"
    smoothing: float = 0.1
    model: TranslatorOptions = field(default_factory=TranslatorOptions)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 <= self.smoothing < 1, "smoothing must be in [0, 1).")
        if self.init is None:
            require(self.source and self.target, "Name the languages: --source en --target de.")
            self.model.translator()  # refuses an impossible model before any slow import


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
