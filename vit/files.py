"""This module writes files so that a crash cannot leave them half done, and caches them."""

import errno
import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import UserError, require


@contextmanager
def atomic_write(target: Path) -> Iterator[Path]:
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
            flush(path)
        for companion in set(staging.iterdir()) - {draft}:  # such as a large ONNX graph's weights
            is_free = not target.with_name(companion.name).exists()
            require(is_free, f"{target.with_name(companion.name)} exists already.")
            companion.replace(target.with_name(companion.name))
        if draft.is_dir() and target.is_dir():  # it may be someone's working directory
            for part in draft.iterdir():
                part.replace(target / part.name)
        else:
            draft.replace(target)
        flush(target.parent)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise OSError(error.errno, f"Could not write {target}: {error.strerror}") from None
        raise
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def cache_folder() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "vitmae"
    folder = Path(os.environ.get("VITMAE_CACHE") or usual).expanduser().absolute()
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)  # it holds the user's data
    except OSError as error:
        raise UserError(f"{error}. Set VITMAE_CACHE to a folder for the cache.") from None
    return folder


def cache_entry(kind: str, key: object) -> Path:
    return cache_folder() / f"{kind}-{hashlib.sha256(ascii(key).encode()).hexdigest()[:24]}"


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def cached(kind: str, key: object, make: Callable[[Path], object]) -> Path:
    """Return the path that `make` writes for `key`. Of several processes, one does the work."""
    path = cache_entry(kind, key)
    if not path.exists():
        with locked(path.with_name(f".{path.name}.lock")):
            if not path.exists():
                with atomic_write(path) as draft:
                    make(draft)
    return path


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait for as long as another process holds it. The kernel lets go when that one dies."""
    with path.open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
        except OSError as error:
            raise UserError(
                f"{path} cannot be locked ({error.strerror}). Use a file system that has locks; "
                "VITMAE_CACHE moves the cache."
            ) from None
        yield


def flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
