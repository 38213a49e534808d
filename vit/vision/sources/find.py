"""This module leads from what the user calls a dataset to its images."""

import glob
import os
import re
from functools import cache
from itertools import takewhile
from pathlib import Path

import numpy as np

from vit.console import log
from vit.errors import require
from vit.files import cache_entry
from vit.inputs import ImageSource, is_path, value_of

from . import imagenet
from .containers import downloads
from .containers.collection import open_archives
from .containers.pack import as_stream, write_pack
from .containers.stored_index import read_index
from .containers.stream import Stream
from .folders import walk
from .index import ImageFiles
from .names import ARCHIVES, IMAGES, PACK, TABLES, is_clutter, is_shard
from .tables import read_table

MAX_ILLUSTRATIONS = 10
WILDCARD = r"[*?{]"


def find_images(
    source: ImageSource, without: ImageSource = None, with_labels: bool = True
) -> ImageFiles:
    """A folder's listing leaves out what lies in `without`."""
    if not is_path(source := value_of(source)):
        from .objects import from_objects

        return from_objects(source, find_images, with_labels)
    without = without if is_path(without) else None
    require(str(source), "The name of the data is empty.")
    path, inner = _split_path(Path(source).expanduser())
    if path.name.lower().endswith(TABLES) and inner:
        return read_table(path, split=inner)
    found = _open(path, Path(without).expanduser() if without else None)
    files = _packed(found) if isinstance(found, Stream) else found
    if inner:
        inside = [n for n, name in enumerate(files.names()) if name.startswith(f"{inner}/")]
        require(inside, f"{path} has no images in {inner}. One of its own is {files.name(0)}.")
        files = files.take(inside, inner)
    elif files.archives:
        files = _without_wrapping_folders(files)
    return imagenet.with_solution(files) if imagenet.is_flat_validation(files) else files


def find_stream(source: ImageSource) -> Stream:
    """Open a source for packing, which need not first copy a slow format into the cache."""
    if not is_path(source):
        return as_stream(find_images(source))
    path, inner = _split_path(Path(source).expanduser())
    found = None if inner else _open(path, None)
    return found if isinstance(found, Stream) else as_stream(find_images(source))


def find_splits(
    data: str, val: str | None, with_labels: bool = True
) -> tuple[ImageFiles, ImageFiles | None]:
    """Training and held-out images, with none in both, unless the two are the same."""
    if val is None:
        return find_images(data, None, with_labels), None
    held_out, files = find_images(val, data, with_labels), find_images(data, val, with_labels)
    if files.is_in_memory or held_out.is_in_memory:
        return files, held_out
    in_val, in_data = _shared(held_out, files)
    if in_val.all() and in_data.all():
        log("WARNING: --val is the training data itself, so its scores are not held-out ones.")
    elif in_data.all():
        log(f"{in_val.sum():,} images of --val are training images, and are left out of it.")
        held_out = held_out.take(np.flatnonzero(~in_val))
    elif in_data.any():
        log(f"{in_data.sum():,} images of --data are held-out images, and are left out of it.")
        files = files.take(np.flatnonzero(~in_data))
    return files, held_out


def _split_path(path: Path) -> tuple[Path, str]:
    """A path may lead on into an archive or a pack, as in flowers.zip/train."""
    for outer in () if path.exists() else path.parents:
        if outer.is_file() or (outer / PACK).is_file():
            return outer, path.relative_to(outer).as_posix()
    return path, ""


def _open(path: Path, without: Path | None) -> ImageFiles | Stream:
    name = path.name.lower()
    if str(path).startswith(downloads.PREFIX):
        return downloads.downloadable(str(path))
    if not path.exists():
        return _listed(*_matches(path), without)
    if (path / PACK).is_file():
        return read_index(path, path)
    if path.is_dir():
        return _listed(path, list(walk(path, without)), without)
    if name == imagenet.SOLUTION.lower():
        files = find_images(imagenet.images_beside(path))
        return files if files.classes else imagenet.with_solution(files, path)
    if name.endswith(TABLES):
        return read_table(path)
    return (
        open_archives(path) if name.endswith(ARCHIVES) else ImageFiles.of(path.parent, [path.name])
    )


def _listed(root: Path, names: list[str], without: Path | None) -> ImageFiles | Stream:
    """Archives count where there are no images: beside them, they are what was unpacked."""
    require(names, f"There are no images in {root}.")
    archives = [name for name in names if name.lower().endswith(ARCHIVES)]
    if not archives:
        return ImageFiles.of(root, names)
    images = list(set(names) - set(archives))
    if images and not _are_illustrations(root, images, archives):
        log(f"Reading the images in {root}, and not its archives, such as {min(archives)}.")
        return ImageFiles.of(root, images)
    if images:
        log(f"Reading the shards in {root}, and not its loose images, such as {min(images)}.")
    return open_archives(root, _apart_from(root, archives, without) if without else archives)


def _are_illustrations(root: Path, images: list[str], archives: list[str]) -> bool:
    """Such as the README's, beside a dataset's shards."""
    if len(images) > MAX_ILLUSTRATIONS or not all(map(is_shard, archives)):
        return False
    loose, packed = (sum((root / n).stat().st_size for n in names) for names in (images, archives))
    return loose < packed and not any(name.lower().endswith(".zip") for name in archives)


def _apart_from(root: Path, archives: list[str], other: Path) -> list[str]:
    """Without the other split's. Once they are packed, their images cannot be told apart."""
    theirs = {other.resolve()}
    if re.search(WILDCARD, str(other)) and not other.exists():
        folder, names = _matches(other)
        theirs = {(folder / name).resolve() for name in names}
    paths = {name: (root / name).resolve() for name in archives}
    kept = [name for name, path in paths.items() if theirs.isdisjoint([path, *path.parents])]
    if 0 < len(kept) < len(archives):
        log(f"{len(archives) - len(kept)} archives in {root} belong to the other split.")
    return kept or archives


def _matches(pattern: Path) -> tuple[Path, list[str]]:
    """The files of a pattern with `*`, or with WebDataset's `{000..127}`, and their folder."""
    fixed = re.split(WILDCARD, str(pattern))[0]
    root = Path(fixed[: fixed.rfind("/") + 1])
    rest = str(pattern.relative_to(root))
    if numbers := re.search(r"\{(\d{1,9})\.\.(\d{1,9})\}", rest):
        names = []
        for n in range(int(numbers[1]), int(numbers[2]) + 1):
            names.append(rest.replace(numbers[0], str(n).zfill(len(numbers[1]))))
            require((root / names[-1]).is_file(), f"There is no file at {root / names[-1]}.")
    else:
        names = glob.glob(rest, root_dir=root, recursive=True)  # noqa: PTH207
    usable = IMAGES + ARCHIVES
    names = [
        n for n in names if n.lower().endswith(usable) and not any(map(is_clutter, n.split("/")))
    ]
    require(
        names,
        f"There is no file or folder at {pattern}."
        if fixed == str(pattern)
        else f"No image or archive matches {pattern}.",
    )
    return root, names


def _packed(stream: Stream) -> ImageFiles:
    folder = cache_entry("pack", stream.key)
    if not (folder / PACK).exists():
        log(f"Packing {stream.root} into {folder}, once. `vitmae pack` can put it elsewhere.")
    write_pack(stream, folder)
    return read_index(folder, stream.root)


def _without_wrapping_folders(files: ImageFiles) -> ImageFiles:
    """An archive of flowers/rose/1.jpg and flowers/tulip/1.jpg has the classes rose and tulip."""
    first, last = files.name(0), files.name(len(files) - 1)
    folders = zip(first.split("/")[:-1], last.split("/")[:-1], strict=False)
    shared = "/".join(part for part, _ in takewhile(lambda two: two[0] == two[1], folders))
    if shared and not any("/" in name[len(shared) + 1 :] for name in (first, last)):
        shared = shared.rpartition("/")[0]  # the innermost may be the only class
    return files.take(np.arange(len(files)), shared) if shared else files


def _shared(one: ImageFiles, other: ImageFiles) -> tuple[np.ndarray, np.ndarray]:
    """For each of the two, which of its images the other has too."""
    if one.archives or other.archives:
        # Names can repeat from shard to shard, but no two images lie in one place.
        numbers: dict[str, int] = {}
        mine, theirs = (_places(files, numbers) for files in (one, other))
    else:
        mine, theirs = (_path_hashes(files) for files in (one, other))
    return np.isin(mine, theirs), np.isin(theirs, mine)


def _places(files: ImageFiles, numbers: dict[str, int]) -> np.ndarray:
    if files.places is None:
        return np.full(len(files), -1)
    archives = [numbers.setdefault(os.path.realpath(name), len(numbers)) for name in files.archives]
    return np.array(archives)[files.places[:, 0]] << 44 | files.places[:, 1]


def _path_hashes(files: ImageFiles) -> np.ndarray:
    real = cache(lambda folder: os.path.realpath(files.root / folder))
    parts = (name.rpartition("/") for name in files.names())
    return np.fromiter(
        (hash((real(folder), name)) for folder, _, name in parts), np.int64, len(files)
    )
