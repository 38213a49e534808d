"""Finds the images and archives below a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from vit.console import log
from vit.store.run_folder import LOCK

from .names import ARCHIVES, IMAGES, PACK, is_clutter

Identity = tuple[int, int]  # device and inode


def walk(root: Path, without: Path | None = None) -> Iterator[str]:
    """Their paths below `root`, except any that lie in `without`."""
    left_out = _identity(without) if without and without.exists() else None
    return _walk(str(root), "", {_identity(root)}, left_out)


def _identity(path: Path | os.DirEntry[str]) -> Identity:
    status = path.stat()
    return status.st_dev, status.st_ino


def _walk(
    folder: str, prefix: str, ancestors: set[Identity], left_out: Identity | None
) -> Iterator[str]:
    with os.scandir(folder) as listing:
        entries = [entry for entry in listing if not is_clutter(entry.name)]
    if prefix and any(entry.name in (LOCK, PACK) for entry in entries):
        return  # a run's own pictures are not data, and a pack is a copy
    suffixes = IMAGES + ARCHIVES
    for entry in entries:
        is_folder = entry.is_dir()
        if not is_folder and not entry.name.lower().endswith(suffixes):
            continue
        # A file's inode comes with the listing; only a match is worth a system call.
        suspect = left_out and (is_folder or entry.inode() == left_out[1])
        if suspect and _identity(entry) == left_out:
            log(f"{entry.path} belongs to the other split, and is left out of {folder}.")
        elif not is_folder:
            yield prefix + entry.name
        elif (identity := _identity(entry)) not in ancestors:  # a link can lead back up
            yield from _walk(entry.path, f"{prefix}{entry.name}/", ancestors | {identity}, left_out)
