"""Evaluation as sums and counts, so that each sample counts once on any number of ranks."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import filterfalse

import numpy as np
import torch

from vit.console import log
from vit.errors import require
from vit.progress import progress_bar
from vit.runtime.config import Precision
from vit.runtime.device import autocast, pick_workers
from vit.runtime.distributed import World
from vit.runtime.memory import keep_freed_memory, memory_advice

from .dataset import Dataset, Indices, Tensors
from .loader import Loader

BATCH_SIZES = {"cpu": 16, "cuda": 128}


class Interrupted(Exception):
    """A step, or a pass over a dataset, was cut short, because the run is stopping."""


@dataclass
class Evaluator:
    """An evaluator makes passes over whole datasets, shared among the ranks."""

    world: World
    precision: Precision
    batch_size: int
    workers: int
    stopping: Callable[[], object] = lambda: False

    @classmethod
    def on(
        cls,
        world: World,
        precision: Precision,
        batch_size: int | None = None,
        workers: int | None = None,
    ) -> "Evaluator":
        """With defaults that suit the device."""
        require(batch_size is None or batch_size > 0, "batch_size must be above 0.")
        require((workers or 0) >= 0, "workers cannot be negative.")
        keep_freed_memory()
        workers = pick_workers(workers, world.device, world.local_size)
        return cls(world, precision, batch_size or BATCH_SIZES[world.device.type], workers)

    @contextmanager
    def running(self) -> Iterator[None]:
        """For running a model on a batch."""
        advice = "Lower --batch_size, or train.micro_batch in a training run."
        with memory_advice(advice), torch.no_grad(), autocast(self.world.device, self.precision):
            yield

    def totals(
        self, measure: Callable[[Tensors], Tensors], dataset: Dataset
    ) -> tuple[Tensors, int]:
        """`measure` over all batches and ranks, and the number of unreadable files."""
        parts, unreadable = [], dict[str, str]()
        for batch in self.batches(dataset, "Evaluating", unreadable):
            with self.running():
                parts.append(measure(batch))
        by_rank = self.world.gather(combined(parts))
        return combined([part for part in by_rank if part]), len(unreadable)

    def batches(
        self,
        dataset: Dataset,
        doing: str,
        unreadable: dict[str, str] | None = None,
        skip: Callable[[Indices], bool] = lambda _: False,
    ) -> Iterator[Tensors]:
        """This rank's stretch of `dataset`, in order. Files that fail are named and left out."""
        mine = Indices.of(np.array_split(np.arange(len(dataset)), self.world.size)[self.world.rank])
        starts = range(0, len(mine), self.batch_size)
        index_batches = list(
            filterfalse(skip, (mine[start : start + self.batch_size] for start in starts))
        )
        count = len(index_batches)
        workers = min(self.workers, count) if count > 1 else 0
        abandoned = False
        with (
            Loader(dataset, index_batches, self.world.device, workers, self.stopping) as loader,
            progress_bar(doing, count) as advance,
        ):
            for batch in loader:
                if abandoned := bool(self.stopping()):
                    break
                if batch:
                    yield batch
                advance()
        if self.world.all_reduce_max(abandoned)[0]:
            raise Interrupted
        failed = {k: v for part in self.world.gather(loader.unreadable) for k, v in part.items()}
        for name, reason in failed.items():
            log(f"Left out {name}: {reason}")
        require(len(failed) < len(dataset), "None of the files could be read.")
        if unreadable is not None:
            unreadable |= failed


@contextmanager
def evaluating(module: torch.nn.Module) -> Iterator[None]:
    """No dropout and no gradients; and no compiling, which other shapes would start anew."""
    was_training = module.training
    module.eval()
    may_be_compiled = "torch._dynamo" in sys.modules  # importing it takes a second
    try:
        eagerly = torch.compiler.set_stance("force_eager") if may_be_compiled else nullcontext()
        with torch.no_grad(), eagerly:
            yield
    finally:
        module.train(was_training)


def combined(parts: list[Tensors]) -> Tensors:
    """Scalars added up and rows joined, on the CPU."""
    columns = {name: [part[name] for part in parts] for name in (parts[0] if parts else ())}
    return {
        name: (torch.cat(column) if column[0].ndim else torch.stack(column).double().sum()).cpu()
        for name, column in columns.items()
    }
