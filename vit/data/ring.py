"""Memory through which loader processes hand over their batches.

torch's own way maps new shared memory for each batch and then copies it to pinned memory. At
thousands of images a second, those page faults and copies slow the thread that drives the GPU.
These slots are mapped and pinned once. Being anonymous, they need no room in /dev/shm either.
"""

import mmap
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .dataset import Tensors

ALIGNMENT = 64


class Placed(NamedTuple):
    """Where a tensor lies in the ring."""

    offset: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    stride: tuple[int, ...]


Descriptor = dict[str, Placed | np.ndarray]


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


class Ring:
    """Shared with the processes that are forked after it is made."""

    def __init__(self, slots: int, slot_bytes: int) -> None:
        self.slots, self.slot_bytes = slots, aligned(slot_bytes)
        self.memory = torch.frombuffer(mmap.mmap(-1, slots * self.slot_bytes), dtype=torch.uint8)
        self._pinned = False

    def pin(self) -> None:
        """Let the GPU copy from it directly. Where the system refuses, copies are only slower."""
        status = torch.cuda.cudart().cudaHostRegister(self.memory.data_ptr(), self.memory.nbytes, 0)
        self._pinned = int(status) == 0

    def unpin(self) -> None:
        if self._pinned:
            torch.cuda.cudart().cudaHostUnregister(self.memory.data_ptr())
            self._pinned = False

    def put(self, number: int, tensors: Tensors) -> Descriptor:
        """Store the `number`th batch, over an earlier one. What does not fit travels by value."""
        offset = number % self.slots * self.slot_bytes
        end = offset + self.slot_bytes
        parcel: Descriptor = {}
        for name, tensor in tensors.items():
            if offset + tensor.nbytes > end:
                parcel[name] = tensor.numpy()
                continue
            dense = torch.empty_like(tensor)  # keeps channels-last as it is
            place = parcel[name] = Placed(offset, tensor.dtype, tuple(dense.shape), dense.stride())
            self._view(place).copy_(tensor)
            offset += aligned(tensor.nbytes)
        return parcel

    def get(self, parcel: Descriptor) -> Tensors:
        """Views, which last until the slot is used again."""
        return {
            name: self._view(item) if isinstance(item, Placed) else torch.from_numpy(item)
            for name, item in parcel.items()
        }

    def _view(self, place: Placed) -> Tensor:
        return self.memory[place.offset :].view(place.dtype).as_strided(place.shape, place.stride)
