"""This module shares work among threads, which suits files and codecs: they release the GIL."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from .errors import require

T = TypeVar("T")
R = TypeVar("R")

CGROUP = Path("/sys/fs/cgroup")
MAX_THREADS = 16  # more only wait for the GIL
ITEMS_PER_CHUNK = 32
BYTES_PER_CHUNK = 2**24


def cores() -> int:
    """Count the cores that this process may use, by its affinity and its container's quota."""
    usable = getattr(os, "sched_getaffinity", None)  # macOS has none
    count = len(usable(0)) if usable else os.cpu_count() or 1
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # no quota is written as "max", or as -1
            quota, period = map(int, " ".join((CGROUP / n).read_text() for n in names).split())
            count = min(count, math.ceil(quota / period)) if quota > 0 else count
    return count


def map_in_threads(
    work: Callable[[T], R], items: Iterable[T], threads: int | None, size: Callable[[T], int]
) -> Iterator[R]:
    """The results in order. Few items are held at once, and fewer of a large `size` in bytes."""
    require(threads is None or threads > 0, "workers must be above 0.")
    threads = threads or min(cores(), MAX_THREADS)
    pool, pending = ThreadPoolExecutor(threads), deque[Future[list[R]]]()
    try:
        for chunk in _chunks(items, size):
            pending.append(pool.submit(list, map(work, chunk)))
            if len(pending) > threads:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _chunks(items: Iterable[T], size: Callable[[T], int]) -> Iterator[list[T]]:
    chunk, total = [], 0
    for item in items:
        chunk.append(item)
        total += size(item)
        if len(chunk) == ITEMS_PER_CHUNK or total >= BYTES_PER_CHUNK:
            yield chunk
            chunk, total = [], 0
    yield chunk
