"""From Python, an object can stand where a setting takes a path. This module imports no torch."""

import os
import re
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from .errors import require

# Each is a path, or any object that the docs list for it. On the command line they are paths.
ModelSource: TypeAlias = str | Path | Any
ImageSource: TypeAlias = str | Path | Any


class Named(str):
    """This is an object under a name. Settings files and messages show the name."""

    value: Any

    def __deepcopy__(self, memo: object) -> "Named":
        return self


def is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and not isinstance(source, Named)


def named(value: Any) -> str:
    """Return a path as a string, and any other object under a name that says what it is."""
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    result = Named(f"<{_name_of(value)} given from Python>")
    result.value = value
    return result


def _name_of(value: Any) -> str:
    """A function's plain settings are part of its name, so that a resume sees them change."""
    settings: dict[Any, Any] = {}
    if isinstance(value, partial):
        value, settings = value.func, dict(enumerate(value.args)) | value.keywords
    elif callable(value) and not hasattr(value, "config"):
        settings = {k: v for k, v in getattr(value, "__dict__", {}).items() if k != "training"}
    plain = (
        f" {k}={v}"
        for k, v in settings.items()
        if isinstance(v, int | float | str) and str(k)[0] != "_"
    )
    return getattr(value, "__name__", type(value).__name__) + "".join(plain)


def value_of(source: Any) -> Any:
    return source.value if isinstance(source, Named) else source


def share_in(val: object) -> float | None:
    """Return the share, if `val` is a number and not the name of something that exists."""
    is_number = isinstance(val, str) and re.fullmatch(r"\d*\.?\d+", val) and not Path(val).exists()
    if not (is_number or isinstance(val, float)):
        return None
    require(0 < (share := float(str(val))) < 1, f"As a share, --val is between 0 and 1, not {val}.")
    return share
