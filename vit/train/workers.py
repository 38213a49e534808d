"""Loader processes. They take draws in turn, and hand over batches through a ring."""

import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from multiprocessing.connection import Connection

import torch

from ..errors import UserError
from .plan import Draw
from .ring import Ring, aligned
from .signals import children_deaf_to_stop_signals
from .task import Batch, Dataset

PREFETCH = 2  # batches a worker


class Workers:
    """An iterator over the batches of `draws`. Each batch lasts until the next is asked for."""

    def __init__(self, dataset: Dataset, draws: Iterable[Draw], count: int) -> None:
        draws = iter(draws)
        first = [next(draws)]
        self.ring = Ring(PREFETCH * count + 1, _room_for(dataset, first[0]))
        self._draws: Iterator[tuple[int, Draw]] = enumerate(chain(first, draws))
        self._lines: list[Connection] = []
        self._processes = []
        context = multiprocessing.get_context("fork")
        with children_deaf_to_stop_signals():
            for _ in range(count):
                line, far_end = context.Pipe()
                self._lines.append(line)
                process = context.Process(target=self._serve, args=(dataset, far_end), daemon=True)
                process.start()
                far_end.close()
                self._processes.append(process)
        self._awaited: deque[int] = deque()  # the worker that has each batch still to come
        for _ in range(PREFETCH * count):
            self._order_one()

    def __iter__(self) -> "Workers":
        return self

    def __next__(self) -> Batch:
        self._order_one()
        if not self._awaited:
            raise StopIteration
        worker = self._awaited.popleft()
        try:
            reply = self._lines[worker].recv()
        except (EOFError, ConnectionError):
            self._processes[worker].join()
            raise UserError(
                f"A loader worker died, with exit code {self._processes[worker].exitcode}. "
                f"Code -{signal.SIGKILL:d} often means that memory ran out: use fewer workers."
            ) from None
        if isinstance(reply, UserError):
            raise reply
        parcel, unreadable = reply
        return Batch(self.ring.get(parcel), unreadable)

    def close(self) -> None:
        # They hold nothing worth waiting for, and one may be stuck in a read.
        for process, line in zip(self._processes, self._lines, strict=True):
            process.kill()
            line.close()
        for process in self._processes:
            process.join(1)
        self.ring.unpin()

    def _order_one(self) -> None:
        if order := next(self._draws, None):
            worker = order[0] % len(self._lines)
            self._awaited.append(worker)
            with suppress(ConnectionError):  # a dead worker is reported when its batch is due
                self._lines[worker].send(order)

    def _serve(self, dataset: Dataset, line: Connection) -> None:
        for inherited in self._lines:
            inherited.close()  # so that our line closes if the parent is killed
        torch.set_num_threads(1)
        os.nice(5)  # the process that drives the device comes first
        with suppress(EOFError, ConnectionError):
            while True:
                number, draw = line.recv()
                try:
                    batch = dataset.load(draw)
                    line.send((self.ring.put(number, batch.tensors), batch.unreadable))
                except UserError as error:
                    line.send(error)


def _room_for(dataset: Dataset, draw: Draw) -> int:
    """Bytes for a batch like `draw`, or with a pair more, judged from its first samples."""
    tensors = dataset.load(draw[:2]).tensors.values()
    return 1 + sum(aligned(t.nbytes // len(t) * (len(draw) + 2)) for t in tensors)
