"""Writes that a crash cannot leave half done."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def written_aside(target: Path) -> Iterator[Path]:
    """Yield a path at which to write a file or a flat folder, then rename it to `target`."""
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    # A folder of its own also catches the temporary files that libraries put beside their output.
    staging = target.with_name(f".{target.name}.partial")
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir()
    try:
        draft = staging / target.name
        yield draft
        for path in (*draft.glob("*"), draft):
            _flush(path)
        for companion in set(staging.iterdir()) - {draft}:  # such as a large ONNX graph's weights
            companion.replace(target.with_name(companion.name))
        draft.replace(target)
        _flush(target.parent)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
