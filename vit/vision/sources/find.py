"""This module leads from what the user calls a dataset to its images."""

import glob
import os
import re
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

import numpy as np

from vit.console import log
from vit.errors import require
from vit.files import cache_entry
from vit.inputs import ImageSource, is_path, value_of
from vit.tables import ImageColumns

from . import imagenet
from .containers import downloads
from .containers.collection import open_archives
from .containers.pack import as_stream, write_pack
from .containers.stored_index import read_index
from .containers.stream import Stream
from .folders import Listing, walk
from .index import ImageFiles
from .masks import without_masks
from .names import ARCHIVES, IMAGES, METADATA, PACK, TABLES, is_clutter, is_shard, passed_over
from .sidecars import labels_in_folder
from .tables import Doubt, read_table

MAX_ILLUSTRATIONS = 10
WILDCARD = r"[*?{]"


def find_images(
    source: ImageSource, without: ImageSource = None, with_labels: bool = True
) -> ImageFiles:
    """Find them, and say what was understood. A listing leaves out what lies in `without`."""
    files = find_quietly(source, without, with_labels)
    name = source if isinstance(source, str | os.PathLike) else f"the {type(source).__name__}"
    log(" ".join([f"Found {len(files):,} image{'s' * (len(files) != 1)} in {name}.", *files.notes]))
    return files


def find_quietly(
    source: ImageSource,
    without: ImageSource = None,
    with_labels: bool = True,
    keep_masks: bool = False,
) -> ImageFiles:
    if not is_path(source := value_of(source)):
        from .objects import from_objects

        return from_objects(source, find_quietly, with_labels)
    require(os.fspath(source), "The name of the data is empty.")
    (path, inner), columns = _split_path(Path(source).expanduser()), _columns(source)
    if path.name.lower().endswith(TABLES) and inner:
        return read_table(path, inner, columns)
    require(
        not any(part.lower().endswith(TABLES) for part in inner.split("/")),
        f"To read the table {inner}, unpack {path} first.",
    )
    found = _open(path, Path(without).expanduser() if is_path(without) else None, columns)
    files = _packed(found) if isinstance(found, Stream) else found
    if inner:
        inside = [n for n, name in enumerate(files.names()) if name.startswith(f"{inner}/")]
        require(inside, f"{path} has no images in {inner}. One of its own is {files.name(0)}.")
        files = files.take(inside, inner)
    elif files.archives:
        files = _without_wrapping_folders(files)
    if not (keep_masks or path.name.lower().endswith(TABLES)):
        files = without_masks(files)
    return imagenet.with_solution(files) if imagenet.is_flat_validation(files) else files


def find_stream(source: ImageSource) -> Stream:
    """Open a source for packing, which need not first copy a slow format into the cache."""
    if is_path(source):
        path, inner = _split_path(Path(source).expanduser())
        if not inner and isinstance(found := _open(path, None, _columns(source)), Stream):
            return found
    return as_stream(find_images(source))


def _columns(source: object) -> ImageColumns:
    given = vars(getattr(source, "columns", ImageColumns()))
    return ImageColumns(**{name: given[name] for name in vars(ImageColumns())})


def _split_path(path: Path) -> tuple[Path, str]:
    """A path may lead on into an archive or a pack, as in flowers.zip/train."""
    for outer in () if path.exists() else path.parents:
        if outer.is_file() or (outer / PACK).is_file():
            return outer, path.relative_to(outer).as_posix()
    return path, ""


def _open(path: Path, without: Path | None, columns: ImageColumns) -> ImageFiles | Stream:
    name = path.name.lower()
    if str(path).startswith(downloads.PREFIX):
        return downloads.downloadable(str(path))
    if not path.exists():
        return _listed(*_matches(path), without, columns)
    if (path / PACK).is_file():
        return read_index(path, path)
    if path.is_dir():
        return _listed(path, walk(path, without), without, columns)
    if name == imagenet.SOLUTION.lower():
        files = find_quietly(imagenet.images_beside(path))
        return files if files.classes else imagenet.with_solution(files, path)
    if name.endswith(TABLES):
        return read_table(path, None, columns)
    return (
        open_archives(path, None, columns)
        if name.endswith(ARCHIVES)
        else ImageFiles.of(path.parent, [path.name])
    )


def _listed(
    root: Path, listing: Listing, without: Path | None, columns: ImageColumns
) -> ImageFiles | Stream:
    """Archives count where there are no images: beside them, they are what was unpacked."""
    images, archives, notes = listing.images, listing.archives, passed_over(listing.others)
    require(images or archives, " ".join([f"There are no images in {root}.", *notes]))
    if archives and (not images or _are_illustrations(root, images, archives)):
        if images:
            log(f"Reading the shards in {root}, and not its loose images, such as {min(images)}.")
        archives = _apart_from(root, archives, without) if without else archives
        return open_archives(root, archives, columns)
    if archives:
        notes.append(f"Its archives, such as {min(archives)}, are not read.")
    if columns.group is not None and (tables := set(METADATA) & set(listing.sidecars)):
        return read_table(root / min(tables), None, columns)
    try:
        labels = (
            labels_in_folder(root, images, listing.sidecars, columns) if listing.sidecars else []
        )
    except Doubt as doubt:
        return replace(ImageFiles.of(root, images), notes=notes, label_doubt=str(doubt))
    if columns != ImageColumns() and not any(labels) and columns.label != "folder":
        notes.append("It is no table, so the --table flags do not apply to it.")
    if any(labels):
        notes.append(f"The labels come from files such as {min(listing.sidecars)}.")
    return replace(ImageFiles.of(root, images, labels), notes=notes)


def _are_illustrations(root: Path, images: list[str], archives: list[str]) -> bool:
    """Tell whether they are only pictures such as a README's, beside a dataset's shards."""
    if len(images) > MAX_ILLUSTRATIONS or not all(map(is_shard, archives)):
        return False
    loose, packed = (sum((root / n).stat().st_size for n in names) for names in (images, archives))
    return loose < packed and not any(name.lower().endswith(".zip") for name in archives)


def _apart_from(root: Path, archives: list[str], other: Path) -> list[str]:
    """Leave out the other split's archives, which then need no second pack."""
    theirs = {other.resolve()}
    if re.search(WILDCARD, str(other)) and not other.exists():
        folder, listing = _matches(other)
        theirs = {(folder / name).resolve() for name in listing.archives}
    paths = {name: (root / name).resolve() for name in archives}
    kept = [name for name, path in paths.items() if theirs.isdisjoint([path, *path.parents])]
    if 0 < len(kept) < len(archives):
        log(f"{len(archives) - len(kept)} archives in {root} belong to the other split.")
    return kept or archives


def _matches(pattern: Path) -> tuple[Path, Listing]:
    """List the files of a pattern with `*`, or with WebDataset's `{000..127}`, and their folder."""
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
    listing = Listing()
    for name in names:
        listing.add(name)
    return root, listing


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
