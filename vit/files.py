"""Writes that a crash cannot leave half done, and a cache of them."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import UserError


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


def cached(kind: str, key: object, make: Callable[[Path], object]) -> Path:
    """The file or folder that `make` writes for `key`. Of several processes, one does the work."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "vitmae"
    root = Path(os.environ.get("VITMAE_CACHE") or usual).expanduser()
    path = root / f"{kind}-{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}"
    if not path.exists():
        try:
            root.mkdir(0o700, parents=True, exist_ok=True)  # it holds the user's data
            lock = path.with_name(f".{path.name}.lock").open("a")
        except OSError as error:
            raise UserError(f"{error}. Set VITMAE_CACHE to a folder for the cache.") from None
        with lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                with written_aside(path) as draft:
                    make(draft)
    return path


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
