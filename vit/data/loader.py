"""The loader brings batches to the device, and keeps count of the time that it waits for them."""

import time
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from vit.torch_private import tree_map_only

from .dataset import Dataset, Indices, to_device
from .workers import Workers


class Loader:
    """This iterates over the loaded `index_batches`, in order. Use it in a `with` statement."""

    def __init__(
        self,
        dataset: Dataset,
        index_batches: Iterable[Indices],
        device: torch.device,
        workers: int,
        stopping: Callable[[], object] = lambda: False,
    ) -> None:
        self.device = device
        self.unreadable: dict[str, str] = {}
        self._waits: list[tuple[Any, Any]] = []
        self._copy_stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._workers = Workers(dataset, index_batches, workers, stopping) if workers else None
        self._batches = self._workers or map(dataset.load, index_batches)
        if self._workers and self._copy_stream:
            self._workers.ring.pin()

    def __enter__(self) -> "Loader":
        return self

    def __exit__(self, *_: object) -> None:
        if self._workers:
            self._workers.close()

    def __iter__(self) -> "Loader":
        return self

    def __next__(self) -> Any:
        start = self._mark()
        batch = next(self._batches)
        self.unreadable |= batch.unreadable
        tensors = self._copy_out(batch.tensors)
        self._waits.append((start, self._mark()))
        return tensors

    def take_seconds_waited(self) -> float:
        """Return how long the device stood idle for want of data since the last call."""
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

    def _copy_out(self, views: Any) -> Any:
        if self._copy_stream is None:
            return tree_map_only(Tensor, Tensor.clone, views)
        # On a stream of its own, the copy overlaps the previous micro-batch's arithmetic. The
        # host waits for the copy alone, after which the slot is free.
        with torch.cuda.stream(self._copy_stream):
            tensors = to_device(views, self.device)
        tree_map_only(Tensor, lambda t: t.record_stream(torch.cuda.current_stream()), tensors)
        return tensors
