"""These are Transformer-XL's relative positions (Dai et al., 2019). Shapes are as in `attention`.

The score of a query and a key is ((q + u)·k + (q + v)·(W R)) / √E, where R encodes their distance.
"""

import torch
from torch import Tensor, nn

from .masks import MaskSpec


class RelativePositions(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.u, self.v = (nn.Parameter(torch.zeros(width)) for _ in range(2))
        self.proj = nn.Linear(width, width, bias=False)
        self.heads = heads

    def forward(
        self,
        q: Tensor,  # [B, H, T, E], of the last T tokens
        distances: Tensor,  # [S, D]: R for the distances 0 to S - 1
        mask: MaskSpec,  # a causal one
    ) -> tuple[Tensor, Tensor]:
        """Return q + u, and what to add to its scores [B, H, T, S]."""
        (batch, _, queries, size), keys = q.shape, len(distances)
        u, v = (bias.view(self.heads, 1, size).to(q.dtype) for bias in (self.u, self.v))
        scaled, falling = (q + v) * size**-0.5, distances.flip(0)
        if batch * queries < size:  # in decoding, it is cheaper to project the queries than R
            scores = scaled @ self.proj.weight.view(self.heads, size, -1) @ falling.T
        else:
            scores = scaled @ self.proj(falling).view(keys, self.heads, size).permute(1, 2, 0)
        # Row t needs its columns from T - 1 - t on. Rows one shorter, laid end to end, do that.
        if queries > 1:
            flat = scores.flatten(2)[..., queries - 1 :]
            scores = flat.unfold(2, keys, keys - 1)
        return q + u, scores.masked_fill(~mask.mask(queries, keys, q.device), -torch.inf)
