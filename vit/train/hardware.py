"""What `auto` means on this machine: device, precision, workers and micro-batch."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch

from ..errors import UserError, require
from ..parallel import cores
from .config import Device, Precision
from .plan import Draw
from .task import Task

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
CPU_ACTIVATION_BYTES = 2**31  # larger micro-batches are no faster on a CPU
GPU_ACTIVATION_SHARE = 0.6  # of the free memory; the rest is for temporaries and fragmentation
BLOCK_WORKING_SPACE = 12  # times its output: what even a frozen or recomputed block needs
TRAINING_BYTES_PER_PARAMETER = 16  # a gradient, two Adam moments and working copies


def pick_device(wanted: Device = "auto") -> torch.device:
    if wanted == "auto":
        wanted = "cuda" if torch.cuda.is_available() else "cpu"
    require(wanted == "cpu" or torch.cuda.is_available(), "PyTorch finds no CUDA device here.")
    return torch.device(wanted)


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"CPU ({torch.get_num_threads()} threads)"


def pick_precision(wanted: Precision, device: torch.device) -> Precision:
    if wanted != "auto":
        return wanted
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    # Emulated bf16 is many times slower than fp32.
    return "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"


def autocast(device: torch.device, precision: Precision) -> AbstractContextManager[object]:
    dtype = DTYPES[pick_precision(precision, device)]
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32)


def pick_workers(wanted: int | None, device: torch.device, local_ranks: int = 1) -> int:
    if wanted is not None:
        return wanted
    share = cores() // local_ranks
    # On a CPU, a loader process takes a core from the model, whose other threads then wait.
    return min(max(share - 1, 1), 24) if device.type == "cuda" else share // 8


@contextmanager
def memory_advice(advice: str) -> Iterator[None]:
    """Running out of memory in here is a message, which ends with `advice`."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # On a CPU, torch raises no class of its own.
        is_ours = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if not is_ours and "can't allocate memory" not in str(error):
            raise
        raise UserError(f"The device ran out of memory. {advice}") from None


def keep_freed_memory() -> None:
    """Have glibc reuse freed tensors.

    By default it hands each large one back to the kernel, and the next step faults in and zeroes
    every page again.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # M_TRIM_THRESHOLD and M_MMAP_MAX in malloc.h
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)


def activation_bytes(task: Task, device: torch.device, precision: Precision) -> int:
    """What one more copy of the first sample adds to the memory of a pass."""

    def needed_for(samples: int) -> int:
        kept: dict[int, torch.UntypedStorage] = {}
        outputs = [0]

        def keep(tensor: torch.Tensor) -> Any:
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

        batch = task.data.load(Draw.of([0] * samples)).tensors
        with ExitStack() as hooks, autocast(device, precision):
            hooks.enter_context(torch.autograd.graph.saved_tensors_hooks(keep, lambda x: x))
            for block in task.blocks():
                note = block.register_forward_hook(lambda _, __, out: outputs.append(out.nbytes))
                hooks.enter_context(note)
            task({name: tensor.to(device) for name, tensor in batch.items()})
        return sum(s.nbytes() for s in kept.values()) + BLOCK_WORKING_SPACE * max(outputs)

    task.eval()  # so that no running statistics change
    extra = needed_for(4) - needed_for(2)
    task.train()
    return max(extra // 2, 1)


def pick_micro_batch(task: Task, device: torch.device, bytes_each: int) -> int:
    """The largest power of two whose activations fit."""
    budget: float = CPU_ACTIVATION_BYTES
    if device.type == "cuda":
        torch.cuda.empty_cache()
        trained = sum(p.numel() for p in task.parameters() if p.requires_grad)
        free = torch.cuda.mem_get_info(device)[0] - TRAINING_BYTES_PER_PARAMETER * trained
        budget = GPU_ACTIVATION_SHARE * free
    return min(2 ** (max(int(budget / bytes_each), 2).bit_length() - 1), task.max_micro_batch)
