"""These masks limit attention by distance. Shapes as in `attention`; queries are the last keys."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

Attend = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class MaskSpec:
    """This describes a causal or sliding-window mask, which would need T × S memory."""

    causal: bool
    window: int | None = None  # a query sees the keys that are fewer than this many tokens away

    def mask(self, queries: int, keys: int, device: torch.device) -> Tensor:  # bool [T, S]
        positions = torch.arange(keys, device=device)
        return self._sees(positions[keys - queries :, None] - positions)

    def in_chunks(self, attend: Attend, q: Tensor, k: Tensor, v: Tensor) -> Tensor:  # [B, H, T, E]
        """Each chunk of queries meets the keys around it alone, so cost is linear in the length."""
        assert self.window
        (batch, heads, queries, _), keys = q.shape, k.shape[2]
        back, ahead = self.window - 1, 0 if self.causal else self.window - 1
        size = min(self.window, queries)
        spare, span = -queries % size, back + size + ahead
        padding = back - (keys - queries), spare + ahead  # a negative one cuts old keys off

        def around(x: Tensor) -> Tensor:  # [B, H, S, E] -> [B * H, chunks, span, E]
            return F.pad(x.flatten(0, 1), (0, 0, *padding)).unfold(1, span, size).mT

        exists = F.pad(q.new_ones(keys, dtype=torch.bool), padding).unfold(0, span, size)
        positions = torch.arange(span, device=q.device)
        mask = exists[:, None] & self._sees(positions[back : back + size, None] - positions)
        chunks = F.pad(q.flatten(0, 1), (0, 0, 0, spare)).unflatten(1, (-1, size))
        out = attend(chunks, around(k), around(v), mask[None])
        return out.flatten(1, 2)[:, :queries].unflatten(0, (batch, heads))

    def _sees(self, distance: Tensor) -> Tensor:
        seen = distance >= 0 if self.causal else torch.ones_like(distance, dtype=torch.bool)
        return seen & (distance.abs() < self.window) if self.window else seen
