"""The ranks of a run, and the ways in which they agree."""

import os
import re
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from importlib import import_module
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from vit.console import console
from vit.errors import UserError, require

T = TypeVar("T")

RENDEZVOUS_VARIABLE = "VITMAE_RENDEZVOUS"
# A dead rank is noticed at once, because its sockets close. These are for one that hangs, or whose
# machine vanishes.
STEP_TIMEOUT = timedelta(minutes=30)
SET_UP_TIMEOUT = timedelta(hours=48)  # a rank may be packing a dataset


class LostRank(UserError):
    pass


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1
    local_size: int = 1  # ranks on this machine
    # A gloo group beside the device's own, so that hosts can talk without waiting for their GPUs.
    hosts: Any = None

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def all_reduce(self, tensor: Tensor) -> None:
        """Sum a device tensor over the ranks, in place."""
        if self.size > 1:
            dist.all_reduce(tensor)

    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors if self.size > 1 else ():
            dist.broadcast(tensor, 0)

    def all_reduce_max(self, *values: int) -> list[int]:
        """The maximum of each value over the ranks."""
        if self.size == 1:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.int64)
        dist.all_reduce(tensor, dist.ReduceOp.MAX, self.hosts)
        return tensor.tolist()

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, self.hosts)
        return values

    def on_main(self, action: Callable[[], T]) -> T:
        """Run `action` on rank 0. All ranks get its result, or all raise its error."""
        outcome: Any = None
        if self.is_main:
            try:
                outcome = action()
            except (UserError, OSError) as error:
                outcome = error
        outcome = self.gather(outcome)[0]
        if isinstance(outcome, UserError | OSError):
            raise outcome
        return outcome


def is_rank() -> bool:
    """Whether torchrun or our own launcher started this process."""
    return "RANK" in os.environ and "WORLD_SIZE" in os.environ


@contextmanager
def joined(device: torch.device) -> Iterator[World]:
    """Join the other ranks, if there are any: over NCCL on GPUs and gloo on CPUs."""
    if not is_rank():
        yield World(device)
        return
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    local_size = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    on_gpu = device.type == "cuda"
    if on_gpu:
        require_gpus(local_size)
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    # Imported later, as by an optimiser, the compiler keeps the group in default arguments. The
    # group's threads then outlive it, and can abort the process as it exits.
    import_module("torch._dynamo")
    console.quiet = rank != 0
    try:
        dist.init_process_group(
            "nccl" if on_gpu else "gloo",
            timeout=STEP_TIMEOUT,
            world_size=size,
            rank=rank,
            store=_fresh_store(rank, size),
            device_id=device if on_gpu else None,
        )
        hosts = dist.new_group(backend="gloo", timeout=SET_UP_TIMEOUT)
        yield World(device, rank, size, local_size, hosts)
    except RuntimeError as error:
        # gloo raises no class of its own.
        if not isinstance(error, dist.DistError) and "gloo" not in str(error):
            raise
        reason = re.sub(r"^\[.*?\] ", "", str(error)).split(". ")[0]
        raise LostRank(
            f"A rank died or hung ({reason}). Run the same command again to resume."
        ) from None
    finally:
        console.quiet = False
        if dist.is_initialized():
            dist.destroy_process_group()


def _fresh_store(rank: int, size: int) -> dist.Store:
    """The ranks' store, under a prefix that no earlier start has used.

    torchrun keeps its store over a restart, with the addresses of the dead ranks in it. Its count
    of restarts differs from machine to machine, so rank 0 hands a random prefix to each that asks.
    """
    address = os.environ.get(RENDEZVOUS_VARIABLE, "env://")
    store, _, _ = next(dist.rendezvous(address, rank, size, timeout=STEP_TIMEOUT))
    store.set_timeout(STEP_TIMEOUT)
    token, deadline = uuid.uuid4().hex, time.monotonic() + STEP_TIMEOUT.total_seconds()
    if rank:
        store.set(f"asks/{rank}", token)
        token = store.get(f"answers/{token}").decode()
        store.add(token, 1)
    while not rank and store.add(token, 0) < size - 1:
        require(time.monotonic() < deadline, "Some ranks did not start.")
        for other in range(1, size):
            store.set(f"answers/{store.get(f'asks/{other}').decode()}", token)
        time.sleep(0.02)
    return dist.PrefixStore(token, store)


def require_gpus(count: int) -> None:
    present = torch.cuda.device_count()
    require(count <= present, f"{count} GPUs were asked for, but this machine shows {present}.")
