"""Tar and zip archives, tars of tars, and WebDataset shards. Nothing is ever extracted."""

import gzip
import json
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import IO, Any, NamedTuple

from vit.console import log
from vit.errors import UserError
from vit.vision.sources.index import MAX_FILE_BYTES, Member
from vit.vision.sources.names import ARCHIVES, IMAGES, folder_for, is_shard, member_name

from .stream import Sample

LABEL_FILES = (".cls", ".json")
LABEL_KEYS = ("label", "cls", "class")
MAX_LABEL_BYTES = 2**20


class Entry(NamedTuple):
    name: str
    offset: int  # in an uncompressed tar
    size: int
    open: Callable[[], Any]  # valid until the next entry


def is_plain_tar(path: Path) -> bool:
    """By its content: browsers unpack a .tar.gz and keep the name, and people do the opposite."""
    with suppress(tarfile.TarError), tarfile.open(path, "r:"):
        return True
    return False


def read_archive(path: Path, in_place: bool = False) -> Iterator[Sample]:
    """Its images with their bytes or, `in_place`, with where they lie in an uncompressed tar."""
    with _naming_damage(path), path.open("rb") as file:
        is_zip = file.peek(2)[:2] == b"PK" and not in_place and zipfile.is_zipfile(path)
        entries = _zip_entries(file) if is_zip else _tar_entries(file, in_place)
        # The files of a sample lie together. In WebDataset, their names agree up to the first dot.
        suffix = re.compile(r"\.[^/]*$" if is_shard(path.name) and not is_zip else r"\.[^/.]*$")
        for _, group in groupby(_unnested(entries, in_place), lambda e: suffix.sub("", e.name)):
            images, label = list[Sample](), None
            for entry in group:
                if entry.name.lower().endswith(IMAGES):
                    place = Member(str(path), entry.offset, entry.size)
                    is_read = not in_place and entry.size <= MAX_FILE_BYTES
                    images.append(Sample(entry.name, entry.open().read() if is_read else place))
                elif entry.name.endswith(LABEL_FILES) and entry.size <= MAX_LABEL_BYTES:
                    label = label or _label_in(entry)
                elif entry.name.lower().endswith(ARCHIVES):
                    log(f"WARNING: {entry.name} in {path} is left out. To use it, unpack {path}.")
            if len(images) > 1:  # an array beside a picture is its embedding, or the like
                images = [image for image in images if not image.name.endswith(".npy")] or images
            yield from (image._replace(label=label) for image in images) if label else images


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
    with tarfile.open(fileobj=file, mode="r:" if seekable else "r|*", tarinfo=_Header) as tar:
        while member := tar.next():
            vars(tar)["members"].clear()  # it would keep a million of them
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
    def fromtarfile(cls, tar: tarfile.TarFile) -> Any:
        """tarfile takes a missing or damaged header for the end, and drops the rest unsaid."""
        try:
            return super().fromtarfile(tar)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(f"{error} at byte {tar.offset:,}") from None


def _zip_entries(file: IO[bytes]) -> Iterator[Entry]:
    try:
        archive = zipfile.ZipFile(file, metadata_encoding="utf-8")  # macOS does not mark it
    except UnicodeDecodeError:
        archive = zipfile.ZipFile(file)
    for member in sorted(archive.infolist(), key=lambda member: member.filename):
        if not member.is_dir() and (name := member_name(member.filename)):
            yield Entry(name, 0, member.file_size, partial(archive.open, member))


def _label_in(entry: Entry) -> str | None:
    text = entry.open().read().decode(errors="replace").strip()
    if entry.name.endswith(".cls"):
        return text if text != "-1" else None
    with suppress(ValueError, AttributeError, RecursionError):
        for label in map(json.loads(text).get, LABEL_KEYS):
            if isinstance(label, str | int) and label != -1:
                return str(label)
    return None


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    damage = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError)
    try:
        yield
    except (*damage, EOFError) as error:
        raise UserError(f"{path} is damaged or cut short: {error}.") from None
    except (RuntimeError, NotImplementedError) as error:  # a password, or a rare compression
        raise UserError(f"{path} cannot be read: {error}. Unpack it first.") from None
