"""This module runs a job on N devices, with one process for each, as torchrun would start them.

The ranks run this module and not the caller's script, which therefore needs no `__main__` guard.
"""

import math
import os
import pickle
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import cloudpickle
import torch

from vit.errors import LostRank, PeerFailed, Stopped, UserError, describe_error, require
from vit.parallel import cores

from .config import Device
from .device import pick_device
from .distributed import joined, require_gpus
from .launchers import RENDEZVOUS_VARIABLE, Placement, find_placement
from .signals import STOP_SIGNALS, handling_stop_signals
from .world import World

T = TypeVar("T")

GRACE_SECONDS = 5  # for the other ranks to end by themselves, once one has failed
MAIN_GRACE_SECONDS = 120  # rank 0 may be saving, and its watchdog ends it otherwise


def launch(
    job: Callable[[World], T], devices: int | None, device: Device, timeout_minutes: float = 30
) -> T:
    """Return the first rank's result of `job`. Under a launcher, this process may be one rank."""
    chosen, placement = pick_device(device), find_placement()
    gpus = torch.cuda.device_count() if chosen.type == "cuda" else 0
    ranks = devices or max(gpus, 1)
    if placement and placement.is_per_device:
        require(
            devices or gpus <= placement.local_size or "RANK" in os.environ,
            f"srun started {placement.local_size} tasks on a machine with {gpus} GPUs. Start one "
            f"task for each GPU or each machine, or confirm with --devices {placement.local_size}.",
        )
        ranks = 1
    if ranks == 1:
        with joined(chosen, placement, timedelta(minutes=timeout_minutes)) as world:
            return job(world)
    if gpus:
        require_gpus(ranks)
    with TemporaryDirectory(prefix="vitmae-") as scratch:
        mailbox = Path(scratch)
        try:
            with (mailbox / "job").open("wb") as file:
                cloudpickle.dump((job, device, timeout_minutes), file)
        except (TypeError, pickle.PicklingError) as error:
            raise UserError(f"The job cannot be sent to other processes: {error}") from None
        codes = _supervise([_start(rank, ranks, mailbox, placement) for rank in range(ranks)])
        outcomes = [pickle.loads(path.read_bytes()) for path in sorted(mailbox.glob("outcome-*"))]
    return _result(outcomes, codes)


def _result(outcomes: list[Any], codes: list[int]) -> Any:
    errors = [outcome for outcome in outcomes if isinstance(outcome, BaseException)]
    for error in errors:
        if not isinstance(error, LostRank | PeerFailed):  # those only echo another rank's trouble
            raise error
    for number in STOP_SIGNALS:
        if -number in codes:  # before the loop had taken over that signal
            raise Stopped(number, None)
    if errors and len(outcomes) == len(codes):
        raise errors[0]
    require(
        not any(codes),
        f"A rank died or hung (exit codes {codes}). -9 often means that memory ran out. "
        "Run the same command again to resume.",
    )
    return outcomes[0]


def _start(
    rank: int, ranks: int, mailbox: Path, machine: Placement | None
) -> subprocess.Popen[bytes]:
    settings: dict[str, object] = {
        "RANK": rank + (machine.rank * ranks if machine else 0),
        "LOCAL_RANK": rank,
        "WORLD_SIZE": ranks * (machine.size if machine else 1),
        "LOCAL_WORLD_SIZE": ranks,
        "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", max(cores() // ranks, 1)),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    if machine is None:
        settings[RENDEZVOUS_VARIABLE] = mailbox / "rendezvous"
    elif machine.master:
        settings["MASTER_ADDR"], settings["MASTER_PORT"] = machine.master
    # In a session of its own, a rank hears each signal once: when we pass it on.
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, str(mailbox)],
        env=os.environ | {name: str(value) for name, value in settings.items()},
        stdin=subprocess.PIPE,
        start_new_session=True,
    )


def _supervise(ranks: list[subprocess.Popen[bytes]]) -> list[int]:
    def pass_on(number: int) -> None:
        for rank in ranks:
            rank.send_signal(number)

    failed_at = math.inf
    with handling_stop_signals(pass_on):
        while None in (codes := [rank.poll() for rank in ranks]):
            if any(codes):
                failed_at = min(failed_at, time.monotonic())
            grace = MAIN_GRACE_SECONDS if codes[0] is None else GRACE_SECONDS
            if time.monotonic() > failed_at + grace:
                break
            time.sleep(0.05)
    for rank in ranks:
        rank.kill()
        rank.communicate()
    return [rank.returncode for rank in ranks]


def _serve(mailbox: Path) -> None:
    def die_with_launcher() -> None:
        os.read(0, 1)  # returns when the launcher's end of the pipe closes
        os._exit(1)

    threading.Thread(target=die_with_launcher, daemon=True).start()
    rank = int(os.environ["RANK"])
    try:
        with (mailbox / "job").open("rb") as file:
            job, device, timeout_minutes = pickle.load(file)
        outcome = launch(job, 1, device, timeout_minutes)
    except BaseException as error:
        outcome = _portable(error, rank)
    (draft := mailbox / f"draft-{rank}").write_bytes(cloudpickle.dumps(outcome))
    draft.rename(mailbox / f"outcome-{rank:05}")
    with suppress(OSError):
        sys.stdout.flush()
    if isinstance(outcome, BaseException) and not isinstance(outcome, Stopped):
        os._exit(1)  # an orderly exit could wait for collectives that will never end


def _portable(error: BaseException, rank: int) -> Any:
    """Return an error that can be raised in the launcher, with the rank's traceback as a note."""
    trace = "".join(traceback.format_exception(error))
    try:
        pickle.loads(cloudpickle.dumps(error))
    except Exception:
        error = RuntimeError(describe_error(error))
    if not isinstance(error, UserError | Stopped | OSError):
        error.add_note(f"It was raised on rank {rank}:\n{trace}")
    return error


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
