"""The KV cache keeps keys and values between decoding steps. Shapes are as in `attention`."""

from typing import NamedTuple

from torch import Tensor


class KVCache:
    """This holds one attention's keys and values. It allocates `capacity` tokens once."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.length = 0
        self._buffers: list[Tensor] = []  # [B, H, capacity, E], twice

    def append(self, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """Add tokens [B, H, T, E], and return all so far."""
        batch, heads, tokens, size = k.shape
        if not self._buffers:
            self._buffers = [k.new_empty(batch, heads, self.capacity, size) for _ in range(2)]
        for buffer, new in zip(self._buffers, (k, v), strict=True):
            buffer.narrow(2, self.length, tokens).copy_(new)
        self.length += tokens
        return self.contents()

    def contents(self) -> tuple[Tensor, Tensor]:
        k, v = self._buffers
        return k.narrow(2, 0, self.length), v.narrow(2, 0, self.length)

    def keep_last(self, tokens: int) -> None:
        kept = min(tokens, self.length)
        for buffer in self._buffers:
            buffer[:, :, :kept] = buffer[:, :, self.length - kept : self.length].clone()
        self.length = kept

    def shrink(self, rows: int, holes: Tensor, fillers: Tensor) -> None:
        """Move the rows `fillers` into `holes`, and keep the first `rows`."""
        for used in self.contents():
            used[holes] = used[fillers]
        self._buffers = [buffer[:rows] for buffer in self._buffers]


class BlockCache(NamedTuple):
    past: KVCache
    cross: KVCache | None = None
