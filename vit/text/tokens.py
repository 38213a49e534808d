"""Text models have positions, and one matrix that both embeds and scores tokens.

Shapes: B batch, T tokens, D width, E width of a head.
"""

from typing import Self

import torch
from torch import Tensor, nn

from vit.core.dropout import dropout
from vit.core.inference import optimize_for_inference
from vit.core.linear import TiedLinear
from vit.core.positions import rope_1d, sincos_1d
from vit.runtime.config import InferencePrecision
from vit.runtime.device import DTYPES, pick_precision

from .config import TextConfig


class TokenModel(nn.Module):
    positions: Tensor  # [length, D], or a rotary table [length, E]

    def __init__(self, config: TextConfig, length: int, scale: float) -> None:
        """Embeddings are multiplied by `scale`."""
        super().__init__()
        self.scale, self.dropout = scale, config.dropout
        self.is_rotary, self.is_relative = (
            config.positions == "rotary",
            config.has_relative_positions,
        )
        self.embedding = nn.Embedding(config.vocabulary, config.width)
        self.unembed = TiedLinear()
        self.is_optimized = False
        if config.positions == "learned":
            table = nn.init.normal_(torch.empty(length, config.width), std=0.02 * scale)
            self.positions = nn.Parameter(table)
        else:
            # Distances are encoded as RoPE's angles are: all sines, and then all cosines.
            width = config.width // config.heads if self.is_rotary else config.width
            table = (sincos_1d if config.positions == "sincos" else rope_1d)(length, width)
            self.register_buffer("positions", table, persistent=False)

    @property
    def device(self) -> torch.device:
        return self.positions.device

    def embed(self, tokens: Tensor, positions: slice) -> tuple[Tensor, Tensor | None]:
        """Embed [B, T] as [B, T, D], with any RoPE table. `positions` has T of them, or one."""
        x, table = self.embedding(tokens), self.positions[positions]
        if self.is_rotary or self.is_relative:
            return x * self.scale, table if self.is_rotary else None
        return torch.add(table, x, alpha=self.scale), None

    def dropped(self, x: Tensor) -> Tensor:
        return dropout(x, self.dropout) if self.training and self.dropout else x

    def optimize_for_inference(self, device: torch.device, precision: InferencePrecision) -> Self:
        """Return a frozen copy with converted weights. Such a copy is returned as it is."""
        if self.is_optimized:
            return self
        if precision == "int8":
            model = optimize_for_inference(self, device, weights="int8")
        else:
            dtype = DTYPES[pick_precision(precision, device)]
            model = optimize_for_inference(self, device, dtype, "prepacked")
        model.is_optimized = True
        return model
