"""This module recognises images by their bytes, while it reads as few of those as it can."""

import hashlib
import os
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vit.files import cached
from vit.parallel import map_in_threads
from vit.progress import progress_bar

from .index import Decoded, ImageFiles, Location, Member, open_location

PROBE_BYTES = 1024  # from the middle of a file
SAMPLED_FILES = 4096
SAMPLED_BYTES = 2**16  # from the middle of each
MIN_CACHED_FILES = 10_000

Flags = NDArray[np.bool_]


class Origin(NamedTuple):
    """These are ever stricter tests of whether two files are one. A downsized pack keeps them."""

    size: int
    probe: int
    digest: int

    @classmethod
    def of(cls, content: bytes) -> "Origin":
        return cls(len(content), _hash(_middle(content, PROBE_BYTES)), _hash(content))


def shared_images(one: ImageFiles, other: ImageFiles) -> tuple[Flags, Flags]:
    """For each of the two, flag the images that the other has too, by place or by content."""
    if one.is_in_memory or other.is_in_memory or len(one) + len(other) < MIN_CACHED_FILES:
        flags = _shared(one, other)
    else:

        def make(path: Path) -> None:
            path.write_bytes(_shared(one, other).tobytes())

        flags = np.fromfile(cached("overlap", (one.status[1], other.status[1]), make), bool)
    return flags[: len(one)], flags[len(one) :]


def sampled_contents(files: ImageFiles) -> list[str]:
    """Return a checksum for each of many files. They tell how much of a dataset has changed."""
    count = SAMPLED_FILES // 16 if files.is_in_memory else SAMPLED_FILES
    parts = (_read(files.location(index), SAMPLED_BYTES) for index in files.spread(count))
    return [f"{zlib.crc32(part):08x}" for part in parts]


def _shared(one: ImageFiles, other: ImageFiles) -> Flags:
    both, rows = (one, other), [np.arange(len(one)), np.arange(len(other))]
    for test in range(len(Origin._fields)):
        mine, theirs = (_keys(files, among, test) for files, among in zip(both, rows, strict=True))
        rows = [
            rows[0][np.isin(mine, theirs) & (mine > 0)],
            rows[1][np.isin(theirs, mine) & (theirs > 0)],
        ]
    flags = np.zeros(len(one) + len(other), bool)
    flags[rows[0]] = flags[len(one) + rows[1]] = True
    if not (one.is_in_memory or other.is_in_memory):  # a bad file has no content to go by
        bad = [np.flatnonzero(files.status[0] <= 0) for files in both]
        mine, theirs = (_place_hashes(files, among) for files, among in zip(both, bad, strict=True))
        flags[bad[0]], flags[len(one) + bad[1]] = np.isin(mine, theirs), np.isin(theirs, mine)
    return flags


def _keys(files: ImageFiles, rows: NDArray[np.int64], test: int) -> NDArray[np.int64]:
    if files.origins is not None:
        return files.origins[rows, test]
    if test == 0 and not files.is_in_memory:
        return files.status[0][rows]

    def key(row: int) -> int:
        content = _read(files.location(row), PROBE_BYTES if test == 1 else None)
        return _hash(content) if test else len(content)

    # A user's dataset need not be safe for threads.
    keys: Iterable[int] = map(key, rows.tolist())
    if not files.is_in_memory:
        keys = map_in_threads(key, rows.tolist(), None, lambda _: 0)
    found = np.zeros(len(rows), np.int64)
    with progress_bar("Looking for held-out images in the training data", len(rows)) as advance:
        for number, value in enumerate(keys):
            found[number] = value
            advance()
    return found


def _read(location: Location, count: int | None) -> bytes:
    """Read the `count` bytes in the middle, or all. A file that cannot be read has none."""
    if isinstance(location, Decoded):
        return _middle(np.asarray(location.pixels).tobytes(), count)
    if isinstance(location, Member) and count is not None:
        start = max((location.size - count) // 2, 0)
        location = Member(location.archive, location.offset + start, min(count, location.size))
    with suppress(OSError), open_location(location) as file:
        file.seek(0 if count is None else max((file.seek(0, os.SEEK_END) - count) // 2, 0))
        return file.read(-1 if count is None else count)
    return b""


def _middle(content: bytes, count: int | None) -> bytes:
    return content if count is None else content[max((len(content) - count) // 2, 0) :][:count]


def _hash(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8]) >> 1 if content else 0


def _place_hashes(files: ImageFiles, rows: NDArray[np.int64]) -> NDArray[np.int64]:
    places = (files.location(row) for row in rows.tolist())
    real = (
        place if isinstance(place, Member) else os.path.realpath(str(place)) for place in places
    )
    return np.fromiter(map(hash, real), np.int64, len(rows))
