"""Compilation and activation checkpointing, applied to a task from outside."""

from functools import partial
from typing import Any, Literal

import torch
from torch.utils.checkpoint import checkpoint

from vit.console import log
from vit.errors import require

from .task import Task

# Compiling saves memory traffic, so its gain follows the activation bytes of the whole run. At
# these sizes, it saves about twice the time that it takes.
WORTH_COMPILING_BYTES = {"cpu": 2e11, "cuda": 1e13}


def checkpoint_blocks(task: Task) -> None:
    for block in task.blocks():
        block.forward = partial(checkpoint, block.forward, use_reentrant=False)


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


def compile_task(task: Task, is_static: bool) -> None:
    """Block by block: blocks of one shape share a graph, so depth adds no compile time."""
    settings: dict[str, Any] = {"dynamic": not is_static}
    # All blocks count against one function's limit, past which they would silently run eagerly.
    torch._dynamo.config.recompile_limit = max(torch._dynamo.config.recompile_limit, 64)
    for block in task.blocks():
        block.compile(**settings)
    method: Any
    for method in task.fusable():
        setattr(method.__self__, method.__name__, torch.compile(method, **settings))
