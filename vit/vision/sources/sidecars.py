"""Labels can lie in files beside the images. One rule holds for them in every container.

A `metadata.csv` or `.jsonl` and a `.cls` file state a label. A `.json` file often holds other
facts, so it counts only in a shard, or where there are no class folders.
"""

import json
import posixpath
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from vit.errors import require
from vit.tables import ImageColumns

from .names import METADATA, SPLITS
from .tables import metadata_labels

LABEL_KEYS = ("label", "cls", "class")
MAX_LABEL_BYTES = 2**20
MAX_METADATA_BYTES = 2**28


class Sidecars:
    """This collects a container's label files, in any order."""

    def __init__(
        self, owner: Path, is_shard: bool = False, columns: ImageColumns | None = None
    ) -> None:
        self.owner, self.is_shard, self.columns = owner, is_shard, columns or ImageColumns()
        # In WebDataset, the names of one sample's files agree up to the first dot.
        self._suffix = re.compile(r"\.[^/]*$" if is_shard else r"\.[^/.]*$")
        self._by_kind: dict[str, dict[str, str]] = {".cls": {}, ".json": {}, "metadata": {}}

    def key(self, name: str) -> str:
        return self._suffix.sub("", name)

    def add(self, name: str, size: int, read: Callable[[], bytes]) -> str | None:
        """Note a file if it holds labels, and return the label of a file that has just one."""
        folder, base = posixpath.split(name)
        if base.lower() in METADATA:
            require(size <= MAX_METADATA_BYTES, f"{name} in {self.owner} is too large to read.")
            with TemporaryDirectory() as scratch:
                (copy := Path(scratch) / base).write_bytes(read())
                stated = metadata_labels(copy, self.owner / name, self.columns)
            for image, label in stated.items():
                self._note("metadata", posixpath.join(folder, image), label)
        elif (
            kind := posixpath.splitext(base.lower())[1]
        ) in self._by_kind and size <= MAX_LABEL_BYTES:
            if found := _label_in(kind, read().decode("utf-8-sig", "replace").strip()):
                self._note(kind, self.key(name), found)
            return found
        return None

    def labels(self, images: Sequence[str]) -> list[str | None]:
        if not any(self._by_kind.values()):
            return [None] * len(images)
        kinds = [".cls", ".json"] if self.json_counts(images) else [".cls"]
        labels = []
        for name in images:
            key = self.key(name)
            found = {self._by_kind[kind].get(key) for kind in kinds}
            stated = sorted(filter(None, found | {self._by_kind["metadata"].get(name)}))
            require(
                len(stated) < 2, f"{self.owner} gives {name} the labels {' and '.join(stated)}."
            )
            labels.append(stated[0] if stated else None)
        return labels

    def json_counts(self, images: Sequence[str]) -> bool:
        folders = {name.rpartition("/")[0] for name in images}
        return (
            self.is_shard
            or len({f for f in folders if f.rpartition("/")[2].lower() not in SPLITS}) < 2
        )

    def _note(self, kind: str, key: str, label: str) -> None:
        earlier = self._by_kind[kind].setdefault(key, label)
        require(earlier == label, f"{self.owner} gives {key} the labels {earlier} and {label}.")


def labels_in_folder(
    root: Path, images: list[str], names: list[str], columns: ImageColumns
) -> list[str | None]:
    sidecars = Sidecars(root, columns=columns)
    reads_json = sidecars.json_counts(images)
    for name in names:
        if (reads_json or not name.lower().endswith(".json")) and (path := root / name).is_file():
            sidecars.add(name, path.stat().st_size, path.read_bytes)
    return sidecars.labels(images)


def _label_in(kind: str, text: str) -> str | None:
    if kind == ".cls":
        return text if text != "-1" else None
    with suppress(ValueError, AttributeError, RecursionError):
        for label in map(json.loads(text).get, LABEL_KEYS):
            if isinstance(label, str | int | float) and label != -1:
                return str(label)
    return None
