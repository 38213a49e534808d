"""This module finds the images, archives and label files below a folder."""

import os
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from vit.console import log
from vit.store.run_folder import LOCK

from .names import ARCHIVES, IMAGES, METADATA, PACK, SIDECARS, is_clutter, suffix_in

Identity = tuple[int, int]  # device and inode


@dataclass
class Listing:
    """Names are paths below the root."""

    images: list[str] = field(default_factory=list)
    archives: list[str] = field(default_factory=list)
    sidecars: list[str] = field(default_factory=list)
    others: Counter[str] = field(default_factory=Counter)  # by suffix

    def add(self, name: str) -> None:
        if (lower := name.lower()).endswith(IMAGES):
            self.images.append(name)
        elif lower.endswith(ARCHIVES):
            self.archives.append(name)
        elif lower.endswith(SIDECARS) or lower.rpartition("/")[2] in METADATA:
            self.sidecars.append(name)
        else:
            self.others[suffix_in(name)] += 1


def walk(root: Path, without: Path | None = None) -> Listing:
    """List all that is below `root`, except what lies in `without`."""
    left_out, listing = _identity(without) if without and without.exists() else None, Listing()

    def visit(folder: str, prefix: str, ancestors: set[Identity]) -> None:
        with os.scandir(folder) as found:
            entries = [entry for entry in found if not is_clutter(entry.name)]
        if prefix and any(entry.name in (LOCK, PACK) for entry in entries):
            return  # a run's own pictures are not data, and a pack is a copy
        for entry in entries:
            is_folder = entry.is_dir()
            # A file's inode comes with the listing; only a match is worth a system call.
            suspect = left_out and (is_folder or entry.inode() == left_out[1])
            if suspect and _identity(entry) == left_out:
                log(f"{entry.path} belongs to the other split, and is left out of {folder}.")
            elif not is_folder:
                listing.add(prefix + entry.name)
            elif (identity := _identity(entry)) not in ancestors:  # a link can lead back up
                try:
                    visit(entry.path, f"{prefix}{entry.name}/", ancestors | {identity})
                except PermissionError:
                    log(f"WARNING: {entry.path} may not be read, and is passed over.")

    visit(str(root), "", {_identity(root)})
    return listing


def _identity(path: Path | os.DirEntry[str]) -> Identity:
    status = path.stat()
    return status.st_dev, status.st_ino
