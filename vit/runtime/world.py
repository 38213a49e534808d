"""The world is the ranks of a run, with the collectives by which they agree."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor

from vit.errors import LostRank, PeerFailed, describe_error

T = TypeVar("T")


class _Failure(NamedTuple):
    """A rank sends this to a gather in place of its value."""

    message: str


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1
    local_size: int = 1  # ranks on this machine
    # These are gloo groups, so that hosts can talk without waiting for their GPUs. The first one
    # waits long, because a rank may be packing a dataset.
    cpu_group: Any = None
    step_group: Any = None
    saving: threading.Event = field(default_factory=threading.Event)  # set during a last save
    _shared_errors: list[BaseException] = field(default_factory=list)

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def with_step_timeout(self) -> "World":
        return replace(self, cpu_group=self.step_group)

    def all_reduce(self, tensor: Tensor) -> None:
        """Sum a device tensor over the ranks, in place."""
        if self.size > 1:
            dist.all_reduce(tensor)

    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors if self.size > 1 else ():
            dist.broadcast(tensor, 0)

    def all_reduce_max(self, *values: int) -> list[int]:
        """Return the maximum of each value over the ranks."""
        return self.start_max(*values)()

    def start_max(self, *values: int) -> Callable[[], list[int]]:
        """Begin an `all_reduce_max`, and return a function that waits for its result."""
        if self.size == 1:
            return lambda: list(values)
        tensor = torch.tensor(values, dtype=torch.int64)
        work = dist.all_reduce(tensor, dist.ReduceOp.MAX, self.cpu_group, async_op=True)

        def result() -> list[int]:
            cast(Any, work).wait()
            return tensor.tolist()

        return result

    def all_gather(self, tensor: Tensor) -> Tensor:  # [N, ...] -> [size N, ...]
        if self.size == 1:
            return tensor
        parts = [torch.empty_like(tensor) for _ in range(self.size)]
        dist.all_gather(parts, tensor)
        return torch.cat(parts)

    def gather(self, value: T) -> list[T]:
        """Return every rank's value, on every rank. Raise PeerFailed if one sent a failure."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, self.cpu_group)
        for rank, sent in enumerate(values):
            if isinstance(sent, _Failure):
                if rank == self.rank:
                    break  # of several that fail, the first one speaks
                raise PeerFailed(sent.message)
        return values

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """Make an error on any rank an error on all. The body's only collective may be `gather`.

        The failure reaches the others in whichever gather they enter next, so all stay in step.
        """
        try:
            yield
        except (Exception, SystemExit) as error:
            is_known = isinstance(error, PeerFailed) or error in self._shared_errors
            if self.size > 1 and not is_known and not is_communication_error(error):
                self._shared_errors[:] = [error]
                self.gather(_Failure(describe_error(error)))
            raise
        self.gather(None)

    def on_main(self, action: Callable[[], T]) -> T:
        """Run `action` on rank 0. All ranks get its result, or all raise an error."""
        with self.failing_together():
            result: Any = action() if self.is_main else None
        return self.gather(result)[0]


def is_communication_error(error: BaseException) -> bool:
    is_gloo = isinstance(error, RuntimeError) and "gloo" in str(error).lower()  # it has no class
    return is_gloo or isinstance(error, dist.DistError | LostRank)
