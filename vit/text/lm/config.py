"""These are a language model's shape and its sampling options. This imports no torch."""

import math
from dataclasses import dataclass
from typing import Literal

from vit.core.config import POSITIONS_HELP, Positions
from vit.errors import require, require_positive
from vit.fields import setting
from vit.text.config import TextConfig

KIND = "language model"
MAX_CONTEXT = 2**17
MAX_MEMORY = 2**14
SEGMENTS = 4  # in a training sequence with a memory, unless its length is given

Objective = Literal["causal", "masked"]


@dataclass(kw_only=True)
class LanguageConfig(TextConfig):
    objective: Objective = setting(
        "causal", "Predict each next token, as GPT does, or hidden ones, as BERT does.", fixed=True
    )
    positions: Positions | Literal["relative"] = setting(
        "sincos", f"{POSITIONS_HELP} relative is Transformer-XL's.", fixed=True
    )
    context: int = setting(1024, "Most tokens that the model takes at once.", fixed=True)
    memory: int = setting(
        0, "Tokens of earlier segments that each segment attends to. It needs relative positions."
    )
    window: int | None = setting(None, "A token attends to those fewer than this many tokens away.")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "window", prefix="model.")
        require(4 <= self.context <= MAX_CONTEXT, f"model.context is from 4 to {MAX_CONTEXT}.")
        require(0 <= self.memory <= MAX_MEMORY, f"A memory is from 0 to {MAX_MEMORY} tokens.")
        if self.has_relative_positions:
            require(not self.is_masked, "Relative positions are for model.objective causal.")
        else:
            require(
                not self.memory, "A memory needs a model trained with --model.positions relative."
            )

    @property
    def has_relative_positions(self) -> bool:
        return self.positions == "relative"

    @property
    def is_masked(self) -> bool:
        return self.objective == "masked"

    def longest(self, wanted: int | None) -> int:
        """Return the length of a sequence. With a memory, that is several segments."""
        if self.memory:
            least = self.context + self.memory  # or the longest distances would never be trained
            require(
                (wanted or least) >= least,
                f"With this context and memory, length must be at least {least}.",
            )
            return wanted or max(SEGMENTS, math.ceil(least / self.context)) * self.context
        return min(wanted or self.context, self.context)


def gpt2_small() -> LanguageConfig:
    return LanguageConfig(
        width=768,
        depth=12,
        heads=12,
        norm_eps=1e-5,
        activation="gelu_tanh",
        positions="learned",
        vocabulary=50_257,
    )


@dataclass
class Sampling:
    max_tokens: int = 100
    temperature: float = 1.0
    top_k: int | None = None
    top_p: float = 1.0
    seed: int | None = None

    def __post_init__(self) -> None:
        require_positive(self, "max_tokens", "top_k")
        require(0 <= self.temperature <= 100, "temperature must be from 0 to 100.")
        require(0 < self.top_p <= 1, "top_p must be in (0, 1].")
        require(0 <= (self.seed or 0) < 2**63, "seed must be from 0 to 2^63 - 1.")
