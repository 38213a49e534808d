"""This is the shape of a stack of Transformer blocks. The module imports no torch."""

from dataclasses import dataclass
from typing import Literal

from vit.errors import require, require_positive
from vit.fields import setting

Activation = Literal["gelu", "gelu_tanh", "quick_gelu", "relu", "swiglu"]
Positions = Literal["sincos", "learned", "rotary"]
POSITIONS_HELP = "Positions are a fixed sin-cos table, a learned table, or RoPE (rotary)."


@dataclass(kw_only=True)
class StackConfig:
    width: int = setting(help="Width of a token.", fixed=True)
    depth: int = setting(help="Number of blocks in a stack.", fixed=True)
    heads: int = setting(help="Number of attention heads.", fixed=True)
    mlp_ratio: float = setting(4.0, "Hidden width of the MLP over the token width.", fixed=True)
    norm: Literal["pre", "post"] = setting(
        "pre", "Put LayerNorm before each sub-layer, or after it.", fixed=True
    )
    norm_eps: float = 1e-6
    rms_norm: bool = False  # in place of LayerNorm
    causal: bool = False  # the mask of a block that is given none
    activation: Activation = setting(
        "gelu", "Activation of the MLP. swiglu has half as many weights again.", fixed=True
    )
    cross_attention: bool = False
    layer_scale: bool = False  # a learned factor for each channel of each branch, as in DINOv2
    dropout: float = setting(
        0.0, "Dropout after each sub-layer and the embeddings.", training_only=True
    )
    # This is the last block's rate. It rises linearly from 0 at the first block.
    drop_path: float = setting(0.0, training_only=True)

    def __post_init__(self) -> None:
        require_positive(self, "width", "depth", "heads", "mlp_ratio")
        require(
            self.width % self.heads == 0,
            f"A width of {self.width} cannot be split among {self.heads} heads.",
        )
        require(0 <= self.dropout < 1, f"dropout must be in [0, 1), not {self.dropout}.")
        require(0 <= self.drop_path < 1, f"drop_path must be in [0, 1), not {self.drop_path}.")

    @property
    def has_relative_positions(self) -> bool:
        return False

    @property
    def mlp_width(self) -> int:
        return round(self.width * self.mlp_ratio)

    @property
    def mlp_outputs(self) -> int:
        """Count the outputs of the MLP's first layer. A gated one has a gate for each value."""
        return self.mlp_width * (2 if self.activation == "swiglu" else 1)

    def require_rope_width(self, axes: int) -> None:
        require(
            self.width // self.heads % (2 * axes) == 0,
            f"With rotary positions, width / heads must be a multiple of {2 * axes}.",
        )

    def flops(self, tokens: int) -> int:
        """Count the matrix operations in a forward pass over one self-attending sequence."""
        per_token = 4 * self.width + self.mlp_outputs + self.mlp_width + 2 * tokens
        return 2 * self.depth * tokens * self.width * per_token
