"""The shape of a stack of Transformer blocks."""

from dataclasses import dataclass
from typing import Literal

from ..errors import require, require_positive


@dataclass(kw_only=True)
class StackConfig:
    width: int
    depth: int
    heads: int
    mlp_ratio: float = 4.0
    norm: Literal["pre", "post"] = "pre"
    norm_eps: float = 1e-6
    activation: Literal["gelu", "relu"] = "gelu"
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

    def flops(self, tokens: int) -> int:
        """Matrix operations in a forward pass over one self-attending sequence."""
        per_token = 4 * self.width + 2 * self.mlp_width + 2 * tokens
        return 2 * self.depth * tokens * self.width * per_token
