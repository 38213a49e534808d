"""A stored index is `pack.json` and the arrays in `index.npz`. A pack has its shards beside."""

import json
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from vit.errors import UserError, require, require_known_version
from vit.files import atomic_write
from vit.vision.sources.index import ImageFiles
from vit.vision.sources.names import PACK

FORMAT_VERSION = 2
ARRAYS = "index.npz"
OPTIONAL_ARRAYS = ("labels", "groups", "origins")


def write_record(folder: Path, record: dict[str, Any]) -> None:
    with atomic_write(folder / PACK) as draft:
        draft.write_text(json.dumps({"format_version": FORMAT_VERSION} | record, indent=2) + "\n")


def read_record(folder: Path) -> dict[str, Any]:
    try:
        record = json.loads((folder / PACK).read_bytes())
        require_known_version(folder, record["format_version"], FORMAT_VERSION)
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{folder / PACK} is damaged: {error}") from None
    return record


def write_index(folder: Path, files: ImageFiles, record: dict[str, Any]) -> None:
    """The record comes last, and its list of `shards` shows that all is there."""
    arrays: dict[str, Any] = {
        "names": np.frombuffer(files.spelled, np.uint8),
        "places": files.places,
    }
    arrays |= {
        name: getattr(files, name) for name in OPTIONAL_ARRAYS if getattr(files, name) is not None
    }
    with atomic_write(folder / ARRAYS) as draft:
        np.savez(draft, **arrays)
    shards = {name: (folder / name).stat().st_size for name in files.archives}
    facts = {"count": len(files), "classes": files.classes, "notes": files.notes}
    facts["label_titles"] = files.label_titles
    write_record(folder, record | facts | {"shards": shards})


def read_index(folder: Path, root: Path) -> ImageFiles:
    record = read_record(folder)
    require("shards" in record, f"{folder} is unfinished. Run its `vitmae pack` command again.")
    archives = [os.fspath(folder / name) for name in record["shards"]]
    for archive, size in zip(map(Path, archives), record["shards"].values(), strict=True):
        is_whole = archive.is_file() and archive.stat().st_size == size
        require(is_whole, f"{archive} is missing or cut short: it should have {size:,} bytes.")
    try:
        with np.load(folder / ARRAYS) as arrays:
            names, places = arrays["names"].tobytes(), arrays["places"]
            optional: dict[str, Any] = {name: arrays.get(name) for name in OPTIONAL_ARRAYS}
    except (zipfile.BadZipFile, ValueError, KeyError, EOFError) as error:
        raise UserError(f"{folder / ARRAYS} is damaged: {error}") from None
    optional |= {name: record.get(name, []) for name in ("notes", "label_titles")}
    return ImageFiles(root, names, record["classes"], archives=archives, places=places, **optional)
