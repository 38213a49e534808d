"""This module times the training step, and measures the peak that its MFU is held against."""

import resource
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack

import torch

from vit.data.dataset import Indices, to_device
from vit.runtime.config import Precision
from vit.runtime.device import DTYPES, pick_device, synchronize
from vit.runtime.world import World

from .config import OptimConfig, TrainConfig
from .setup import set_up
from .task import Task


class TimedStep:
    """Each call takes the loop's own optimiser step, on one micro-batch that is on the device."""

    def __init__(self, task: Task, train: TrainConfig, optim: OptimConfig | None = None) -> None:
        self.device = pick_device(train.device)
        sampler = task.sampler(train.batch_size, train.seed)
        optim = optim or OptimConfig()
        self.undo, world = ExitStack(), World(self.device)
        self.stepper, self.layout = set_up(task, sampler, train, optim, 1, world, self.undo)
        batch = task.data.load(Indices.of(range(self.layout.micro_batch))).tensors
        self.batch = to_device(batch, self.device)

    def __call__(self) -> None:
        self.stepper.step([self.batch], accumulation=1, lr=1e-4)


def seconds_for(work: Callable[[], object], device: torch.device, repeats: int = 1) -> float:
    """Return the wall time of one call, with all that it queued on the device."""
    synchronize(device)
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    synchronize(device)
    return (time.perf_counter() - start) / repeats


def measured_peak_flops(device: torch.device, precision: Precision) -> float:
    """Return the best FLOP/s of many large matrix products of random numbers."""
    side, repeats = (8192, 2) if device.type == "cuda" else (1536, 1)
    a, b = torch.randn(2, side, side, device=device, dtype=DTYPES[precision])
    return 2 * side**3 / min(seconds_for(lambda: a @ b.T, device, repeats) for _ in range(30))


def peak_memory(device: torch.device) -> int:
    """Return the peak bytes: of tensors on a GPU, and of the whole process on a CPU."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
