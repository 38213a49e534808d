"""Every use of a private torch API is here, so that a new torch has one file to break."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree

HAS_CPU_BF16: bool = torch.cpu._is_avx512_bf16_supported()
HAS_CPU_VNNI: bool = torch.cpu._is_vnni_supported()
CHECKPOINT_PREFIX = "_checkpoint_wrapped_module."  # in the names of a wrapped block's parameters

foreach_lerp_, foreach_mul_ = torch._foreach_lerp_, torch._foreach_mul_
foreach_sub_ = torch._foreach_sub_
tree_leaves, tree_map, tree_map_only = _pytree.tree_leaves, _pytree.tree_map, _pytree.tree_map_only
never_compiled = torch._disable_dynamo  # torch.compiler.disable would import the compiler now


def has_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks or module._backward_hooks)


def is_compiler_loaded() -> bool:
    return "torch._dynamo" in sys.modules


def load_compiler() -> None:
    import torch._dynamo  # noqa: F401


def undo_compile(module: nn.Module) -> None:
    module._compiled_call_impl = None


def unwrapped(model: Any) -> Any:
    """Return the model inside DDP's and torch.compile's wrappers."""
    if isinstance(model, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return unwrapped(model.module)
    return unwrapped(model._orig_mod) if hasattr(model, "_orig_mod") else model


@contextmanager
def compiler_settings() -> Iterator[None]:
    # All blocks count against one function's limit, past which they would silently run eagerly.
    # A block is about the size of a gradient bucket already, so DDP need not cut its graph.
    with torch._dynamo.config.patch(recompile_limit=64, optimize_ddp=False):
        yield


def checkpoint_wrapper(block: nn.Module) -> nn.Module:
    from torch.distributed.algorithms._checkpoint import checkpoint_wrapper as wrappers

    return wrappers.checkpoint_wrapper(block)


def abort_process_groups() -> None:
    """Leave all groups at once. Under NCCL, destroying them would wait for the peers."""
    torch.distributed.distributed_c10d._abort_process_group()


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def onednn_reorder(weight: Tensor, rows: int) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight, rows)
