"""The ring is memory through which loader processes hand over their batches.

torch's own way maps new shared memory for each batch and then copies it to pinned memory. At
thousands of images a second, those page faults and copies slow the thread that drives the GPU.
These slots are mapped and pinned once. Being anonymous, they need no room in /dev/shm either.
"""

import mmap
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from vit.torch_private import tree_map_only

ALIGNMENT = 64


@dataclass(frozen=True)
class Descriptor:
    """This says where a tensor lies in the ring, or carries the bytes of one that did not fit."""

    source: int | bytes
    dtype: torch.dtype
    shape: tuple[int, ...]
    stride: tuple[int, ...]


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


class Ring:
    """A ring is shared with the processes that are forked after it is made."""

    def __init__(self, slots: int, slot_bytes: int) -> None:
        self.slots, self.slot_bytes = slots, aligned(slot_bytes)
        self.memory = torch.frombuffer(mmap.mmap(-1, slots * self.slot_bytes), dtype=torch.uint8)
        self.is_pinned = False

    def pin(self) -> None:
        """Let the GPU copy from it directly. Where the system refuses, copies are only slower."""
        status = torch.cuda.cudart().cudaHostRegister(self.memory.data_ptr(), self.memory.nbytes, 0)
        self.is_pinned = int(status) == 0
        if not self.is_pinned:
            # The refusal stays pending until the next kernel, which takes it off by raising it.
            with suppress(RuntimeError):
                torch.zeros(1, device="cuda").add_(1)

    def unpin(self) -> None:
        if self.is_pinned:
            torch.cuda.cudart().cudaHostUnregister(self.memory.data_ptr())
            self.is_pinned = False

    def put(self, number: int, tensors: Any) -> Any:
        """Store the `number`th batch, over an earlier one, and return its descriptors."""
        offset = number % self.slots * self.slot_bytes
        end = offset + self.slot_bytes

        def store(tensor: Tensor) -> Descriptor:
            nonlocal offset
            if offset + tensor.nbytes > end and tensor.numel():
                tensor = tensor.detach().contiguous()
                content = tensor.view(-1).view(torch.uint8).numpy().tobytes()
                return Descriptor(content, tensor.dtype, tuple(tensor.shape), tensor.stride())
            dense = torch.empty_like(tensor)  # keeps channels-last as it is
            start = offset if tensor.numel() else 0
            descriptor = Descriptor(start, tensor.dtype, tuple(dense.shape), dense.stride())
            self._view(descriptor).copy_(tensor)
            offset += aligned(tensor.nbytes)
            return descriptor

        return tree_map_only(Tensor, store, tensors)

    def get(self, descriptors: Any) -> Any:
        """Return views, which last until the slot is used again."""
        return tree_map_only(Descriptor, self._view, descriptors)

    def _view(self, descriptor: Descriptor) -> Tensor:
        if isinstance(descriptor.source, bytes):
            memory = torch.frombuffer(bytearray(descriptor.source), dtype=torch.uint8)
        else:
            memory = self.memory[descriptor.source :]
        return memory.view(descriptor.dtype).as_strided(descriptor.shape, descriptor.stride)
