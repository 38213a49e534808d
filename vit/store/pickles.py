"""This module reads PyTorch's pickled checkpoints, and runs none of the code that they name."""

import argparse
import re
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path, PosixPath
from typing import Any

import torch

from vit.data.dataset import Tensors

from .stored import Stored

MAX_NESTING = 4
TRAINING_STATE = re.compile(r"optim|scaler|schedul|callbacks|loops|rng")


class _Inert:
    """This stands in for an object that a trainer saved beside the weights, such as its config."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def read_pickle(name: str, path: Path) -> Stored:
    """The tensors of nested dictionaries get dotted names, and all else goes into the config."""
    try:
        with torch.serialization.safe_globals(_stand_ins(path)):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # what is not a pickle can fail in any way
        refused = re.search(r"GLOBAL (\S+)", str(error))
        raise ValueError(
            f"it holds a {refused[1]}, and only plain data is unpickled."
            if refused
            else "it is damaged, or neither a safetensors nor a PyTorch file."
        ) from None
    entries = content if isinstance(content, dict) else {}
    tensors = _tensors_in(entries, "", MAX_NESTING)
    if not tensors:
        raise ValueError("it holds no dictionary of tensors. Save the model's state_dict().")
    if isinstance(entries.get("model"), dict) and len({k.partition(".")[0] for k in tensors}) == 1:
        tensors = _tensors_in(entries["model"], "", MAX_NESTING)
    config = {
        k: v
        for k, v in entries.items()
        if not torch.is_tensor(v) and k not in ("model_type", "architecture", "format_version")
    }
    return Stored(name, config, tensors)


def _stand_ins(path: Path) -> list[Any]:
    # Python 3.13 pickles a path under another name than the versions around it.
    known: dict[str, Any] = {
        f"{home}.PosixPath": PosixPath for home in ("pathlib", "pathlib._local")
    }
    known["argparse.Namespace"] = argparse.Namespace
    with suppress(ValueError):  # the format before torch 1.6 cannot be scanned
        for name in torch.serialization.get_unsafe_globals_in_checkpoint(path):
            # It may be a mapping, and torch fills only real dictionaries with items.
            is_mapping = not name.startswith("numpy.")
            methods: Any = {"__new__": lambda *_: OrderedDict()} if is_mapping else {}
            known.setdefault(name, type("Inert", (_Inert,), methods))
    return [(stand_in, name) for name, stand_in in known.items()]


def _tensors_in(entries: dict[Any, Any], prefix: str, depth: int) -> Tensors:
    found: Tensors = {}
    for key, value in entries.items():
        if torch.is_tensor(value):
            found[f"{prefix}{key}"] = value
        elif isinstance(value, dict) and depth and not TRAINING_STATE.search(str(key)):
            found |= _tensors_in(value, f"{prefix}{key}.", depth - 1)
    return found
