"""Evaluation works by sums and counts, so that each sample counts once on any number of ranks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import filterfalse
from typing import Any, TypeVar

import numpy as np
import torch

from vit.console import log
from vit.core.inference import Weights, optimize_for_inference
from vit.errors import require
from vit.progress import progress_bar
from vit.runtime.allocator import keeping_freed_memory
from vit.runtime.config import InferencePrecision
from vit.runtime.device import autocast, memory_advice, pick_workers
from vit.runtime.world import World
from vit.torch_private import is_compiler_loaded

from .dataset import Dataset, Indices, Tensors, is_empty
from .loader import Loader

M = TypeVar("M", bound=torch.nn.Module)

BATCH_SIZES = {"cpu": 16, "cuda": 128}
UNREADABLE_SHOWN = 20


class Interrupted(BaseException):
    """A step or an evaluation was cut short on all ranks, because the run is stopping."""


@dataclass
class Evaluator:
    """An evaluator runs over whole datasets, which it shares among the ranks."""

    world: World
    precision: InferencePrecision
    batch_size: int
    workers: int
    stopping: Callable[[], object] = lambda: False

    @classmethod
    def on(
        cls,
        world: World,
        precision: InferencePrecision,
        batch_size: int | None = None,
        workers: int | None = None,
    ) -> "Evaluator":
        """Make one with defaults that suit the device."""
        require(batch_size is None or batch_size > 0, "batch_size must be above 0.")
        require((workers or 0) >= 0, "workers cannot be negative.")
        workers = pick_workers(workers, world.device, world.local_size)
        return cls(world, precision, batch_size or BATCH_SIZES[world.device.type], workers)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Set the precision, and turn gradients off, for running a model on a batch."""
        advice = "Lower --batch_size, or train.micro_batch in a training run."
        precision = "auto" if self.precision == "int8" else self.precision  # for all else
        with memory_advice(advice), torch.no_grad(), autocast(self.world.device, precision):
            yield

    def optimized(self, model: M) -> M:
        """Return a frozen copy of `model` on the device, to run within `running`."""
        weights: Weights = "int8" if self.precision == "int8" else "plain"
        return optimize_for_inference(model, self.world.device, weights=weights)

    def totals(self, eval_step: Callable[[Any], Tensors], dataset: Dataset) -> tuple[Tensors, int]:
        """Combine `eval_step` over all batches and ranks, and count the unreadable files."""
        parts, unreadable = [], dict[str, str]()
        for batch in self.batches(dataset, "Evaluating", unreadable):
            with self.running():
                parts.append(eval_step(batch))
        by_rank = self.world.gather(combined(parts))
        return combined([part for part in by_rank if part]), len(unreadable)

    def batches(
        self,
        dataset: Dataset,
        doing: str,
        unreadable: dict[str, str] | None = None,
        skip: Callable[[Indices], bool] = lambda _: False,
    ) -> Iterator[Any]:
        """Yield this rank's shard of `dataset`, in order. Bad files are named and left out."""
        mine = Indices.of(np.array_split(np.arange(len(dataset)), self.world.size)[self.world.rank])
        starts = range(0, len(mine), self.batch_size)
        wanted = list(filterfalse(skip, (mine[n : n + self.batch_size] for n in starts)))
        workers = min(self.workers, len(wanted)) if len(wanted) > 1 else 0
        abandoned = False
        with (
            keeping_freed_memory(),
            Loader(dataset, wanted, self.world.device, workers, self.stopping) as loader,
            progress_bar(doing, len(wanted)) as advance,
        ):
            for batch in loader:
                if abandoned := bool(self.stopping()):
                    break
                if not is_empty(batch):
                    yield batch
                advance()
        if any(self.world.gather(abandoned)):
            raise Interrupted
        failed = {k: v for part in self.world.gather(loader.unreadable) for k, v in part.items()}
        for name, reason in list(failed.items())[:UNREADABLE_SHOWN]:
            log(f"Left out {name}: {reason}")
        if len(failed) > UNREADABLE_SHOWN:
            log(f"In all, {len(failed):,} files were left out. `vitmae check` lists them.")
        require(len(failed) < len(dataset), "None of the files could be read.")
        if unreadable is not None:
            unreadable |= failed


@contextmanager
def evaluating(module: torch.nn.Module) -> Iterator[None]:
    """Turn off dropout and gradients; and compiling, which other shapes would start anew."""
    was_training = module.training
    module.eval()
    try:
        # Importing the compiler only to turn it off would take a second.
        eager = torch.compiler.set_stance("force_eager") if is_compiler_loaded() else nullcontext()
        with torch.no_grad(), eager:
            yield
    finally:
        module.train(was_training)


def combined(parts: list[Tensors]) -> Tensors:
    """Add up the scalars and join the rows, on the CPU."""
    names = dict.fromkeys(name for part in parts for name in part)
    columns = {n: [torch.as_tensor(part[n]) for part in parts if n in part] for n in names}
    return {
        name: (torch.cat(column) if column[0].ndim else torch.stack(column).double().sum()).cpu()
        for name, column in columns.items()
    }
