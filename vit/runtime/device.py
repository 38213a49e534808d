"""This module settles what `auto` means on this machine: device, precision and workers."""

import re
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import get_args

import torch

from vit.errors import UserError, require
from vit.parallel import cores
from vit.torch_private import HAS_CPU_BF16

from .config import Device, Precision

OLDER_TORCH = (
    "Install a torch that is built for CUDA 12.6 (the index cu126 on pytorch.org), "
    "or set the device to cpu."
)
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def pick_device(wanted: Device = "auto") -> torch.device:
    """Refuse a GPU that this torch cannot drive, in place of training on the CPU unasked."""
    require(wanted in get_args(Device), f"device must be auto, cpu or cuda, not {wanted}.")
    if wanted == "cpu":
        return torch.device("cpu")
    with warnings.catch_warnings(record=True, action="always") as complaints:
        is_available = torch.cuda.is_available()
    if is_available:
        major, minor = torch.cuda.get_device_capability()
        built = [int(re.sub(r"\D", "", name)) for name in torch.cuda.get_arch_list()]
        require(
            torch.version.hip or 10 * major + minor >= min(built, default=0),
            f"This torch has no kernels for the {torch.cuda.get_device_name()}. {OLDER_TORCH}",
        )
        return torch.device("cuda")
    require(
        not any("too old" in str(complaint.message) for complaint in complaints),
        f"The NVIDIA driver is too old for CUDA {torch.version.cuda}. {OLDER_TORCH}",
    )
    require(wanted == "auto", "PyTorch finds no CUDA device here.")
    return torch.device("cpu")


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
    return "bf16" if HAS_CPU_BF16 else "fp32"


def autocast(device: torch.device, precision: Precision) -> AbstractContextManager[object]:
    dtype = DTYPES[pick_precision(precision, device)]
    return torch.autocast(device.type, dtype, enabled=dtype != torch.float32)


def pick_workers(wanted: int | None, device: torch.device, local_ranks: int = 1) -> int:
    if wanted is not None:
        return wanted
    share = cores() // local_ranks
    # On a CPU, a loader process takes a core from the model, whose other threads then wait.
    return min(max(share - 1, 1), 24) if device.type == "cuda" else share // 8


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


@contextmanager
def memory_advice(advice: str) -> Iterator[None]:
    """Turn running out of memory into a message, which ends with `advice`."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # On a CPU, torch raises no class of its own.
        is_ours = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if not is_ours and "can't allocate memory" not in str(error):
            raise
        raise UserError(f"The device ran out of memory. {advice}") from None
