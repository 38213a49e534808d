"""Kills runs at random moments, and checks that nothing is lost: python -m benchmarks.soak"""

import multiprocessing
import os
import random
import shutil
import signal
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from jsonargparse import auto_cli
from PIL import Image

import vitmae

from .race import publish

TASKS = ("pretrain", "finetune", "probe", "paper probe", "train_translator", "train_lm")
MOMENTS = ("any time", "any time", "in a save")
# Runs are forked from a server that has done the slow imports.
PRELOADED = [
    "torch._dynamo",
    "mae.task",
    "vit.vision.downstream.finetune",
    "vit.vision.downstream.probing",
    "vit.text.translation.task",
    "vit.text.lm.task",
]


def write_data(folder: Path) -> None:
    chance = np.random.default_rng(0)
    for number in range(45):
        (folder / f"images/{number % 3}").mkdir(parents=True, exist_ok=True)
        pixels = chance.integers(0, 128, (20, 24, 3)) + 127 * np.eye(3)[number % 3]
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"images/{number % 3}/{number}.png")
    shutil.copytree(folder / "images", folder / "held-out")
    rows = [" ".join(chance.choice(list("abcdefg"), chance.integers(1, 9))) for _ in range(200)]
    for name, lines in (("train", rows), ("val", rows[:4])):
        (folder / f"{name}.tsv").write_text("".join(f"{row}\t{row.upper()}\n" for row in lines))


def train(task: str, data: Path, out: Path, steps: int) -> None:
    """Each task with all that it has of dropout, augmentation, averaging and accumulation."""
    os.setsid()
    os.environ["VITMAE_CACHE"] = str(out.with_suffix(".cache"))
    os.dup2(os.open(out.with_suffix(".log"), os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    shape = {"width": 32, "depth": 2, "heads": 2}
    cadence = {"steps": steps, "log_every": 2, "save_every": 3, "eval_every": 10}
    loop = cadence | {"device": "cpu", "batch_size": 8, "micro_batch": 4, "workers": 1}
    settings: dict[str, Any] = {"data": data / "images", "val": data / "held-out", "out": out}
    settings |= {"model": shape | {"patch_size": 4, "image_size": 16}, "train": loop}
    if task == "pretrain":
        settings["cache_gb"] = 0  # so that it misses data that is gone
        settings["model"] |= {"decoder_width": 16, "decoder_depth": 1, "decoder_heads": 2}
        settings["augment"] = {"masks": 2, "growth": [[0.75, 0.5]]}
    elif task == "finetune":
        settings |= {"config": "finetune-base", "optim": {"ema": 0.9}}
    elif task == "probe":
        settings["model"]["pool"] = "attention"  # the linear probe has no steps to interrupt
    elif task == "paper probe":
        task, settings["config"] = "probe", "probe-imagenet"
    elif task == "train_translator":
        settings |= {"data": data / "train.tsv", "val": data / "val.tsv", "model": shape}
        settings |= {"source": "en", "target": "de", "optim": {"average_last": 3}}
        settings["train"] |= {"batch_size": 128, "micro_batch": 64}
    elif task == "train_lm":
        settings |= {"config": "bert-tiny", "data": data / "train.tsv", "val": data / "val.tsv"}
        settings["model"] = shape | {"context": 16, "dropout": 0.1}
    getattr(vitmae, task)(**settings)


def outcome(run: Path) -> dict[str, bytes]:
    files = (run / "metrics.jsonl", *(run / "model").iterdir())
    return {path.name: path.read_bytes() for path in files}


def run(
    kills: int = 100, seed: int = 0, steps: int = 40, tasks: Sequence[str] = TASKS
) -> dict[str, Any]:
    """Each run is killed and restarted until it ends. It must then equal an unbroken run.

    Args:
        kills: SIGKILLs to deliver, over all runs.
        seed: Decides the delays.
        steps: Length of each run.
        tasks: Taken in turn.
    """
    context, chance = multiprocessing.get_context("forkserver"), random.Random(seed)
    context.set_forkserver_preload(PRELOADED)
    landed, finished, seconds = Counter[str](), Counter[str](), {}
    with TemporaryDirectory() as scratch:
        write_data(data := Path(scratch))

        def attempt(task: str, out: Path, moment: str | None) -> bool:
            """Whether the run came to its end."""
            process = context.Process(target=train, args=(task, data, out, steps))
            earlier = _drafts(out)
            process.start()
            start = time.monotonic()
            process.join(chance.uniform(0.02, 0.6) * seconds[task] if moment else None)
            while moment == "in a save" and process.is_alive() and not _drafts(out) - earlier:
                time.sleep(0.0005)
            if process.is_alive():
                os.kill(process.pid, signal.SIGKILL)
            process.join()
            seconds.setdefault(task, time.monotonic() - start)
            if process.exitcode == -signal.SIGKILL:
                landed["in a save" if _drafts(out) - earlier else "elsewhere"] += 1
            elif process.exitcode:
                raise RuntimeError(out.with_suffix(".log").read_text())
            return process.exitcode == 0

        for number, task in enumerate(cycle(tasks)):
            if task not in seconds:
                attempt(task, data / task, None)
            out, quota = (
                data / f"run-{number}",
                min(landed.total() + -(-kills // len(tasks)), kills),
            )
            while not attempt(
                task, out, chance.choice(MOMENTS) if landed.total() < quota else None
            ):
                pass
            if outcome(out) != outcome(data / task):
                raise AssertionError(f"{task} differs from its unbroken run")
            finished[task] += 1
            if landed.total() >= kills:
                break
    return {"kills": dict(landed), "runs_equal_to_an_unbroken_one": dict(finished)}


def _drafts(run: Path) -> set[tuple[Path, int]]:
    """Checkpoints that are being written, or whose writer was killed."""
    drafts = set()
    for path in (run / "checkpoints").glob(".step-*.partial"):
        with suppress(FileNotFoundError):
            drafts.add((path, path.stat().st_mtime_ns))
    return drafts


if __name__ == "__main__":
    publish(auto_cli(run))
