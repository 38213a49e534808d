"""The index lists a dataset's images, with each one's name, label and place."""

import hashlib
import io
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

MAX_FILE_BYTES = 2**30  # of one image in an archive, which is read whole


class Member(NamedTuple):
    """A stretch of an uncompressed archive."""

    archive: str
    offset: int
    size: int


class Decoded(NamedTuple):
    """This is an image that was given from Python: a Pillow image or an array."""

    pixels: Any


Location = str | Path | Member | bytes | Decoded


def open_location(location: Location) -> BinaryIO:
    if isinstance(location, Decoded):  # as a file that loses nothing
        if isinstance(location.pixels, np.ndarray):
            np.save(content := io.BytesIO(), location.pixels)
        else:
            is_deep = location.pixels.mode not in ("1", "L", "LA", "P", "RGB", "RGBA")
            location.pixels.save(content := io.BytesIO(), "TIFF" if is_deep else "PNG")
        return io.BytesIO(content.getvalue())
    if isinstance(location, Member):
        if location.size > MAX_FILE_BYTES:
            raise OSError(f"it is over the limit of {MAX_FILE_BYTES:,} bytes")
        with open(location.archive, "rb", buffering=0) as archive:  # noqa: PTH123 (Path is slow)
            return io.BytesIO(os.pread(archive.fileno(), location.size, location.offset))
    return io.BytesIO(location) if isinstance(location, bytes) else open(location, "rb")  # noqa: PTH123


@dataclass(eq=False)
class ImageFiles:
    """Images are in the order of their names, so that a folder and its archive are one dataset.

    All is held in buffers. A list of strings would be copied into every loader process, page by
    page, as its reference counts change.
    """

    is_in_memory: ClassVar[bool] = False

    root: Path
    spelled: bytes  # each name below the root, and a zero
    # Labels that the source states. Without any, an image's class is its top folder.
    classes: list[str] = field(default_factory=list)
    labels: NDArray[np.int32] | None = None  # places in `classes`; -1 for no label
    archives: list[str] = field(default_factory=list)
    places: NDArray[np.int64] | None = None  # [images, 3]: archive, offset and size
    groups: NDArray[np.int64] | None = None  # images with one number belong on one side of a split
    origins: NDArray[np.int64] | None = (
        None  # [images, 3]: each one's `Origin`, if it was downsized
    )
    notes: list[str] = field(default_factory=list)  # what was understood or assumed, for the user
    drawn_from: "ImageFiles | None" = None  # the whole, if these were held out of it at random
    label_titles: list[str] = field(default_factory=list)  # of the columns that hold the labels
    label_doubt: str | None = None  # why the labels cannot be used, until the user says more

    def __post_init__(self) -> None:
        ends = np.flatnonzero(np.frombuffer(self.spelled, np.uint8) == 0)
        self._starts = np.concatenate([[0], ends + 1])

    @classmethod
    def of(
        cls,
        root: Path,
        names: Sequence[str],
        labels: Sequence[str | None] = (),
        archives: Sequence[str] = (),
        places: ArrayLike = (),
        **columns: Any,
    ) -> "ImageFiles":
        order = sorted(range(len(names)), key=names.__getitem__)
        files = cls(root, spell([names[n] for n in order]), archives=list(archives))
        for name, values in columns.items():
            setattr(files, name, np.asarray(values, np.int64)[order] if len(values) else None)
        if archives:
            files.places = np.asarray(places, np.int64).reshape(-1, 3)[order]
        return files.labelled([labels[n] for n in order]) if any(labels) else files

    def labelled(self, labels: Sequence[str | None]) -> "ImageFiles":
        classes = sorted(set(filter(None, labels)))
        numbers: dict[str | None, int] = {name: number for number, name in enumerate(classes)}
        chosen = np.array([numbers.get(label, -1) for label in labels], np.int32)
        return replace(self, classes=classes, labels=chosen)

    def take(self, indices: ArrayLike, folder: str = "") -> "ImageFiles":
        """Return some of them. If all lie in one `folder`, that becomes the root."""
        rows, names = np.asarray(indices, np.int64), self.names()
        skipped = len(folder) + 1 if folder else 0
        return replace(
            self,
            root=self.root / folder,
            spelled=spell([names[row][skipped:] for row in rows.tolist()]),
            labels=None if self.labels is None else self.labels[rows],
            places=None if self.places is None else self.places[rows],
            groups=None if self.groups is None else self.groups[rows],
            origins=None if self.origins is None else self.origins[rows],
        )

    def __len__(self) -> int:
        return len(self._starts) - 1

    def names(self) -> list[str]:
        return os.fsdecode(self.spelled).split("\0")[:-1]

    def name(self, index: int) -> str:
        """Return the path below the root."""
        return os.fsdecode(self.spelled[self._starts[index] : self._starts[index + 1] - 1])

    def path(self, index: int) -> str:
        """Return what the user knows it by. In an archive, the archive stands for a folder."""
        return os.path.join(self.root, self.name(index))  # noqa: PTH118 (Path is slow)

    def location(self, index: int) -> Location:
        if self.places is None:
            return self.path(index)
        archive, offset, size = self.places[index].tolist()
        return Member(self.archives[archive], offset, size)

    def stated_label(self, index: int) -> str | None:
        number = -1 if self.labels is None else self.labels[index]
        return None if number < 0 else self.classes[number]

    def spread(self, count: int) -> list[int]:
        """Return up to `count` file numbers, evenly from the first to the last."""
        return np.unique(np.linspace(0, len(self) - 1, count).astype(int)).tolist()

    @cached_property
    def status(self) -> tuple[NDArray[np.int64], str]:
        """Return each image's bytes, or -1, and a stamp that changes whenever a file does."""
        prefix = f"{self.root}/"
        paths = self.archives or (n if n[0] == "/" else prefix + n for n in self.names())
        found = np.fromiter(map(status_of, paths), (np.int64, 2))
        stamp = hashlib.sha256(os.fsencode(self.root.absolute()) + self.spelled + found.tobytes())
        if self.places is not None:
            stamp.update(self.places.tobytes())
        return found[:, 0] if self.places is None else self.places[:, 2], stamp.hexdigest()

    def fingerprint(self) -> str:
        """Hash all names, and the bytes of so few files that a bad one can still be mended."""
        digest = hashlib.sha256(self.spelled)
        for index in self.spread(3):
            with suppress(OSError), open_location(self.location(index)) as file:
                digest.update(file.read(2**16))
        if self.labels is not None:
            digest.update(ascii(self.classes).encode() + self.labels.tobytes())
        return f"{len(self)} images ({digest.hexdigest()[:12]})"


def status_of(path: str | Path) -> tuple[int, int]:
    """The change time also shows a copy that kept its size and date."""
    try:
        status = os.stat(path)  # noqa: PTH116 (Path is slow)
    except OSError:
        return -1, 0
    return status.st_size, status.st_ctime_ns ^ status.st_mtime_ns << 1 & 2**62 - 1


def spell(names: list[str]) -> bytes:
    return os.fsencode("\0".join([*names, ""]))
