"""What a file's name says about it."""

import re

# HEIC cannot be read. It is listed so that such photos are named, and not passed over in silence.
IMAGES = tuple(
    ".jpg .jpeg .jpe .jfif .mpo .png .webp .tif .tiff .bmp .gif .ppm .pgm .pbm .avif .jp2 .npy "  # noqa: SIM905
    ".heic .heif".split()
)
ARCHIVES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".zip", ".parquet")
TABLES = (".csv", ".tsv", ".csv.gz", ".tsv.gz")
CLUTTER = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")  # and every hidden name
SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}
SHARD = re.compile(
    r"(^|[-_./]|part|batch|shard|chunk|images|data|train|val|test)\d+\.[a-z.]+2?$|\.parquet$"
)
PACK = "pack.json"  # marks a folder as a pack


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in CLUTTER


def member_name(stored: str) -> str | None:
    """A relative path for an archive's member, or None for clutter. It is never written to."""
    parts = [part for part in re.split(r"[/\\]", stored) if part not in ("", ".", "..")]
    return None if any(map(is_clutter, parts)) else "/".join(parts)


def is_shard(archive: str) -> bool:
    """Whether it is a part of a dataset, like train-0012.tar, and not a class like n0144.tar."""
    return bool(SHARD.search(archive.lower()))


def folder_for(archive: str) -> str:
    """What an archive among others stands for: a folder of its name, unless it is a shard."""
    suffix = next(suffix for suffix in ARCHIVES if archive.lower().endswith(suffix))
    return archive[: archive.rfind("/") + 1] if is_shard(archive) else f"{archive[: -len(suffix)]}/"
