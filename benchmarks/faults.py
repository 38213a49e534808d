"""This soak test plants errors where `soak` kills: python -m benchmarks.faults"""

import multiprocessing
import os
import random
import resource
import shutil
import signal
from collections import Counter
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from jsonargparse import auto_cli

from vit.runtime.launchers import RENDEZVOUS_VARIABLE
from vit.store.run_folder import read_rows

from .race import publish
from .soak import PRELOADED, TASKS, train, write_data

SIGNALS = ("SIGHUP", "SIGTERM", "SIGUSR1", "SIGKILL")
FAULTS = (*SIGNALS, "closed pipe", "data gone", "loader", "forward", "evaluation", "picture")
FAULTS += ("full disk", "power cut")
MAY_LOSE_STEPS = ("SIGKILL", "full disk", "power cut")  # nothing can be written after these


def fail(*_: object) -> None:
    raise ZeroDivisionError("This error was planted.")


def strike(fault: str, run: Any, loader: Any, data: Path) -> None:
    if fault in SIGNALS or fault == "power cut":
        signal.raise_signal(getattr(signal, fault, signal.SIGKILL))
    elif fault == "closed pipe":
        reader, writer = os.pipe()
        os.close(reader)
        os.dup2(writer, 2)
    elif fault == "data gone":
        (data / "images").rename(data / "away")
    elif fault == "loader":
        loader._batches = map(fail, [0])
    elif fault == "full disk":
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, resource.RLIM_INFINITY))
    else:
        setattr(run.task, {"evaluation": "evaluate", "picture": "pictures"}.get(fault, fault), fail)


def rank_main(rank: int, ranks: int, job: tuple[Any, ...], fault: str | None, after: int) -> None:
    from vit.train.loop import Run

    _, data, out, _ = job
    if ranks > 1:
        os.environ |= {
            "RANK": str(rank),
            "WORLD_SIZE": str(ranks),
            RENDEZVOUS_VARIABLE: f"{out}.store",
        }
    finish_step, calls = Run._finish_step, []

    def armed(run: Any, loader: Any) -> None:
        calls.append(run.step)
        if rank == 0:
            out.with_suffix(".done").write_text(str(run.step))
        if fault and len(calls) == after:
            out.with_suffix(".struck").touch()
            strike(fault, run, loader, data)
        finish_step(run, loader)

    Run._finish_step = armed
    train(*job)


def attempt(
    job: tuple[Any, ...], ranks: int, fault: str | None = None, victim: int = 0, after: int = 0
) -> bool:
    """Return whether the run came to its end."""
    _, data, out, _ = job
    for suffix in (".store", ".struck"):
        out.with_suffix(suffix).unlink(missing_ok=True)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    plans = [(rank, ranks, job, fault if rank == victim else None, after) for rank in range(ranks)]
    processes = [context.Process(target=rank_main, args=plan) for plan in plans]
    for process in processes:
        process.start()
    for process in processes:
        process.join(120)
        assert process.exitcode is not None, f"{fault} left a rank hanging."
    if (data / "away").exists():
        shutil.move(data / "away", data / "images")
    is_complete = not any(process.exitcode for process in processes)
    assert is_complete or out.with_suffix(".struck").exists(), out.with_suffix(".log").read_text()
    if fault == "power cut":
        with (out / "metrics.jsonl").open("ab") as log:
            log.write(bytes(100))
    if fault not in MAY_LOSE_STEPS or victim:
        saved = max(int(path.stem[-8:]) for path in (out / "checkpoints").glob("step-*"))
        assert saved == int(out.with_suffix(".done").read_text()), f"{fault} lost steps of {job}."
    return is_complete


def outcome(run: Path) -> tuple[bytes, list[Any]]:
    training = [row for row in read_rows(run / "metrics.jsonl") if "lr" in row]
    return (run / "model/model.safetensors").read_bytes(), training


def run(
    faults: int = 100, seed: int = 0, steps: int = 24, tasks: Sequence[str] = TASKS
) -> dict[str, Any]:
    """After each fault, all finished steps must be saved, and in the end the run must be unbroken.

    Args:
        faults: Faults to plant, over all runs.
        seed: Decides their kinds, steps and ranks.
        steps: Length of each run.
        tasks: They are taken in turn, on one rank and on two.
    """
    chance, struck, finished = random.Random(seed), Counter[str](), Counter[str]()
    with TemporaryDirectory() as scratch:
        write_data(data := Path(scratch))
        for number, (task, ranks) in enumerate(cycle((t, n) for t in tasks for n in (2, 1))):
            if not (unbroken := data / f"{task}-{ranks}").exists():
                attempt((task, data, unbroken, steps), ranks)
            out, is_complete = data / f"run-{number}", False
            while not is_complete:
                fault = chance.choice(FAULTS) if struck.total() < faults else None
                plan = fault, chance.randrange(ranks), chance.randint(2, 5)
                is_complete = attempt((task, data, out, steps), ranks, *plan)
                struck.update([fault] if out.with_suffix(".struck").exists() else [])
            assert outcome(out) == outcome(unbroken), f"{task} differs from its unbroken run."
            finished[f"{ranks} rank"] += 1
            if struck.total() >= faults:
                break
    return {"faults": dict(struck), "runs_equal_to_an_unbroken_one": dict(finished)}


if __name__ == "__main__":
    publish(auto_cli(run))
