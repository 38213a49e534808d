"""Runs a job on N devices: one process each, as torchrun would start them.

The ranks run this module and not the caller's script, which therefore needs no `__main__` guard.
"""

import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import torch

from vit.errors import Stopped, UserError
from vit.parallel import cores

from .config import Device
from .device import pick_device
from .distributed import RENDEZVOUS_VARIABLE, LostRank, World, is_rank, joined, require_gpus
from .signals import STOP_SIGNALS, handling_stop_signals

T = TypeVar("T")

GRACE_SECONDS = 5  # for the other ranks to end by themselves, once one has failed


def launch(job: Callable[[World], T], devices: int | None, device: Device) -> T:
    """Rank 0's result of `job`, which must pickle. Under torchrun, this process is one rank."""
    chosen = pick_device(device)
    ranks = devices or (torch.cuda.device_count() if chosen.type == "cuda" else 1)
    if is_rank() or ranks == 1:
        with joined(chosen) as world:
            return job(world)
    if chosen.type == "cuda":
        require_gpus(ranks)
    with TemporaryDirectory(prefix="vitmae-") as scratch:
        mailbox = Path(scratch)
        (mailbox / "job").write_bytes(pickle.dumps((job, device)))
        codes = _supervise([_start(rank, ranks, mailbox) for rank in range(ranks)])
        outcomes = [pickle.loads(path.read_bytes()) for path in sorted(mailbox.glob("outcome-*"))]
    for outcome in outcomes:
        # Losing touch is only the echo of another rank's trouble.
        if isinstance(outcome, BaseException) and not isinstance(outcome, LostRank):
            raise outcome
    for number in STOP_SIGNALS:
        if -number in codes:  # before the loop had taken over that signal
            raise Stopped(number, None)
    if any(codes):
        raise UserError(f"A rank died (exit codes {codes}). Run the same command again to resume.")
    return outcomes[0]


def _start(rank: int, ranks: int, mailbox: Path) -> subprocess.Popen[bytes]:
    settings = {
        "RANK": rank,
        "LOCAL_RANK": rank,
        "WORLD_SIZE": ranks,
        "LOCAL_WORLD_SIZE": ranks,
        "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", max(cores() // ranks, 1)),
        "PYTHONPATH": os.pathsep.join(sys.path),
        RENDEZVOUS_VARIABLE: (mailbox / "rendezvous").as_uri(),
    }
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

    deadline = float("inf")
    with handling_stop_signals(pass_on):
        while None in (codes := [rank.poll() for rank in ranks]) and time.monotonic() < deadline:
            if any(codes):
                deadline = min(deadline, time.monotonic() + GRACE_SECONDS)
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
    job, device = pickle.loads((mailbox / "job").read_bytes())
    report = mailbox / f"outcome-{int(os.environ['RANK']):05}"
    outcome: Any
    try:
        outcome = launch(job, None, device)
    except (UserError, Stopped, OSError, KeyboardInterrupt) as error:
        outcome = error
    report.write_bytes(pickle.dumps(outcome))
    sys.exit(isinstance(outcome, UserError | OSError | KeyboardInterrupt))


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
