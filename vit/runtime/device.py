"""What `auto` means on this machine: device, precision, workers and micro-batch."""

from contextlib import AbstractContextManager

import torch

from vit.errors import require
from vit.parallel import cores

from .config import Device, Precision

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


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
