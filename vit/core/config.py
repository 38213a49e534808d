"""The shape of a stack of Transformer blocks."""

from dataclasses import dataclass
from typing import Literal

from vit.errors import require, require_positive

Activation = Literal["gelu", "gelu_tanh", "relu", "swiglu"]
Positions = Literal["sincos", "learned", "rotary"]


@dataclass(kw_only=True)
class StackConfig:
    width: int
    depth: int
    heads: int
    mlp_ratio: float = 4.0
    norm: Literal["pre", "post"] = "pre"
    norm_eps: float = 1e-6
    activation: Activation = "gelu"
    cross_attention: bool = False
    dropout: float = 0.0
    drop_path: float = 0.0  # of the last block; it rises linearly from 0 at the first

    def __post_init__(self) -> None:
        require_positive(self, "width", "depth", "heads", "mlp_ratio")
        require(
            self.width % self.heads == 0,
            f"A width of {self.width} cannot be split among {self.heads} heads.",
        )
        require(0 <= self.dropout < 1, f"dropout must be in [0, 1), not {self.dropout}.")
        require(0 <= self.drop_path < 1, f"drop_path must be in [0, 1), not {self.drop_path}.")

    @property
    def mlp_width(self) -> int:
        return round(self.width * self.mlp_ratio)

    @property
    def mlp_outputs(self) -> int:
        """Of the MLP's first layer. A gated one has a gate for each value."""
        return self.mlp_width * (2 if self.activation == "swiglu" else 1)

    def require_rope_width(self, axes: int) -> None:
        require(
            self.width // self.heads % (2 * axes) == 0,
            f"Rotary positions need a width a head that is a multiple of {2 * axes}.",
        )

    def flops(self, tokens: int) -> int:
        """Matrix operations in a forward pass over one self-attending sequence."""
        per_token = 4 * self.width + self.mlp_outputs + self.mlp_width + 2 * tokens
        return 2 * self.depth * tokens * self.width * per_token
