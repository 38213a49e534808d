"""One or more archives, taken as one dataset."""

import re
from collections.abc import Iterator
from pathlib import Path

from vit.console import log
from vit.errors import require
from vit.files import cached
from vit.progress import progress_bar
from vit.vision.sources.index import ImageFiles, Member
from vit.vision.sources.names import SPLITS, folder_for, is_shard

from .archives import is_plain_tar, read_archive
from .parquet import read_parquet
from .stored_index import read_index, write_index
from .stream import Sample, Stream

CACHE_VERSION = 1  # raise it when the same archives would give another index


def open_archives(root: Path, names: list[str] | None = None) -> ImageFiles | Stream:
    """The archives `names` below `root`, or `root` itself. Plain tars are read where they lie."""
    _require_one_split(root, names or [])
    folders = {root / name: folder_for(name) for name in sorted(names)} if names else {root: ""}
    stamps = [
        (str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in folders
    ]
    key = CACHE_VERSION, stamps, list(folders.values())

    def samples(in_place: bool = False) -> Iterator[Sample]:
        for path, folder in folders.items():
            is_parquet = path.suffix.lower() == ".parquet"
            for sample in (
                read_parquet(path) if is_parquet else read_archive(path.resolve(), in_place)
            ):
                yield sample._replace(name=folder + sample.name) if folder else sample

    def make_index(folder: Path) -> None:
        log(f"Indexing {root}, once.")
        write_index(folder, _indexed(root, samples(in_place=True)), {})

    if all(map(is_plain_tar, folders)):
        return read_index(cached("index", key, make_index), root)
    return Stream(root, key, samples)


def _indexed(root: Path, samples: Iterator[Sample]) -> ImageFiles:
    names, labels, places, archives = [], [], list[int](), dict[str, int]()
    with progress_bar("Indexing", None) as advance:
        for name, member, label in samples:
            assert isinstance(member, Member)
            names.append(name)
            labels.append(label)
            places += archives.setdefault(member.archive, len(archives)), member.offset, member.size
            advance()
    require(names, f"There are no images in {root}.")
    return ImageFiles.of(root, names, labels, list(archives), places)


def _require_one_split(root: Path, names: list[str]) -> None:
    """A download has all its splits in one folder, and training on them all would spoil a score."""
    words = [SPLITS & set(re.split(r"[^a-z]+", name.lower())) for name in names if is_shard(name)]
    splits = sorted(set().union(*words) - set.intersection(*words)) if words else []
    require(
        not splits,
        f"{root} has shards of several splits: {', '.join(splits)}. Name one by a pattern in "
        f"quotes, such as '{root}/**/*{splits[-1] if splits else ''}*'.",
    )
