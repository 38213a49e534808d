"""Stored models: writing a model folder, and finding the weights behind any name for a model."""

import argparse
import json
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path, PosixPath
from typing import Any, TypeVar

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import nn
from torch.overrides import TorchFunctionMode

from vit.console import log
from vit.data.dataset import Tensors
from vit.errors import UserError, require, require_known_version
from vit.files import atomic_write

from .checkpoint import (
    AVERAGE_PREFIX,
    RECORD_KEY,
    Checkpoint,
    newest_intact,
    read_checkpoint,
    write_tensors,
)
from .hub import download
from .names import CONFIG, PICKLED_WEIGHTS, PREPROCESSOR, TOKENIZER, VOCABULARY, WEIGHTS

M = TypeVar("M", bound=nn.Module)

FORMAT_VERSION = 2


@dataclass
class Stored:
    """Weights and their description, in our layout or in another library's."""

    name: str
    config: dict[str, Any]
    tensors: Tensors
    files: dict[str, bytes] = field(default_factory=dict)

    @property
    def is_ours(self) -> bool:
        return "format_version" in self.config

    def fingerprint(self) -> str:
        heads = [tensor.flatten()[:16].double() for _, tensor in sorted(self.tensors.items())]
        return f"weights {zlib.crc32(torch.cat(heads).numpy().data):08x}"

    def build(self, construct: Callable[[], M], prefix: str = "") -> M:
        """Fill a new model with the tensors under `prefix`, which must match it one for one."""
        with torch.device("meta"), _NoNormalDraws():  # random initial weights would take seconds
            model = construct()
        given, wanted = under(prefix, self.tensors), model.state_dict()
        for trouble, names in (
            ("lacks", wanted.keys() - given.keys()),
            ("has unexpected", given.keys() - wanted.keys()),
            (
                "has misshapen",
                {n for n in given if n in wanted and given[n].shape != wanted[n].shape},
            ),
        ):
            listed = ", ".join(sorted(names)[:4]) + (" and more" if len(names) > 4 else "")
            require(not names, f"{self.name} {trouble} tensors: {listed}.")
        copies = {name: t.to(wanted[name].dtype, copy=True) for name, t in given.items()}
        model.load_state_dict(copies, assign=True)
        return model.eval()


class _NoNormalDraws(TorchFunctionMode):
    """On the meta device, they import torch's compiler, which takes as long as torch itself."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return kwargs["tensor"] if func is nn.init.normal_ else func(*args, **kwargs or {})


def under(prefix: str, tensors: Tensors) -> Tensors:
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def save_model(
    folder: Path, description: dict[str, Any], tensors: Tensors, files: dict[str, bytes]
) -> None:
    config = {"format_version": FORMAT_VERSION} | description
    with atomic_write(folder) as draft:
        draft.mkdir()
        (draft / CONFIG).write_text(json.dumps(config, indent=2) + "\n")
        for name, content in files.items():
            (draft / name).write_bytes(content)
        weights = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        write_tensors(draft / WEIGHTS, weights, {"format": "pt"})


def read_model(model: str | Path) -> Stored:
    """From a run folder, a model folder, a checkpoint file or a Hub name."""
    name, path = str(model), Path(model).expanduser()
    if not path.exists():
        path = download(name)
    try:
        stored = _read_file(name, path) if path.is_file() else _read_folder(name, path)
    except (SafetensorError, ValueError) as error:
        raise UserError(f"{name} cannot be read as a model: {error}") from None
    stored.tensors = {
        re.sub(r"^(module\.)+|_orig_mod\.", "", key): value for key, value in stored.tensors.items()
    }
    if stored.is_ours:
        require_known_version(path, stored.config["format_version"], FORMAT_VERSION)
    return stored


def _read_folder(name: str, folder: Path) -> Stored:
    if (folder / "model" / CONFIG).is_file():
        folder = folder / "model"
    elif newest := newest_intact(folder / "checkpoints"):
        log(f"{name} is an unfinished run; using {newest[0].name}.")
        return _from_checkpoint(name, newest[1])
    weights = folder / WEIGHTS if (folder / WEIGHTS).is_file() else folder / PICKLED_WEIGHTS
    require(
        (folder / CONFIG).is_file() and weights.is_file(),
        f"{name} holds no model: it has neither {CONFIG} with {WEIGHTS}, nor checkpoints.",
    )
    config = json.loads((folder / CONFIG).read_bytes())
    if (folder / PREPROCESSOR).is_file():
        config["preprocessor"] = json.loads((folder / PREPROCESSOR).read_bytes())
    tensors = load_file(weights) if weights.name == WEIGHTS else _unpickle(name, weights).tensors
    paths = filter(Path.is_file, [folder / TOKENIZER, folder / VOCABULARY])
    files = {path.name: path.read_bytes() for path in paths}
    return Stored(name, config, tensors, files)


def _read_file(name: str, path: Path) -> Stored:
    if path.name in (WEIGHTS, PICKLED_WEIGHTS, CONFIG) and (path.parent / CONFIG).is_file():
        return _read_folder(name, path.parent)
    with path.open("rb") as file:
        if file.read(9)[8:] != b"{":  # safetensors starts with a length, and then JSON
            return _unpickle(name, path)
    with safe_open(path, "pt") as file:
        is_checkpoint = RECORD_KEY in (file.metadata() or {})
    if is_checkpoint:
        return _from_checkpoint(name, read_checkpoint(path))
    return Stored(name, {}, load_file(path))


def _unpickle(name: str, path: Path) -> Stored:
    """Tensors and plain data alone, and the two harmless classes in official MAE checkpoints."""
    try:
        with torch.serialization.safe_globals([argparse.Namespace, PosixPath]):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # what is not a pickle can fail in any way
        refused = re.search(r"GLOBAL (\S+)", str(error))
        raise ValueError(
            f"it holds a {refused[1]}, and only plain data is unpickled."
            if refused
            else "it is damaged, or neither a safetensors nor a PyTorch file."
        ) from None
    entries = content if isinstance(content, dict) else {}
    tensors = entries.get("model", entries.get("state_dict", entries))
    if not (isinstance(tensors, dict) and tensors and all(map(torch.is_tensor, tensors.values()))):
        raise ValueError("it holds no dictionary of tensors.")
    return Stored(
        name,
        {} if tensors is entries else {k: v for k, v in entries.items() if k != "optimizer"},
        tensors,
    )


def _from_checkpoint(name: str, checkpoint: Checkpoint) -> Stored:
    require(checkpoint.record["model_ready"], f"{name} has no model until its run has ended.")
    config = {"format_version": FORMAT_VERSION} | checkpoint.record["model"]
    averaged = under(f"{AVERAGE_PREFIX}model.", checkpoint.tensors)
    return Stored(name, config, under("model.", checkpoint.tensors) | averaged, checkpoint.files())
