"""What text models have at both ends: one matrix that embeds and scores tokens, and positions.

Shapes: B batch, T tokens, D width, E width of a head.
"""

from typing import Self

import torch
from torch import Tensor, nn

from vit.core.dropout import dropout
from vit.core.linear import HAS_ONEDNN, TiedEmbedding, freeze
from vit.core.positions import rope_1d, sincos_1d
from vit.errors import require
from vit.runtime.config import InferencePrecision
from vit.runtime.device import DTYPES, pick_precision

from .config import TextConfig


class TokenModel(nn.Module):
    positions: Tensor  # [length, D], or a rotary table [length, E]

    def __init__(self, config: TextConfig, length: int, scale: float) -> None:
        """Embeddings are multiplied by `scale`."""
        super().__init__()
        self.scale, self.dropout = scale, config.dropout
        self.is_rotary = config.positions == "rotary"
        self.embedding = TiedEmbedding(config.vocabulary, config.width)
        if config.positions == "learned":
            table = nn.init.normal_(torch.empty(length, config.width), std=0.02 * scale)
            self.positions = nn.Parameter(table)
        else:
            head = config.width // config.heads
            table = rope_1d(length, head) if self.is_rotary else sincos_1d(length, config.width)
            self.register_buffer("positions", table, persistent=False)

    @property
    def device(self) -> torch.device:
        return self.positions.device

    def embed(self, tokens: Tensor, positions: slice) -> tuple[Tensor, Tensor | None]:
        """[B, T] as [B, T, D], and any rope for the blocks. `positions` has T of them, or one."""
        x, table = self.embedding(tokens), self.positions[positions]
        if self.is_rotary:
            return x * self.scale, table
        return torch.add(table, x, alpha=self.scale), None

    def dropped(self, x: Tensor) -> Tensor:
        return dropout(x, self.dropout) if self.training and self.dropout else x

    def optimize_for_inference(self, device: torch.device, precision: InferencePrecision) -> Self:
        """Convert the weights once, in place, for a model that will not be trained again."""
        if precision == "int8":
            require(device.type == "cpu" and HAS_ONEDNN, "int8 needs an x86 CPU.")
            freeze(self.to(device, torch.float32), int8=True)
        else:
            freeze(self.to(device, DTYPES[pick_precision(precision, device)]))
        return self
