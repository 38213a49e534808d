"""A decoder predicts each patch from the encoder's tokens. Shapes are as in `mae.model`.

Each decoder takes `encoded` [B, 1 + V, D], an `order` and the images' `grid`, and predicts the
patches `order[:, first:]`. Attention does not care for order, so the tokens stay shuffled, and
their positions are shuffled to match.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vit.core.block import Stack, init_linear_layers
from vit.core.fusion import CompileRegion
from vit.vision.model import learned_token, position_table, stretch_table

from .config import MAEConfig

Grid = tuple[int, int]


class Decoder(nn.Module):
    """In the paper's decoder, mask tokens join the encoded ones, and all attend to all."""

    def __init__(self, config: MAEConfig) -> None:
        super().__init__()
        assert config.decoder
        width, self.grid = config.decoder.width, config.encoder.grid
        self.embed = nn.Linear(config.encoder.width, width)
        self.mask_token = learned_token(width)
        self.pos_embed = position_table(config.encoder.grid, width)
        self.fused = CompileRegion()
        self.blocks = Stack(config.decoder)
        self.norm = nn.LayerNorm(width, config.decoder.norm_eps)
        self.pred = nn.Linear(width, config.predicted_values)
        init_linear_layers(self)

    def forward(self, encoded: Tensor, order: Tensor, grid: Grid, first: int) -> Tensor:
        x = self.fused(self.tokenise, encoded, order, grid)
        return self.pred(self.norm(self.blocks(x, first=1 + first)))  # [B, N - first, P]

    def tokenise(self, encoded: Tensor, order: Tensor, grid: Grid) -> Tensor:  # [B, 1 + N, D]
        x = self.embed(encoded)
        hidden = self.mask_token.expand(len(x), 1 + order.shape[1] - x.shape[1], -1)
        positions = stretch_table(self.pos_embed, self.grid, grid)[0, F.pad(order + 1, (1, 0))]
        return torch.cat([x, hidden], dim=1) + positions


class LinearHead(nn.Module):
    """This decoder is for an encoder that has a token for every patch."""

    def __init__(self, config: MAEConfig) -> None:
        super().__init__()
        self.pred = nn.Linear(config.encoder.width, config.predicted_values)
        init_linear_layers(self)

    def forward(self, encoded: Tensor, order: Tensor, grid: Grid, first: int) -> Tensor:
        return self.pred(encoded[:, 1 + first :])
