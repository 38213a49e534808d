"""The registry leads from a model's kind to its loader, its evaluator and its exporters.

A function may be given as "module:name", which is imported when it is first needed. This module
imports no torch.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from vit.errors import UserError, require

if TYPE_CHECKING:
    from .stored import Stored

Function = str | Callable[..., Any]

PLUGINS = "vitmae.kinds"  # an entry-point group, whose modules register kinds when imported


@dataclass
class Kind:
    load: Function
    evaluate: Function | None = None
    exporters: dict[str, Function] = field(default_factory=dict)
    reconstruct: Function | None = None


KINDS: dict[str, Kind] = {}
FORMATS: list[tuple[Callable[["Stored"], object], Function]] = []


def register_kind(
    name: str,
    load: Function,
    evaluate: Function | None = None,
    exporters: Mapping[str, Function] | None = None,
    reconstruct: Function | None = None,
) -> None:
    """Make a kind of model known to `load`, `save`, `evaluate`, `export` and `reconstruct`.

    Args:
        name: The `kind` in the dictionary that the model's `description()` returns.
        load: It takes the stored model, and returns the module. `stored.build` fills in weights.
        evaluate: It takes the model, the data, an evaluator and the options, and returns metrics.
        exporters: For each value of `--to`, a function of the model and the path to write.
        reconstruct: It takes the model, images, which patches are hidden [B, h, w] and a seed. It
            returns uint8 images, and each one's loss.
    """
    KINDS[name] = Kind(load, evaluate, dict(exporters or {}), reconstruct)


def register_format(recognises: Callable[["Stored"], object], read: Function) -> None:
    """Add a reader that brings another library's files into our layout. Later ones come first."""
    FORMATS.insert(0, (recognises, read))


def resolved(function: Function) -> Callable[..., Any]:
    return resolve_name(function) if isinstance(function, str) else function


def kind_named(kind: str | None, owner: str) -> Kind:
    if kind not in KINDS:
        for plugin in entry_points(group=PLUGINS):
            plugin.load()
    require(
        kind in KINDS,
        f"{owner} is a model of the kind {kind!r}, and the known kinds are {', '.join(KINDS)}. "
        "Add its kind with `vitmae.register_kind`, or read its weights with `load_state_dict`.",
    )
    return KINDS[str(kind)]


def kind_of(stored: "Stored") -> Kind:
    return kind_named(stored.config.get("kind"), stored.name)


def from_foreign(stored: "Stored") -> "Stored":
    read = next((read for recognises, read in FORMATS if recognises(stored)), None)
    require(read, f"{stored.name} has model_type {stored.config.get('model_type')}: not supported.")
    try:
        return resolved(read or "")(stored)
    except (KeyError, TypeError, IndexError) as error:
        raise UserError(f"{stored.name} has settings that vitmae cannot read: {error!r}") from None


def with_registry(job: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a job so that, in another process, it knows the kinds and formats of this one."""
    return partial(_run_with, job, KINDS, FORMATS)


def _run_with(job: Callable[..., Any], kinds: Any, formats: Any, *arguments: Any) -> Any:
    KINDS.update(kinds)
    FORMATS[:] = formats
    return job(*arguments)
