"""This cache keeps decoded training images in memory that a machine's workers and ranks share.

It fills as the first epoch reads. It holds exactly what a file would give, so a run does not depend
on it. That rules out a JPEG so large that its crops are decoded at a reduced scale.
"""

import fcntl
import mmap
import os
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from vit.console import log
from vit.parallel import CGROUP
from vit.runtime.world import World
from vit.vision.codecs.images import RESIZE_MARGIN, Pixels, Unreadable, describe, read_image
from vit.vision.config import ViTConfig
from vit.vision.sources.index import ImageFiles

MEMORY_SHARE = 0.25  # of what is available, by default
FILES_SAMPLED = 50
ABSENT, NOT_KEPT = 0, -1


class DecodedCache:
    def __init__(self, descriptor: int, count: int, model: ViTConfig) -> None:
        self.file, self.model = os.fdopen(descriptor, "r+b", buffering=0), model
        self.memory = np.frombuffer(mmap.mmap(descriptor, 0), np.uint8)
        # Each row is an image's offset, height and width. The last has the bytes in use.
        self.table = self.memory[: _table_bytes(count)].view(np.int64).reshape(-1, 3)
        self.dtype = np.float32 if model.value_range else np.uint8

    @classmethod
    def for_run(
        cls, files: ImageFiles, model: ViTConfig, cap_gb: float | None, world: World
    ) -> "DecodedCache | None":
        """Return None unless all of the images are likely to fit. Every rank must call this."""
        descriptor, is_first = None, world.rank % world.local_size == 0
        if is_first and cap_gb != 0 and not files.is_in_memory and hasattr(os, "memfd_create"):
            cap, needed = _cap(cap_gb), _estimated_bytes(files, model)
            if 0 < needed <= cap:
                log(
                    f"Keeping the decoded images in about {max(needed / 1e6, 1):,.0f} MB of memory."
                )
                descriptor = os.memfd_create("vitmae-images")
                os.ftruncate(descriptor, _table_bytes(len(files)) + int(min(cap, 2 * needed)))
        path = descriptor and f"/proc/{os.getpid()}/fd/{descriptor}"
        host, path = world.gather((os.uname().nodename, path))[
            world.rank - world.rank % world.local_size
        ]
        with suppress(OSError):  # a rank that cannot reach it only decodes for itself
            if (
                not is_first
                and path
                and host == os.uname().nodename
                and "memfd:vitmae" in Path(path).readlink().name
            ):
                descriptor = os.open(path, os.O_RDWR)
        return None if descriptor is None else cls(descriptor, len(files), model)

    def pixels(self, files: ImageFiles, index: int, size: tuple[int, int]) -> Pixels | None:
        """Return the whole image, or None if its crops of `size` must come from its file."""
        offset, height, width = self.table[index].tolist()
        if offset == ABSENT:
            return self._fill(files, index, size)
        if offset == NOT_KEPT or (height < 0 and _may_shrink(-height, width, size)):
            return None
        shape = abs(height), width, self.model.channels
        return np.ndarray(shape, self.dtype, self.memory, offset)

    def _fill(self, files: ImageFiles, index: int, size: tuple[int, int]) -> Pixels | None:
        found = describe(location := files.location(index), self.model.channels)
        is_jpeg = found.format in ("JPEG", "MPO")
        if is_jpeg and _may_shrink(found.height, found.width, size):
            if size == self.model.image_size:  # a later stage of growth may still want it
                self.table[index, 0] = NOT_KEPT
            return None
        pixels = read_image(location, **self.model.pixel_format)
        fcntl.lockf(self.file, fcntl.LOCK_EX)  # the kernel lets go if this process dies
        try:
            offset = self.table.nbytes + int(self.table[-1, 0])
            fits = offset + pixels.nbytes <= len(self.memory)
            self.table[-1, 0] += pixels.nbytes if fits else 0
        finally:
            fcntl.lockf(self.file, fcntl.LOCK_UN)
        if fits:
            np.ndarray(pixels.shape, self.dtype, self.memory, offset)[:] = pixels
            # A negative height marks a JPEG. The offset comes last, and makes the row count.
            self.table[index, 1:] = -len(pixels) if is_jpeg else len(pixels), pixels.shape[1]
        self.table[index, 0] = offset if fits else NOT_KEPT
        return pixels


def _may_shrink(height: int, width: int, size: tuple[int, int]) -> bool:
    return min(height // size[0], width // size[1]) >= 2 * RESIZE_MARGIN


def _table_bytes(count: int) -> int:
    return 3 * 8 * (count + 1)


def _cap(cap_gb: float | None) -> float:
    available = psutil.virtual_memory().available
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            available = min(available, int((CGROUP / name).read_text()))
    return MEMORY_SHARE * available if cap_gb is None else cap_gb * 1e9


def _estimated_bytes(files: ImageFiles, model: ViTConfig) -> float:
    sampled, pixels = files.spread(FILES_SAMPLED), 0
    for index in sampled:
        with suppress(Unreadable):
            found = describe(files.location(index), model.channels)
            is_kept = found.format != "JPEG" or not _may_shrink(
                found.height, found.width, model.image_size
            )
            pixels += found.height * found.width if is_kept else 0
    return len(files) * pixels / len(sampled) * model.channels * (4 if model.value_range else 1)
