"""All text models share this shape and these options. This module imports no torch."""

from dataclasses import dataclass, replace
from typing import Literal, TypeVar

from vit.core.config import POSITIONS_HELP, Positions, StackConfig
from vit.errors import require, require_positive
from vit.fields import overrides_in, require_fits_init, setting


@dataclass(kw_only=True)
class TextConfig(StackConfig):
    vocabulary: int = setting(37_000, "Most tokens in the vocabulary.", fixed=True)
    positions: Positions | Literal["relative"] = setting("sincos", POSITIONS_HELP, fixed=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "vocabulary", prefix="model.")
        require(self.width % 2 == 0, f"model.width must be even, not {self.width}.")
        if self.positions == "rotary":
            self.require_rope_width(axes=1)


Shape = TypeVar("Shape", bound=TextConfig)


def with_options(shape: Shape, options: object, is_init: bool) -> Shape:
    chosen = overrides_in(options, shape)
    if is_init:
        require_fits_init(chosen, shape)
    return replace(shape, **chosen)
