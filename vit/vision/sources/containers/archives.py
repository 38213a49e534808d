"""This module reads tar and zip archives, tars of tars and shards. It extracts nothing."""

import bz2
import errno
import gzip
import lzma
import struct
import tarfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

from vit.console import log
from vit.errors import UserError
from vit.tables import ImageColumns
from vit.vision.sources.index import MAX_FILE_BYTES, Member, open_location
from vit.vision.sources.names import (
    ARCHIVES,
    IMAGES,
    METADATA,
    SIDECARS,
    folder_for,
    is_shard,
    member_name,
    suffix_in,
)
from vit.vision.sources.sidecars import Sidecars

from .stream import Sample

MAX_HEADER_BYTES = 2**20
DECOMPRESSORS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}


class Entry(NamedTuple):
    name: str
    offset: int  # in an uncompressed tar
    size: int
    open: Callable[[], Any]  # valid until the next entry

    def read(self) -> bytes:
        return self.open().read()


def is_plain_tar(path: Path) -> bool:
    """Go by its content: browsers unpack a .tar.gz and keep its name."""
    with suppress(tarfile.TarError), path.open("rb") as file:
        tarfile.TarInfo.frombuf(file.read(tarfile.BLOCKSIZE), "utf-8", "surrogateescape")
        return True
    return False


def read_archive(
    path: Path, in_place: bool, columns: ImageColumns | None, others: Counter[str]
) -> Generator[Sample, None, list[str | None]]:
    """Yield its images with their bytes or, `in_place`, with where they lie in a plain tar.

    A label file can come anywhere, so the final labels are the return value. `others` counts the
    files that are passed over.
    """
    with _naming_damage(path), path.open("rb") as file:
        is_zip = file.peek(2)[:2] == b"PK" and not in_place and zipfile.is_zipfile(path)
        entries = _zip_entries(file) if is_zip else _tar_entries(file, in_place)
        sidecars = Sidecars(path, is_shard(path.name) and not is_zip, columns)
        seen: dict[str, Member | int] = {}  # where each image lies, or else its checksum
        for _, group in groupby(
            _unnested(entries, in_place), lambda entry: sidecars.key(entry.name)
        ):
            images, label = list[Sample](), None
            for entry in group:
                if (lower := entry.name.lower()).endswith(IMAGES):
                    place = Member(str(path), entry.offset, entry.size)
                    is_read = not in_place and entry.size <= MAX_FILE_BYTES
                    images.append(Sample(entry.name, entry.read() if is_read else place))
                elif lower.endswith(SIDECARS) or lower.rpartition("/")[2] in METADATA:
                    label = sidecars.add(entry.name, entry.size, entry.read) or label
                elif lower.endswith(ARCHIVES):
                    log(f"WARNING: {entry.name} in {path} is left out. To use it, unpack {path}.")
                else:
                    others[suffix_in(entry.name)] += 1
            if len(images) > 1:  # an array beside a picture is its embedding, or the like
                images = [image for image in images if not image.name.endswith(".npy")] or images
            for image in images:
                mark: Any = (
                    zlib.crc32(image.content) if isinstance(image.content, bytes) else image.content
                )
                if image.name not in seen:
                    seen[image.name] = mark
                    yield image._replace(label=label) if label and sidecars.is_shard else image
                elif _checksum(seen[image.name], in_place) != _checksum(mark, in_place):
                    raise UserError(f"{path} has two different files called {image.name}.")
        return sidecars.labels(list(seen))


def _checksum(mark: Member | int, in_place: bool) -> int:
    if isinstance(mark, int):
        return mark
    return zlib.crc32(open_location(mark).read()) if in_place else mark.size


def _unnested(entries: Iterator[Entry], in_place: bool) -> Iterator[Entry]:
    """A tar inside an archive stands for a folder, as in ImageNet's training set."""
    for entry in entries:
        if entry.name.lower().endswith(".tar"):
            folder = folder_for(entry.name)
            for name, offset, size, opener in _tar_entries(entry.open(), in_place):
                yield Entry(folder + name, entry.offset + offset, size, opener)
        else:
            yield entry


def _tar_entries(file: IO[bytes], seekable: bool) -> Iterator[Entry]:
    links = 0
    if not seekable:  # tarfile's own streams check no checksum, and stop after one of several parts
        head = cast(Any, file).peek(6)
        file = next(
            (opener(file) for magic, opener in DECOMPRESSORS.items() if head.startswith(magic)),
            file,
        )
    # Past the zeros that end a tar, another may follow, as after `cat a.tar b.tar`.
    mode: Any = "r:" if seekable else "r|"
    with tarfile.open(fileobj=file, mode=mode, tarinfo=_Header, ignore_zeros=True) as tar:
        while member := tar.next():
            vars(tar)["members"].clear()  # it would keep a million of them
            if member.size < 0:
                raise tarfile.ReadError(f"{member.name} has a negative size")
            if not (name := member_name(member.name)):
                continue
            if member.isfile() and not member.issparse():
                yield Entry(name, member.offset_data, member.size, partial(tar.extractfile, member))
            else:
                links += name.lower().endswith(IMAGES) and not member.isdir()
    if links:
        log(f"WARNING: {links:,} images in the archive are only links, and are left out.")


class _Header(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, tar: Any) -> Any:
        """tarfile takes a missing or damaged header for the end, and drops the rest unsaid."""
        follows_zeros, tar.follows_zeros = getattr(tar, "follows_zeros", False), False
        try:
            return super().fromtarfile(tar)
        except tarfile.HeaderError as error:
            tar.follows_zeros = (kind := type(error).__name__) == "EOFHeaderError"
            if tar.follows_zeros or (follows_zeros and kind == "EmptyHeaderError"):
                raise
            raise tarfile.ReadError(f"{error} at byte {tar.offset:,}") from None

    def _proc_member(self, tar: Any) -> Any:
        is_extension = self.type in b"xgXLK"  # such a header is read whole
        if self.size < 0 or (is_extension and self.size > MAX_HEADER_BYTES):
            raise tarfile.ReadError(f"a header at byte {tar.offset:,} has the size {self.size:,}")
        return cast(Any, super())._proc_member(tar)


def _zip_entries(file: IO[bytes]) -> Iterator[Entry]:
    try:
        archive = zipfile.ZipFile(file, metadata_encoding="utf-8")  # macOS does not mark it
    except UnicodeDecodeError:
        archive = zipfile.ZipFile(file)
    for member in sorted(archive.infolist(), key=lambda member: member.filename):
        if not member.is_dir() and (name := member_name(member.filename)):
            yield Entry(name, 0, member.file_size, partial(archive.open, member))


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    damage = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError)
    try:
        yield
    except (*damage, EOFError, ValueError, OverflowError, struct.error, OSError) as error:
        if getattr(error, "errno", None) not in (None, errno.EINVAL):  # the disk's trouble
            raise
        raise UserError(f"{path} is damaged or cut short: {error}.") from None
    except (RuntimeError, NotImplementedError) as error:  # a password, or a rare compression
        raise UserError(f"{path} cannot be read: {error}. Unpack it first.") from None
