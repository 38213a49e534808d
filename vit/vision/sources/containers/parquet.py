"""This module reads Parquet files with the images inside, as Hugging Face datasets have them."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vit.errors import UserError, require, some
from vit.tables import ImageColumns, column_number
from vit.vision.sources.cells import LABEL_TITLES
from vit.vision.sources.imagenet import wordnet_ids_for

from .stream import Sample

ROWS_AT_ONCE = 64


def read_parquet(path: Path, chosen: ImageColumns) -> Iterator[Sample]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            yield from _samples(file, path, chosen)
    except pyarrow.ArrowException as error:
        raise UserError(f"{path} cannot be read as Parquet: {error}") from None


def _samples(file: Any, path: Path, chosen: ImageColumns) -> Iterator[Sample]:
    schema = file.schema_arrow
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = described.get("info", {}).get("features", {})
    pictures = [column.name for column in schema if _holds_bytes(column.type)]
    require(pictures, f"{path} has no column of images, among {', '.join(schema.names)}.")
    picture = _choose(
        path, schema.names, chosen.path, [n for n in pictures if n == "image"] or pictures, "path"
    )
    features = {name: _element(kind) for name, kind in features.items()}
    named = [name for name, kind in features.items() if isinstance(kind, dict) and "names" in kind]
    usual = [name for name in schema.names if name.lower() in LABEL_TITLES]
    titled = (
        [name for name in usual if name == "label"] or [n for n in usual if n in named] or usual
    )
    label = _choose(path, schema.names, chosen.label, titled or named, "label")
    classes = wordnet_ids_for(features[label]["names"]) if label in named else None

    batches = file.iter_batches(ROWS_AT_ONCE, columns=list(filter(None, (picture, label))))
    for number, row in enumerate(row for batch in batches for row in batch.to_pylist()):
        image = row[picture] if isinstance(row[picture], dict) else {"bytes": row[picture]}
        name = Path(image.get("path") or f"{path.stem}-{number:07}").name.replace("\0", "")
        value = row.get(label)
        if isinstance(value, list):
            value = "|".join(str(classes[v] if classes else v) for v in value) or "|"
        elif (
            not isinstance(value, str | int | float) or value == -1 or value != value
        ):  # as in a test set
            value = None
        elif classes and isinstance(value, int):
            require(0 <= value < len(classes), f"{path} has no name for the label {value}.")
            value = classes[value]
        yield Sample(name, image["bytes"] or b"", None if value is None else str(value))


def _choose(
    path: Path, titles: list[str], choice: str | int | None, candidates: list[str], role: str
) -> Any:
    if choice is not None:
        return titles[column_number(choice, titles, len(titles), f"--table.{role}")]
    require(
        len(candidates) < 2,
        f"{path} has the columns {some(candidates)}. Choose one with --table.{role}.",
    )
    return candidates[0] if candidates else None


def _element(feature: Any) -> Any:
    return feature.get("feature", feature) if isinstance(feature, dict) else feature


def _holds_bytes(kind: Any) -> bool:
    from pyarrow import types

    if types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return types.is_binary(kind) or types.is_large_binary(kind)
