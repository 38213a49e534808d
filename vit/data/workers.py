"""Loader processes take batches of indices in turn, and hand over tensors through a ring."""

import gc
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from queue import SimpleQueue
from typing import Any

import torch
from torch import Tensor

from vit.console import log
from vit.errors import UserError
from vit.runtime.signals import stop_signals_blocked
from vit.torch_private import tree_leaves

from .dataset import Batch, Dataset, Indices
from .ring import Ring, aligned

PREFETCH = 2  # batches for each worker
MAX_RING_BYTES = 2**31  # it is pinned, and so cannot be swapped out
ATTEMPTS = 3  # at one batch
BATCH_TIMEOUT_SECONDS = 900

FAILED = "failed"
Order = tuple[int, Indices]  # with the number of its batch


class Workers:
    """This iterates over the loaded batches, each of which lasts until the next is asked for.

    A worker that dies or hangs is replaced. Indices decide a batch, so nothing is lost.
    If the run is `stopping`, a batch that is late comes back empty.
    """

    def __init__(
        self,
        dataset: Dataset,
        index_batches: Iterable[Indices],
        count: int,
        stopping: Callable[[], object],
    ) -> None:
        index_batches = iter(index_batches)
        first = [next(index_batches)]
        slot_bytes = _slot_bytes(dataset, first[0])
        slots = max(min(PREFETCH * count + 1, MAX_RING_BYTES // slot_bytes), 2)
        count = min(count, slots - 1)
        self.dataset, self.count, self.stopping = dataset, count, stopping
        self.ring = Ring(slots, slot_bytes)
        self._orders: Iterator[Order] = enumerate(chain(first, index_batches))
        self._awaited: deque[Order] = deque()
        self._pipes: dict[int, Connection] = {}
        self._processes: dict[int, BaseProcess] = {}
        for worker in range(count):
            self._start(worker)
        for _ in range(slots - 1):
            self._order_one()

    def __iter__(self) -> "Workers":
        return self

    def __next__(self) -> Batch:
        self._order_one()
        if not self._awaited:
            raise StopIteration
        reply = self._receive(self._awaited[0][0] % self.count)
        if reply is None:
            return Batch({}, {})
        _, indices = self._awaited.popleft()
        if reply == FAILED:  # here, the same load raises the error itself, with its traceback
            return self.dataset.load(indices)
        descriptors, unreadable = reply
        return Batch(self.ring.get(descriptors), unreadable)

    def close(self) -> None:
        # They hold nothing worth waiting for, and one may be stuck in a read.
        for worker, process in self._processes.items():
            process.kill()
            self._pipes[worker].close()
        for process in self._processes.values():
            process.join(1)
        self.ring.unpin()

    def _start(self, worker: int) -> None:
        context = multiprocessing.get_context("fork")
        self._pipes[worker], far_end = context.Pipe()
        self._processes[worker] = context.Process(target=self._serve, args=[far_end], daemon=True)
        with stop_signals_blocked():
            self._processes[worker].start()
        far_end.close()

    def _order_one(self) -> None:
        if order := next(self._orders, None):
            self._awaited.append(order)
            self._send(order)

    def _send(self, order: Order) -> None:
        with suppress(ConnectionError):  # a dead worker is replaced when its batch is due
            self._pipes[order[0] % self.count].send(order)

    def _receive(self, worker: int) -> Any:
        for attempt in range(1, ATTEMPTS + 1):
            with suppress(EOFError, OSError):
                for _ in range(BATCH_TIMEOUT_SECONDS):
                    if self._pipes[worker].poll(1):
                        return self._pipes[worker].recv()
                    if self.stopping():
                        return None
            process = self._processes[worker]
            process.kill()
            process.join(1)
            if attempt < ATTEMPTS:
                log(f"A loader worker died or hung (code {process.exitcode}); starting another.")
                self._pipes[worker].close()
                self._start(worker)
                for order in self._awaited:
                    if order[0] % self.count == worker:
                        self._send(order)
        raise UserError(
            f"{ATTEMPTS} loader workers died or hung on one batch (exit code {process.exitcode}). "
            f"Code -{signal.SIGKILL:d} often means that memory ran out: use fewer workers. "
            "`vitmae check` finds bad files."
        )

    def _serve(self, pipe: Connection) -> None:
        for inherited in self._pipes.values():
            inherited.close()  # so that our pipe closes if the parent is killed
        gc.freeze()  # a collection would write to every inherited object, and so copy its page
        torch.set_num_threads(1)
        os.nice(5)  # the process that drives the device comes first
        orders = SimpleQueue[Order]()

        def take_orders() -> None:
            # At once: with a large order and a large reply, each side would wait for the other.
            with suppress(EOFError, OSError):
                while True:
                    orders.put(pipe.recv())
            os._exit(0)

        threading.Thread(target=take_orders, daemon=True).start()
        with suppress(ConnectionError):
            while True:
                number, indices = orders.get()
                try:
                    batch = self.dataset.load(indices)
                    pipe.send((self.ring.put(number, batch.tensors), batch.unreadable))
                except Exception:
                    pipe.send(FAILED)


def _slot_bytes(dataset: Dataset, indices: Indices) -> int:
    """Estimate the bytes of a batch like `indices`, with a pair to spare, from its first two."""
    leaves = tree_leaves(dataset.load(replace(indices[:2], progress=1.0)).tensors)  # they may grow
    rows = [t.nbytes // max(len(t) if t.ndim else 1, 1) for t in leaves if isinstance(t, Tensor)]
    return 1 + sum(aligned(size * (len(indices) + 2)) for size in rows)
