"""This module joins and leaves the process group: over NCCL on GPUs, and gloo on CPUs."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from vit.console import console, log
from vit.errors import LostRank, Stopped, require
from vit.torch_private import abort_process_groups, load_compiler

from .launchers import Placement
from .rendezvous import fresh_store, gloo_interface
from .watchdog import Watchdog
from .world import World, is_communication_error

SET_UP_TIMEOUT = timedelta(hours=48)  # the watchdog still notices a rank that is gone
NETWORK_ADVICE = (
    "Between machines, GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME must name an interface that "
    "reaches the others. In Docker, NCCL needs a larger --shm-size."
)


@contextmanager
def joined(
    device: torch.device, placement: Placement | None, timeout: timedelta
) -> Iterator[World]:
    """Yield the world. A rank that hangs, or whose machine vanishes, is given `timeout`."""
    if placement is None:
        yield World(device)
        return
    # Imported later, as by an optimiser, the compiler keeps the group in default arguments. The
    # group's threads then outlive it, and can abort the process as it exits.
    load_compiler()
    is_callers, was_quiet = dist.is_initialized(), console.quiet
    watchdog, has_failed = None, True
    console.quiet = placement.rank != 0
    try:
        if device.type == "cuda":
            device = _take_gpu(placement)
        groups = _connect(device, placement, timeout)
        world = World(device, placement.rank, placement.size, placement.local_size, *groups[:2])
        watchdog = Watchdog(world, groups[2])
        yield world
        has_failed = False
    except Stopped:
        has_failed = False
        raise
    except (RuntimeError, ValueError) as error:
        if not is_communication_error(error):
            raise
        cause = re.sub(r"\[[^\]]*gloo[^\]]*\] ?", "", str(error)).strip()
        if watchdog is None or "NCCL" in cause:
            raise LostRank(f"The ranks could not connect: {cause}\n{NETWORK_ADVICE}") from None
        raise LostRank(
            f"A rank died, hung or cannot be reached: {cause}\nRun the same command again to "
            "resume."
        ) from None
    finally:
        console.quiet = was_quiet
        if watchdog:
            watchdog.stop(has_failed)
        if is_callers:
            for group in () if has_failed else groups:
                dist.destroy_process_group(group)
        elif dist.is_initialized():
            (abort_process_groups if has_failed else dist.destroy_process_group)()


def _connect(device: torch.device, placement: Placement, timeout: timedelta) -> list[Any]:
    """Return gloo groups for the set-up, the steps and the watchdog."""
    with ExitStack() as restored:
        if not dist.is_initialized():
            store = fresh_store(placement)
            if interface := gloo_interface(placement, store):
                os.environ["GLOO_SOCKET_IFNAME"] = interface
                restored.callback(os.environ.pop, "GLOO_SOCKET_IFNAME")
            dist.init_process_group(
                "nccl" if device.type == "cuda" else "gloo",
                timeout=timeout,
                world_size=placement.size,
                rank=placement.rank,
                store=store,
                device_id=device if device.type == "cuda" else None,
            )
        limits = SET_UP_TIMEOUT, timeout, timeout
        return [dist.new_group(backend="gloo", timeout=limit) for limit in limits]


def _take_gpu(placement: Placement) -> torch.device:
    present = torch.cuda.device_count()
    is_bound = present == 1 and "SLURM_LOCALID" in os.environ  # as by --gpus-per-task
    if not is_bound:
        require_gpus(placement.local_size)
    if present > placement.local_size and "LOCAL_WORLD_SIZE" in os.environ:
        log(f"WARNING: {placement.local_size} of this machine's {present} GPUs have a rank.")
    device = torch.device("cuda", 0 if is_bound else placement.local_rank)
    torch.cuda.set_device(device)
    return device


def require_gpus(count: int) -> None:
    present = torch.cuda.device_count()
    require(count <= present, f"{count} GPUs were asked for, but this machine shows {present}.")
