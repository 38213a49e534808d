"""This module takes one or more archives as one dataset."""

import re
from collections.abc import Iterator
from pathlib import Path

from vit.console import log
from vit.errors import require
from vit.files import cached
from vit.progress import progress_bar
from vit.tables import ImageColumns
from vit.vision.sources.index import ImageFiles, Member, status_of
from vit.vision.sources.names import SPLITS, folder_for, is_shard

from .archives import is_plain_tar, read_archive
from .parquet import read_parquet
from .stored_index import read_index, write_index
from .stream import Sample, Stream, index_of

CACHE_VERSION = 2  # raise it when the same archives would give another index


def open_archives(
    root: Path, names: list[str] | None = None, columns: ImageColumns | None = None
) -> ImageFiles | Stream:
    """Open the archives `names` below `root`, or `root` itself. Plain tars are read in place."""
    _require_one_split(root, names or [])
    folders = {root / name: folder_for(name) for name in sorted(names)} if names else {root: ""}
    stamps = [(str(path.resolve()), status_of(path)) for path in folders]
    key = CACHE_VERSION, stamps, list(folders.values()), columns and columns.label

    def samples(in_place: bool = False) -> Iterator[Sample]:
        done = 0
        for path, folder in folders.items():
            if path.suffix.lower() == ".parquet":
                reader = read_parquet(path, columns or ImageColumns())
            else:
                reader = read_archive(path.resolve(), in_place, columns, stream.others)
            early: list[str | None] = []
            try:
                while sample := next(reader):
                    early.append(sample.label)
                    yield sample._replace(name=folder + sample.name) if folder else sample
            except StopIteration as end:
                for number, label in enumerate(end.value or ()):
                    if label != early[number]:
                        stream.late_labels[done + number] = label
            done += len(early)

    def make_index(folder: Path) -> None:
        log(f"Indexing {root}, once.")
        write_index(folder, _indexed(stream, samples(in_place=True)), {})

    stream = Stream(root, key, samples)
    if all(map(is_plain_tar, folders)):
        return read_index(cached("index", key, make_index), root)
    return stream


def _indexed(stream: Stream, samples: Iterator[Sample]) -> ImageFiles:
    names, labels, places, archives = [], [], list[int](), dict[str, int]()
    with progress_bar("Indexing", None) as advance:
        for name, member, label, _ in samples:
            assert isinstance(member, Member)
            names.append(name)
            labels.append(label)
            places += archives.setdefault(member.archive, len(archives)), member.offset, member.size
            advance()
    return index_of(stream, names, labels, list(archives), places)


def _require_one_split(root: Path, names: list[str]) -> None:
    """A download has all its splits in one folder, and training on them all would spoil a score."""
    words = [SPLITS & set(re.split(r"[^a-z]+", name.lower())) for name in names if is_shard(name)]
    splits = sorted(set().union(*words) - set.intersection(*words)) if words else []
    require(
        not splits,
        f"{root} has shards of several splits: {', '.join(splits)}. Name one by a pattern in "
        f"quotes, such as '{root}/**/*{splits[-1] if splits else ''}*'.",
    )
