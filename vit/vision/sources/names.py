"""This module says what a file's name tells about it."""

import re
from collections import Counter
from collections.abc import Collection

from vit.errors import some

IMAGES = tuple(
    ".jpg .jpeg .jpe .jfif .mpo .png .webp .tif .tiff .bmp .gif .ppm .pgm .pbm .avif .jp2 .npy "  # noqa: SIM905
    ".pnm .heic .heif .dcm .dicom".split()
)
ARCHIVES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".zip", ".parquet")
TABLES = tuple(
    f".{kind}{gz}" for kind in ("csv", "tsv", "txt", "jsonl", "ndjson") for gz in ("", ".gz")
)
SIDECARS = (".cls", ".json")
METADATA = ("metadata.csv", "metadata.jsonl")
CLUTTER = (
    "__MACOSX",
    "__pycache__",
    "@eaDir",
    "$RECYCLE.BIN",
    "lost+found",
)  # and every hidden name
SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}
SPLITS |= {"dev", "eval", "evaluation", "holdout", "heldout"}
SHARD = re.compile(
    r"(^|[-_./]|part|batch|shard|chunk|images|data|train|val|test)\d+\.[a-z.]+2?$|\.parquet$"
)
PACK = "pack.json"  # marks a folder as a pack


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in CLUTTER


def member_name(stored: str) -> str | None:
    """Return a relative path for an archive's member, or None for clutter.

    It is never written to.
    """
    parts = [part for part in re.split(r"[/\\]", stored) if part not in ("", ".", "..")]
    return None if any(map(is_clutter, parts)) else "/".join(parts)


def is_shard(archive: str) -> bool:
    """Tell a part of a dataset, like train-0012.tar, from a class like n0144.tar."""
    return bool(SHARD.search(archive.lower()))


def folder_for(archive: str) -> str:
    """An archive among others stands for a folder of its name, unless it is a shard."""
    suffix = next(suffix for suffix in ARCHIVES if archive.lower().endswith(suffix))
    return archive[: archive.rfind("/") + 1] if is_shard(archive) else f"{archive[: -len(suffix)]}/"


def passed_over(suffixes: Counter[str]) -> list[str]:
    """Return a note on the files that are no images, if there are any."""
    counts = [f"{count:,} {suffix}" for suffix, count in suffixes.most_common()]
    hint = (
        " If a table among them has the labels, name it as the data."
        if suffixes.keys() & set(TABLES)
        else ""
    )
    return [f"Passed over as no images: {some(counts)}.{hint}"] if counts else []


def suffix_in(name: str) -> str:
    stem, dot, suffix = name.rpartition("/")[2].rpartition(".")
    return dot + suffix.lower() if stem else "with no suffix"


def are_splits(folders: Collection[str]) -> bool:
    """Tell names such as train_set and test_set from classes, of which one may be `train`."""
    words = [SPLITS & set(re.split(r"[^a-z]+", name.lower())) for name in folders]
    named = [found for found in words if found]
    return len(set().union(*named)) > 1 and 2 * len(named) > len(words)
