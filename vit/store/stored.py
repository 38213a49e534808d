"""A stored model is its weights and their description, before any module is built."""

import json
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from vit.data.dataset import Tensors
from vit.errors import require, some
from vit.torch_private import unwrapped

from .keys import renamed, under

M = TypeVar("M", bound=nn.Module)

FORMAT_VERSION = 3
WRAPPERS = {r"(?<![^.])module\.|_orig_mod\.|_checkpoint_wrapped_module\.": ""}
CUSTOM_KIND = "custom"  # a module that has no description


@dataclass
class Stored:
    """The tensors are in our layout if `config` has a `kind`, and else in another library's."""

    name: str
    config: dict[str, Any]
    tensors: Tensors
    files: dict[str, bytes] = field(default_factory=dict)

    stated: dict[str, Any] = field(default_factory=dict)  # by the user, where the file may not say
    origin: str | None = None  # the fingerprint, where it is not that of `tensors`

    @classmethod
    def of(cls, model: Any) -> "Stored":
        """Describe a loaded model, without copying its weights."""
        name = f"the {type(model := unwrapped(model)).__name__}"
        require(hasattr(model, "state_dict"), f"A model is a path or a module, and not {name}.")
        tensors = renamed(model.state_dict(), WRAPPERS)
        description = json.loads(json.dumps(description_of(model)))
        return cls(name, {"format_version": FORMAT_VERSION} | description, tensors, files_of(model))

    @property
    def is_ours(self) -> bool:
        return "format_version" in self.config

    def fingerprint(self) -> str:
        return self.origin or fingerprint_of(self.tensors)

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
            require(not names, f"{self.name} {trouble} tensors: {some(sorted(names))}.")
        copies = {name: t.to("cpu", wanted[name].dtype, copy=True) for name, t in given.items()}
        model.load_state_dict(copies, assign=True)
        return model.eval()


class _NoNormalDraws(TorchFunctionMode):
    """On the meta device, normal draws import the compiler, which takes as long as torch."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return kwargs["tensor"] if func is nn.init.normal_ else func(*args, **kwargs or {})


def description_of(model: Any) -> dict[str, Any]:
    if hasattr(model, "description"):
        return model.description()
    return {"kind": CUSTOM_KIND, "class": type(model).__name__}


def files_of(model: Any) -> dict[str, bytes]:
    return model.files() if hasattr(model, "files") else {}


def fingerprint_of(tensors: Tensors) -> str:
    heads = [tensor.flatten()[:16].cpu().double() for _, tensor in sorted(tensors.items())]
    return f"weights {zlib.crc32(torch.cat([torch.zeros(0), *heads]).numpy().data):08x}"
