"""This module tunes the allocator, and turns running out of memory into advice."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from vit.errors import UserError


@contextmanager
def memory_advice(advice: str) -> Iterator[None]:
    """Running out of memory in here is a message, which ends with `advice`."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # On a CPU, torch raises no class of its own.
        is_ours = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if not is_ours and "can't allocate memory" not in str(error):
            raise
        raise UserError(f"The device ran out of memory. {advice}") from None


def keep_freed_memory() -> None:
    """Have glibc reuse freed tensors.

    By default it hands each large one back to the kernel, and the next step faults in and zeroes
    every page again.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # M_TRIM_THRESHOLD and M_MMAP_MAX in malloc.h
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)
