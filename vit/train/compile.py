"""Compilation and activation checkpointing are applied to a task from outside, and undone."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch

from vit.console import log
from vit.errors import require
from vit.torch_private import checkpoint_wrapper, compiler_settings, undo_compile

from .task import Task

# Compiling saves memory traffic, so its gain follows the activation bytes of the whole run. From
# these sizes on, it wins back the time that it takes; benchmarks/compiling.py measures that.
WORTH_COMPILING_BYTES = {"cpu": 1e12, "cuda": 1e13}


@contextmanager
def checkpointed(task: Task) -> Iterator[None]:
    """Wrap each block. The wrapper stays outside the block, whose compiled graph it then calls."""
    blocks = set(task.blocks())
    require(blocks, "train.checkpoint_activations needs a task whose `blocks` lists some modules.")
    slots = [
        (parent, name, child)
        for parent in task.modules()
        for name, child in parent.named_children()
        if child in blocks
    ]
    for parent, name, block in slots:
        setattr(parent, name, checkpoint_wrapper(block))
    try:
        yield
    finally:
        for parent, name, block in slots:
            setattr(parent, name, block)


def should_compile(wanted: bool | Literal["auto"], device: torch.device, run_bytes: float) -> bool:
    if not wanted or (wanted == "auto" and run_bytes < WORTH_COMPILING_BYTES[device.type]):
        return False
    try:
        torch.compile(lambda x: x.sin() + 1)(torch.ones(8, device=device))
    except Exception as error:
        reason = f"torch.compile does not work here ({str(error).strip().splitlines()[0]})"
        require(wanted == "auto", f"{reason}. Install a C++ compiler or set train.compile false.")
        log(f"{reason}, so the run goes on uncompiled.")
        return False
    return True


@contextmanager
def compiled(task: Task, has_few_shapes: bool) -> Iterator[None]:
    modules = task.compiled_modules()
    for module in modules:
        module.compile(dynamic=not has_few_shapes)
    try:
        with compiler_settings():
            yield
    finally:
        for module in modules:
            undo_compile(module)
