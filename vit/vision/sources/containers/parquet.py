"""Parquet files with the images inside, as Hugging Face datasets have them."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vit.errors import UserError, require
from vit.vision.sources.imagenet import wordnet_ids_for
from vit.vision.sources.tables import LABEL_COLUMNS

from .stream import Sample

ROWS_AT_ONCE = 64


def read_parquet(path: Path) -> Iterator[Sample]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            yield from _samples(file, path)
    except pyarrow.ArrowException as error:
        raise UserError(f"{path} cannot be read as Parquet: {error}") from None


def _samples(file: Any, path: Path) -> Iterator[Sample]:
    schema = file.schema_arrow
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = described.get("info", {}).get("features", {})
    pictures = [column.name for column in schema if _holds_bytes(column.type)]
    require(pictures, f"{path} has no column of images, among {', '.join(schema.names)}.")
    picture = "image" if "image" in pictures else pictures[0]
    named = [name for name, kind in features.items() if isinstance(kind, dict) and "names" in kind]
    usual = [name for name in schema.names if name.lower() in LABEL_COLUMNS]
    label = next(iter([name for name in usual if name in named] + named + usual), None)
    classes = wordnet_ids_for(features[label]["names"]) if label in named else None

    batches = file.iter_batches(ROWS_AT_ONCE, columns=list(filter(None, (picture, label))))
    for number, row in enumerate(row for batch in batches for row in batch.to_pylist()):
        image = row[picture] if isinstance(row[picture], dict) else {"bytes": row[picture]}
        name = Path(image.get("path") or f"{path.stem}-{number:07}").name.replace("\0", "")
        value = row.get(label)
        if not isinstance(value, str | int) or value == -1:  # as in a test set
            value = None
        elif classes and isinstance(value, int):
            require(0 <= value < len(classes), f"{path} has no name for the label {value}.")
            value = classes[value]
        yield Sample(name, image["bytes"] or b"", None if value is None else str(value))


def _holds_bytes(kind: Any) -> bool:
    from pyarrow import types

    if types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return types.is_binary(kind) or types.is_large_binary(kind)
