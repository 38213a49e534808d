"""Loads batches in worker processes, ahead of need, and moves them to the device."""

import multiprocessing
import time
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader

from ..errors import UserError
from .plan import Draw
from .signals import children_deaf_to_stop_signals
from .task import Batch, Dataset, Tensors


class Feed:
    """An iterator over the batches of `draws`, in order. Use it in a `with` statement."""

    def __init__(
        self, dataset: Dataset, draws: Iterable[Draw], device: torch.device, workers: int
    ) -> None:
        self.device = device
        self.unreadable: dict[str, str] = {}
        self._waits: list[tuple[Any, Any]] = []
        self._copy_stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        loader = DataLoader(
            _ByDraw(dataset),
            batch_size=None,
            sampler=draws,
            num_workers=workers,
            collate_fn=_unchanged,
            pin_memory=device.type == "cuda",
            generator=torch.Generator(),  # leaves the global generator alone
        )
        others = set(multiprocessing.active_children())
        with children_deaf_to_stop_signals():
            self._batches: Iterator[Batch | UserError] = iter(loader)
        self._workers = set(multiprocessing.active_children()) - others

    def __enter__(self) -> "Feed":
        return self

    def __exit__(self, *_: object) -> None:
        # Deleting the iterator would do the same, but a traceback may still hold on to it.
        if self._workers:
            self._batches._shutdown_workers()  # type: ignore[attr-defined]
        for worker in self._workers:
            worker.kill()  # one that is stuck in a read would hang our exit

    def __iter__(self) -> "Feed":
        return self

    def __next__(self) -> Tensors:
        start = self._mark()
        try:
            batch = next(self._batches)
        except RuntimeError as error:
            raise explain_worker_failure(error) from None
        if isinstance(batch, UserError):
            raise batch
        self.unreadable |= batch.unreadable
        tensors = self._to_device(batch.tensors)
        self._waits.append((start, self._mark()))
        return tensors

    def take_seconds_waited(self) -> float:
        """How long the device stood idle for want of data since the last call."""
        waits, self._waits = self._waits, []
        if self._copy_stream is None:
            return sum(end - start for start, end in waits)
        torch.cuda.synchronize(self.device)
        return sum(start.elapsed_time(end) for start, end in waits) / 1000

    def _mark(self) -> Any:
        if self._copy_stream is None:
            return time.perf_counter()
        # The host's clock would overstate the wait: the GPU may still have work in its queue.
        return torch.cuda.current_stream().record_event(torch.cuda.Event(enable_timing=True))

    def _to_device(self, tensors: Tensors) -> Tensors:
        if self._copy_stream is None:
            return tensors
        # On a stream of its own, the copy overlaps the previous micro-batch's arithmetic.
        with torch.cuda.stream(self._copy_stream):
            moved = {name: t.to(self.device, non_blocking=True) for name, t in tensors.items()}
        torch.cuda.current_stream().wait_stream(self._copy_stream)
        for tensor in moved.values():
            tensor.record_stream(torch.cuda.current_stream())
        return moved


def explain_worker_failure(error: RuntimeError) -> Exception:
    """The loader's errors in the user's terms; any other error as it is."""
    if "shared memory" in str(error):
        return UserError(
            "The loader ran out of shared memory. In Docker, raise it with --shm-size=8g; "
            "or set train.workers 0."
        )
    if str(error).startswith("DataLoader worker"):
        return UserError(
            f"{str(error).splitlines()[0].strip()} If memory ran out, lower train.workers."
        )
    return error


class _ByDraw(torch.utils.data.Dataset[Batch | UserError]):
    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset

    def __getitem__(self, draw: Draw) -> Batch | UserError:
        try:
            batch = self.dataset.load(draw)
        except UserError as error:
            return error  # if raised, the loader would wrap it in a traceback
        if torch.utils.data.get_worker_info():
            # Left to the queue's thread, a failure to share would lose the batch and hang the run.
            for tensor in batch.tensors.values():
                tensor.share_memory_()
        return batch


def _unchanged(batch: Any) -> Any:
    return batch
