"""What text models have at both ends: one matrix that embeds and scores tokens, and positions.

Shapes: B batch, T tokens, D width, E width of a head.
"""

from typing import Self

import torch
from torch import Tensor, nn

from ..core.dropout import dropout
from ..core.linear import HAS_BOTH_LIBRARIES, TiedEmbedding, freeze
from ..core.positions import rotary_1d, sincos_1d
from ..errors import require
from ..train.hardware import DTYPES, pick_precision
from .config import SearchPrecision, TextConfig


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
            table = rotary_1d(length, head) if self.is_rotary else sincos_1d(length, config.width)
            self.register_buffer("positions", table, persistent=False)

    @property
    def device(self) -> torch.device:
        return self.positions.device

    def embed(self, tokens: Tensor, places: slice) -> tuple[Tensor, Tensor | None]:
        """[B, T] as [B, T, D], and any rotation for the blocks. `places` has T of them, or one."""
        x, positions = self.embedding(tokens), self.positions[places]
        if self.is_rotary:
            return x * self.scale, positions
        return torch.add(positions, x, alpha=self.scale), None

    def dropped(self, x: Tensor) -> Tensor:
        return dropout(x, self.dropout) if self.training and self.dropout else x

    def for_search(self, device: torch.device, precision: SearchPrecision) -> Self:
        """Convert the weights once, in place, for a model that will not be trained again."""
        if precision == "int8":
            require(device.type == "cpu" and HAS_BOTH_LIBRARIES, "int8 needs an x86 CPU.")
            freeze(self.to(device, torch.float32), int8=True)
        else:
            freeze(self.to(device, DTYPES[pick_precision(precision, device)]))
        return self
