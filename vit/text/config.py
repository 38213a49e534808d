"""The shape of a text model; and the translator, its training and its search. Imports no torch."""

import math
from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace
from typing import Literal, TypeVar

from ..core.config import Activation, Positions, StackConfig
from ..errors import require, require_positive
from ..train.config import RunConfig

KIND = "translator"
MAX_LENGTH = 4096  # tokens a side; attention's memory grows with the square
MAX_BEAM = 64

SearchPrecision = Literal["auto", "fp32", "bf16", "fp16", "int8"]


@dataclass(kw_only=True)
class TextConfig(StackConfig):
    vocabulary: int = 37_000
    positions: Positions = "sincos"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "vocabulary", prefix="model.")
        require(self.width % 2 == 0, f"model.width must be even, not {self.width}.")
        if self.positions == "rotary":
            self.require_rotatable(axes=1)


Shape = TypeVar("Shape", bound=TextConfig)


@dataclass(kw_only=True)
class TextOptions:
    """Model

    Args:
        width: Token width.
        depth: Blocks in a stack. A translator has two stacks.
        heads: Attention heads.
        mlp_ratio: Width of the feed-forward layers over the token width.
        activation: Of those layers. swiglu has half as many weights again.
        positions: A fixed table, a learned one, or rotations in each self-attention.
        norm: LayerNorm before each sub-layer, or after it.
        dropout: After each sub-layer and the embedding sum.
        vocabulary: Most tokens in the vocabulary.
    """

    width: int | None = None
    depth: int | None = None
    heads: int | None = None
    mlp_ratio: float | None = None
    activation: Activation | None = None
    positions: Positions | None = None
    norm: Literal["pre", "post"] | None = None
    dropout: float | None = None
    vocabulary: int | None = None

    def applied(self, shape: Shape, free: Collection[str] | None) -> Shape:
        """For a trained model, `free` names the settings that may differ from its own."""
        given = {name: value for name, value in asdict(self).items() if value is not None}
        for name in () if free is None else given.keys() - free:
            require(
                given[name] == getattr(shape, name),
                f"model.{name} is {given[name]}, but --init has {getattr(shape, name)}.",
            )
        return replace(shape, **given)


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


@dataclass(kw_only=True)
class TranslatorOptions(TextOptions):
    """Model. What is left unset comes from --init, or else from the paper's base model

    Args:
        max_length: Pairs with more tokens on either side are dropped: 256.
    """

    max_length: int | None = None

    def translator(self, init: TranslatorConfig | None = None) -> TranslatorConfig:
        if init is None:
            return self.applied(TranslatorConfig(), None)
        return self.applied(init, ["dropout"] + ["max_length"] * (init.positions != "learned"))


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
