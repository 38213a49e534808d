"""This module writes packs: WebDataset-style tar shards, with an index."""

import errno
import hashlib
import io
import json
import shutil
import tarfile
from collections.abc import Iterator
from functools import partial
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

from vit.console import log
from vit.errors import require
from vit.files import atomic_write, locked
from vit.parallel import map_in_threads
from vit.progress import progress_bar
from vit.vision.codecs.downsize import downsized
from vit.vision.sources.contents import Origin
from vit.vision.sources.index import ImageFiles, Member, open_location
from vit.vision.sources.names import IMAGES, PACK

from .stored_index import read_record, write_index, write_record
from .stream import Sample, Stream, index_of

IMAGES_PER_SHARD = 2000
JOURNAL = ".journal"  # what each finished shard holds, until the index is written


def write_pack(
    stream: Stream, folder: Path, short_side: int | None = None, workers: int | None = None
) -> None:
    """Start, or go on from the last whole shard."""
    source = hashlib.sha256(ascii(stream.key).encode()).hexdigest()[:24]
    record = {"source": source, "short_side": short_side}
    require(not folder.is_file(), f"--out must be a folder, and {folder} is a file.")
    visible = [path for path in folder.glob("*") if path.name[0] != "." or path.name == JOURNAL]
    require(
        not visible or (folder / PACK).exists(), f"{folder} is not empty. Choose another --out."
    )
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder / ".lock"):
        if (folder / PACK).exists():
            found = read_record(folder)
            is_same = record.items() <= found.items()
            require(
                is_same,
                f"{folder} holds a pack of other images, or of files that have changed since, or "
                f"with another --short_side ({found.get('short_side')}). Choose another --out.",
            )
            if "shards" in found:
                return
        else:
            write_record(folder, record)
        _write_shards(stream, folder, short_side, workers)
        write_index(folder, _index(folder, stream), record)
        shutil.rmtree(folder / JOURNAL)


def _write_shards(
    stream: Stream, folder: Path, short_side: int | None, workers: int | None
) -> None:
    done = next(n for n in count() if not _journal(folder, n).exists())
    if skipped := done * IMAGES_PER_SHARD:
        log(f"Resuming after {done:,} shards.")
    unpacked = islice(stream.samples(), skipped, None)
    samples = map_in_threads(partial(_with_bytes, short_side), unpacked, workers, _size)
    with progress_bar("Packing", stream.count and max(stream.count - skipped, 0)) as advance:
        for shard, first in enumerate(samples, done):
            rows: list[tuple[Any, ...]] = []
            with (
                atomic_write(folder / _shard_name(shard)) as draft,
                tarfile.open(draft, "w") as tar,
            ):
                for sample, content in chain([first], islice(samples, IMAGES_PER_SHARD - 1)):
                    key = f"{shard * IMAGES_PER_SHARD + len(rows):09}"
                    offset = _add(tar, key + _suffix(sample.name, content), content)
                    _add(tar, f"{key}.json", json.dumps(_described(sample)).encode())
                    rows.append((sample.name, sample.label, offset, len(content), *sample.origin))
                    advance()
            with atomic_write(_journal(folder, shard)) as draft:
                draft.write_text(json.dumps(rows))


def _with_bytes(short_side: int | None, sample: Sample) -> tuple[Sample, bytes]:
    """A bad file stays in, so that the pack is the same dataset, and scores count it as missing."""
    try:
        with open_location(sample.content) as file:
            content = file.read()
    except OSError as error:
        # A file that was there at the start is only away, and must not be lost to the pack.
        require(
            error.errno in (None, errno.EACCES, errno.EISDIR),
            f"{sample.name} cannot be read now: {error}. Run the same command again to go on.",
        )
        log(f"WARNING: {sample.name} is packed as an empty file: {error}")
        content = b""
    if not short_side:
        return sample, content
    return sample._replace(origin=sample.origin or Origin.of(content)), downsized(
        content, short_side
    )


def _size(sample: Sample) -> int:
    content = sample.content
    if isinstance(content, bytes):
        return len(content)
    return content.size if isinstance(content, Member) else 0


def _add(tar: tarfile.TarFile, name: str, content: bytes) -> int:
    """Add a member, and return where its content starts."""
    header = tarfile.TarInfo(name)
    header.size, offset = len(content), tar.offset + tarfile.BLOCKSIZE
    tar.addfile(header, io.BytesIO(content))
    return offset


def _described(sample: Sample) -> dict[str, str]:
    """Describe a sample for other readers. Ours goes by the index."""
    label = sample.label or (sample.name.count("/") == 1 and sample.name.partition("/")[0])
    return {"name": sample.name} | ({"label": label} if label else {})


def _suffix(name: str, content: bytes) -> str:
    """Choose the suffix, by which WebDataset's readers go."""
    own = name[name.rfind(".") :].lower()
    return ".jpg" if content.startswith(b"\xff\xd8") else own if own in IMAGES else ".png"


def _index(folder: Path, stream: Stream) -> ImageFiles:
    names, labels, places, shards = [], [], list[int](), list[str]()
    origins = []
    while (journal := _journal(folder, len(shards))).exists():
        for name, label, offset, size, *origin in json.loads(journal.read_bytes()):
            names.append(name)
            labels.append(label)
            origins += [origin] if origin else []
            places += len(shards), offset, size
        shards.append(_shard_name(len(shards)))
    origins = origins if len(origins) == len(names) else []
    groups = [] if stream.groups is None else stream.groups
    return index_of(stream, names, labels, shards, places, origins=origins, groups=groups)


def _shard_name(shard: int) -> str:
    return f"shard-{shard:06}.tar"


def _journal(folder: Path, shard: int) -> Path:
    return folder / JOURNAL / f"{shard}.json"


def as_stream(files: ImageFiles) -> Stream:
    require(not files.label_doubt, files.label_doubt or "")
    # The fingerprint alone would miss a file that was mended since an earlier pack.
    sizes, stamp = (None, "") if files.is_in_memory else files.status

    def samples() -> Iterator[Sample]:
        for n in range(len(files)):
            if is_missing := sizes is not None and sizes[n] < 0:
                log(f"WARNING: {files.name(n)} is missing, and is packed as an empty file.")
            origin = () if files.origins is None else tuple(files.origins[n].tolist())
            content = b"" if is_missing else files.location(n)
            yield Sample(files.name(n), content, files.stated_label(n), origin)

    return Stream(
        files.root,
        (files.fingerprint(), stamp),
        samples,
        len(files),
        files.groups,
        files.label_titles,
    )
