"""Finds the images in a folder."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from ..console import say
from ..errors import require
from ..train.run_folder import LOCK

# HEIC cannot be read. It is listed so that such photos are named, and not passed over in silence.
SUFFIXES = tuple(
    ".jpg .jpeg .jpe .jfif .mpo .png .webp .tif .tiff .bmp .gif .ppm .pgm .pbm .avif .jp2 .npy "  # noqa: SIM905
    ".heic .heif".split()
)
CLUTTER = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")  # and every hidden name


class ImageFiles:
    """Sorted file names under a root.

    They are held in one buffer. A list of strings would be copied into every loader process, page
    by page, as its reference counts change.
    """

    def __init__(self, root: Path, names: Sequence[str]) -> None:
        self.root = root
        encoded = [os.fsencode(name) + b"\0" for name in names]
        self._names = b"".join(encoded)
        self._offsets = np.cumsum([0, *map(len, encoded)])

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def name(self, index: int) -> str:
        """The path below the root."""
        return os.fsdecode(self._names[self._offsets[index] : self._offsets[index + 1] - 1])

    def path(self, index: int) -> str:
        return os.path.join(self.root, self.name(index))  # noqa: PTH118 (Path is slow)

    def spread(self, count: int) -> list[int]:
        """Up to `count` file numbers, evenly from the first to the last."""
        return np.unique(np.linspace(0, len(self) - 1, count).astype(int)).tolist()

    def fingerprint(self) -> str:
        """Of all names, and of the bytes of so few files that a bad one can still be mended."""
        digest = hashlib.sha256(self._names)
        for index in self.spread(3):
            with suppress(OSError), Path(self.path(index)).open("rb") as file:
                digest.update(file.read(2**16))
        return f"{len(self)} images ({digest.hexdigest()[:12]})"


def find_images(source: str | Path, without: str | Path | None = None) -> ImageFiles:
    """One image file, or all below a folder, except any that lie in `without`."""
    root = Path(source).expanduser()
    require(root.exists(), f"There is no file or folder at {source}.")
    if not root.is_dir():
        return ImageFiles(root.parent, [root.name])
    left_out = None if without is None else _identity(Path(without).expanduser())
    names = sorted(_walk(str(root), "", {_identity(root)}, left_out))
    require(names, f"There are no images in {source}.")
    return ImageFiles(root, names)


def find_splits(data: str, val: str | None) -> tuple[ImageFiles, ImageFiles | None]:
    """Training and held-out images. If one lies inside the other, the outer does without it."""
    if val is None:
        return find_images(data), None
    for source in (data, val):
        require(Path(source).expanduser().exists(), f"There is no file or folder at {source}.")
    if Path(data).expanduser().samefile(Path(val).expanduser()):
        say("WARNING: --val is the training data itself, so its scores are not held-out ones.")
    return find_images(data, without=val), find_images(val, without=data)


Identity = tuple[int, int]  # device and inode


def _identity(path: Path | os.DirEntry[str]) -> Identity:
    status = path.stat()
    return status.st_dev, status.st_ino


def _walk(
    folder: str, prefix: str, ancestors: set[Identity], left_out: Identity | None
) -> Iterator[str]:
    with os.scandir(folder) as listing:
        entries = [e for e in listing if not e.name.startswith(".") and e.name not in CLUTTER]
    if prefix and any(entry.name == LOCK for entry in entries):
        return  # a run's own pictures are not data
    for entry in entries:
        is_folder = entry.is_dir()
        if not is_folder and not entry.name.lower().endswith(SUFFIXES):
            continue
        # A file's inode comes with the listing; only a match is worth a system call.
        suspect = left_out and (is_folder or entry.inode() == left_out[1])
        if suspect and _identity(entry) == left_out:
            say(f"{entry.path} belongs to the other split, and is left out of {folder}.")
        elif not is_folder:
            yield prefix + entry.name
        elif (identity := _identity(entry)) not in ancestors:  # a link can lead back up
            yield from _walk(entry.path, f"{prefix}{entry.name}/", ancestors | {identity}, left_out)
