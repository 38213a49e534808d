"""All text models share this shape and these options. This module imports no torch."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from typing import Literal, TypeVar

from vit.core.config import Activation, Positions, StackConfig
from vit.errors import require, require_positive


@dataclass(kw_only=True)
class TextConfig(StackConfig):
    vocabulary: int = 37_000
    positions: Positions = "sincos"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "vocabulary", prefix="model.")
        require(self.width % 2 == 0, f"model.width must be even, not {self.width}.")
        if self.positions == "rotary":
            self.require_rope_width(axes=1)


Shape = TypeVar("Shape", bound=TextConfig)


@dataclass(kw_only=True)
class TextOptions:
    """Model

    Args:
        width: Token width.
        depth: Blocks in a stack. A translator has two stacks.
        heads: Attention heads.
        mlp_ratio: Width of the loader-forward layers over the token width.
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
