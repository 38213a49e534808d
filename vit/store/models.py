"""This module writes a model folder, and finds the weights behind any name for a model."""

import json
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file

from vit.console import log
from vit.data.dataset import Tensors
from vit.errors import UserError, require, require_known_version
from vit.files import atomic_write
from vit.inputs import ModelSource, is_path, value_of
from vit.torch_private import unwrapped

from .checkpoint import (
    AVERAGE_PREFIX,
    RECORD_KEY,
    Checkpoint,
    newest_intact,
    read_checkpoint,
    write_tensors,
)
from .hub import download
from .keys import renamed, under
from .names import (
    CONFIG,
    PICKLED_WEIGHTS,
    PREPROCESSOR,
    TOKENIZER,
    VOCABULARY,
    WEIGHTS,
    weight_files,
)
from .pickles import read_pickle
from .registry import from_foreign, kind_of, resolved
from .stored import CUSTOM_KIND, FORMAT_VERSION, WRAPPERS, Stored


def save_model(
    folder: Path, description: dict[str, Any], tensors: Tensors, files: dict[str, bytes]
) -> None:
    config = {"format_version": FORMAT_VERSION} | description
    if others := sorted(files.keys() - {TOKENIZER, VOCABULARY}):
        config["files"] = others
    with atomic_write(folder) as draft:
        draft.mkdir()
        (draft / CONFIG).write_text(json.dumps(config, indent=2) + "\n")
        for name, content in files.items():
            (draft / name).write_bytes(content)
        write_tensors(draft / WEIGHTS, tensors, {"format": "pt"})


def is_our_model(folder: Path) -> bool:
    with suppress(OSError, ValueError):
        return {"format_version", "kind"} <= set(json.loads((folder / CONFIG).read_bytes()))
    return False


def read_model(model: ModelSource, stated: dict[str, Any] | None = None) -> Stored:
    """Read a run folder, model folder, checkpoint, Hub name or loaded model, into our layout."""
    if not is_path(model := value_of(model)):
        return Stored.of(model)
    stored = read_unconverted(model)
    if not stored.is_ours:
        return from_foreign(replace(stored, stated=stated or {}))
    require_known_version(stored.name, stored.config["format_version"], FORMAT_VERSION)
    if stored.config.get("kind") != CUSTOM_KIND:
        kind_of(stored)
    return stored


def read_unconverted(model: str | Path) -> Stored:
    name, path = os.fspath(model), Path(model).expanduser()
    if not path.exists():
        path = download(name)
    try:
        stored = _read_file(name, path) if path.is_file() else _read_folder(name, path)
    except (SafetensorError, ValueError) as error:
        raise UserError(f"{name} cannot be read as a model: {error}") from None
    stored.tensors = renamed(stored.tensors, WRAPPERS)
    return stored


def load_model(model: ModelSource) -> Any:
    """Build the model that is named. One that is loaded already comes back as it is."""
    if not is_path(model := value_of(model)):
        require(
            hasattr(model := unwrapped(model), "state_dict"),
            f"A model is a path or a module, and not a {type(model).__name__}.",
        )
        return model
    stored = read_model(model)
    return resolved(kind_of(stored).load)(stored)


def _read_folder(name: str, folder: Path) -> Stored:
    if (folder / "model" / CONFIG).is_file():
        folder = folder / "model"
    elif newest := newest_intact(folder / "checkpoints"):
        log(f"{name} is an unfinished run; using {newest[0].name}.")
        return _from_checkpoint(name, newest[1])
    weights = weight_files(folder)
    require(
        (folder / CONFIG).is_file() and weights,
        f"{name} holds no model: it has neither {CONFIG} with {WEIGHTS}, nor checkpoints.",
    )
    config = json.loads((folder / CONFIG).read_bytes())
    tensors: Tensors = {}
    if (folder / PREPROCESSOR).is_file():
        config["preprocessor"] = json.loads((folder / PREPROCESSOR).read_bytes())
    for path in weights:
        require(path.is_file(), f"{name} lacks {path.name}, a part of its weights.")
        is_pickle = path.suffix != ".safetensors"
        tensors |= read_pickle(name, path).tensors if is_pickle else load_file(path)
    paths = (folder / file for file in (TOKENIZER, VOCABULARY, *config.pop("files", ())))
    files = {
        path.name: path.read_bytes() for path in paths if path.parent == folder and path.is_file()
    }
    return Stored(name, config, tensors, files)


def _read_file(name: str, path: Path) -> Stored:
    if path.name in (WEIGHTS, PICKLED_WEIGHTS, CONFIG) and (path.parent / CONFIG).is_file():
        return _read_folder(name, path.parent)
    with path.open("rb") as file:
        if file.read(9)[8:] != b"{":  # safetensors starts with a length, and then JSON
            return read_pickle(name, path)
    with safe_open(path, "pt") as file:
        is_checkpoint = RECORD_KEY in (file.metadata() or {})
    if is_checkpoint:
        return _from_checkpoint(name, read_checkpoint(path))
    return Stored(name, {}, load_file(path))


def _from_checkpoint(name: str, checkpoint: Checkpoint) -> Stored:
    require(checkpoint.record["model_ready"], f"{name} has no model until its run has ended.")
    config = {"format_version": FORMAT_VERSION} | checkpoint.record["model"]
    averaged = under(f"{AVERAGE_PREFIX}model.", checkpoint.tensors)
    return Stored(name, config, under("model.", checkpoint.tensors) | averaged, checkpoint.files())
