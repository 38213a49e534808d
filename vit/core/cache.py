"""Keys and values kept from one decoding step to the next. Shapes as in `attention`."""

from typing import NamedTuple

from torch import Tensor


class KVCache:
    """One attention's keys and values, in room for `capacity` tokens that is allocated once."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.length = 0
        self._room: list[Tensor] = []  # [B, H, capacity, E], twice

    def append(self, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """Add tokens [B, H, T, E], and return all so far."""
        batch, heads, tokens, size = k.shape
        if not self._room:
            self._room = [k.new_empty(batch, heads, self.capacity, size) for _ in range(2)]
        for room, new in zip(self._room, (k, v), strict=True):
            room.narrow(2, self.length, tokens).copy_(new)
        self.length += tokens
        return self.contents()

    def contents(self) -> tuple[Tensor, Tensor]:
        k, v = self._room
        return k.narrow(2, 0, self.length), v.narrow(2, 0, self.length)

    def shrink(self, rows: int, holes: Tensor, fillers: Tensor) -> None:
        """Move the rows `fillers` into `holes`, and keep the first `rows`."""
        for used in self.contents():
            used[holes] = used[fillers]
        self._room = [room[:rows] for room in self._room]


class BlockCache(NamedTuple):
    past: KVCache
    cross: KVCache | None = None
