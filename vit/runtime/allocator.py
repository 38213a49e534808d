"""This module has glibc reuse freed tensors, for as long as a call lasts.

By default glibc hands each large one back to the kernel, and the next step faults in and zeroes
every page again.
"""

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4  # from malloc.h
# glibc's own thresholds stop adapting at the first mallopt. These are where they would end up.
USUAL = {M_TRIM_THRESHOLD: 2**26, M_MMAP_THRESHOLD: 2**25, M_MMAP_MAX: 65_536}
KEEPING = {M_TRIM_THRESHOLD: 2**31 - 1, M_MMAP_MAX: 0}

_libc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_lock, _users = threading.Lock(), set[object]()


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    with _lock:
        _users.add(user := object())
        _set(KEEPING)
    try:
        yield
    finally:
        with _lock:
            _users.remove(user)
            if not _users:
                _set(USUAL)
                release_freed_memory()


def release_freed_memory() -> None:
    """Give the free pages back, including those in the midst of the heap."""
    if _libc:
        _libc.malloc_trim(0)


def _set(options: dict[int, int]) -> None:
    for option, value in options.items():
        if _libc:
            _libc.mallopt(option, value)


@contextmanager
def few_cached_kernels() -> Iterator[None]:
    """Limit oneDNN's caches, which hold megabytes for each of a thousand shapes by default.

    oneDNN reads the limits once, at its first product in a process.
    """
    limits = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "64", "LRU_CACHE_CAPACITY": "1"}
    added = {name: limit for name, limit in limits.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
