"""Evaluation as sums and counts, so that each sample counts once on any number of ranks."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..console import say
from ..errors import require
from .config import Precision
from .distributed import World
from .feed import Feed
from .hardware import autocast
from .plan import Draw
from .progress import counting
from .task import Dataset, Task, Tensors


class Abandoned(Exception):
    """A pass over a dataset was cut short, because the run is stopping."""


@dataclass
class Evaluator:
    """Passes over whole datasets, shared among the ranks."""

    world: World
    precision: Precision
    batch_size: int
    workers: int
    stopping: Callable[[], object] = lambda: False

    def evaluate(self, task: Task, dataset: Dataset) -> dict[str, Any]:
        """The task's own figures, and the number of `unreadable` files if there were any."""
        totals: Tensors = {}
        unreadable: dict[str, str] = {}
        with evaluating(task):
            for batch in self.batches(dataset, "Evaluating", unreadable):
                with autocast(self.world.device, self.precision):
                    _add(totals, task.measure(batch))
        overall: Tensors = {}
        for part in self.world.gather({name: total.cpu() for name, total in totals.items()}):
            _add(overall, part)
        return task.summarise(overall) | ({"unreadable": len(unreadable)} if unreadable else {})

    def batches(
        self, dataset: Dataset, doing: str, unreadable: dict[str, str] | None = None
    ) -> Iterator[Tensors]:
        """This rank's stretch of `dataset`, in order. Files that fail are named and left out."""
        mine = Draw.of(np.array_split(np.arange(len(dataset)), self.world.size)[self.world.rank])
        count = math.ceil(len(mine) / self.batch_size)
        draws = (mine[i * self.batch_size : (i + 1) * self.batch_size] for i in range(count))
        workers = min(self.workers, count) if count > 1 else 0
        abandoned = False
        with (
            Feed(dataset, draws, self.world.device, workers) as feed,
            counting(doing, count) as advance,
        ):
            for batch in feed:
                if abandoned := bool(self.stopping()):
                    break
                if batch:
                    yield batch
                advance()
        if self.world.greatest(abandoned)[0]:
            raise Abandoned
        failed = {k: v for part in self.world.gather(feed.unreadable) for k, v in part.items()}
        for name, reason in failed.items():
            say(f"Left out {name}: {reason}")
        require(len(failed) < len(dataset), "None of the files could be read.")
        if unreadable is not None:
            unreadable |= failed


@contextmanager
def evaluating(module: torch.nn.Module) -> Iterator[None]:
    """No dropout and no gradients; and no compiling, which other shapes would start anew."""
    was_training = module.training
    module.eval()
    try:
        with torch.no_grad(), torch.compiler.set_stance("force_eager"):
            yield
    finally:
        module.train(was_training)


def _add(totals: Tensors, part: dict[str, Any]) -> None:
    for name, value in part.items():
        totals[name] = totals.get(name, 0) + torch.as_tensor(value).double()
