"""Loader processes. They take index_batches in turn, and hand over batches through a ring."""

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

from vit.console import log
from vit.errors import UserError
from vit.runtime.signals import stop_signals_blocked

from .dataset import Batch, Dataset, Indices
from .ring import Ring, aligned

PREFETCH = 2  # batches a worker
ATTEMPTS = 3  # at one batch
BATCH_TIMEOUT_SECONDS = 900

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
        self.dataset, self.count, self.stopping = dataset, count, stopping
        self.ring = Ring(PREFETCH * count + 1, _room_for(dataset, first[0]))
        self._orders: Iterator[Order] = enumerate(chain(first, index_batches))
        self._awaited: deque[Order] = deque()
        self._lines: dict[int, Connection] = {}
        self._processes: dict[int, BaseProcess] = {}
        for worker in range(count):
            self._start(worker)
        for _ in range(PREFETCH * count):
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
        self._awaited.popleft()
        if isinstance(reply, UserError):
            raise reply
        parcel, unreadable = reply
        return Batch(self.ring.get(parcel), unreadable)

    def close(self) -> None:
        # They hold nothing worth waiting for, and one may be stuck in a read.
        for worker, process in self._processes.items():
            process.kill()
            self._lines[worker].close()
        for process in self._processes.values():
            process.join(1)
        self.ring.unpin()

    def _start(self, worker: int) -> None:
        context = multiprocessing.get_context("fork")
        self._lines[worker], far_end = context.Pipe()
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
            self._lines[order[0] % self.count].send(order)

    def _receive(self, worker: int) -> Any:
        for attempt in range(1, ATTEMPTS + 1):
            with suppress(EOFError, OSError):
                for _ in range(BATCH_TIMEOUT_SECONDS):
                    if self._lines[worker].poll(1):
                        return self._lines[worker].recv()
                    if self.stopping():
                        return None
            process = self._processes[worker]
            process.kill()
            process.join(1)
            if attempt < ATTEMPTS:
                log(f"A loader worker died or hung (code {process.exitcode}); starting another.")
                self._lines[worker].close()
                self._start(worker)
                for order in self._awaited:
                    if order[0] % self.count == worker:
                        self._send(order)
        raise UserError(
            f"{ATTEMPTS} loader workers died or hung on one batch (exit code {process.exitcode}). "
            f"Code -{signal.SIGKILL:d} often means that memory ran out: use fewer workers. "
            "`vitmae check` finds bad files."
        )

    def _serve(self, line: Connection) -> None:
        for inherited in self._lines.values():
            inherited.close()  # so that our line closes if the parent is killed
        gc.freeze()  # a collection would write to every inherited object, and so copy its page
        torch.set_num_threads(1)
        os.nice(5)  # the process that drives the device comes first
        orders = SimpleQueue[Order]()

        def take_orders() -> None:
            # At once: with a large order and a large reply, each side would wait for the other.
            with suppress(EOFError, OSError):
                while True:
                    orders.put(line.recv())
            os._exit(0)

        threading.Thread(target=take_orders, daemon=True).start()
        with suppress(ConnectionError):
            while True:
                number, indices = orders.get()
                try:
                    batch = self.dataset.load(indices)
                    line.send((self.ring.put(number, batch.tensors), batch.unreadable))
                except UserError as error:
                    line.send(error)


def _room_for(dataset: Dataset, indices: Indices) -> int:
    """Bytes for a batch like `indices`, or with a pair more, judged from its first samples."""
    tensors = dataset.load(replace(indices[:2], progress=1.0)).tensors.values()  # samples may grow
    return 1 + sum(aligned(t.nbytes // max(len(t), 1) * (len(indices) + 2)) for t in tensors)
