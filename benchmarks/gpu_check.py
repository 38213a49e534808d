"""This runs the GPU tests and every benchmark, with no network: python -m benchmarks.gpu_check

With no GPU, it runs the same code at a small size.
"""

import json
import os
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from jsonargparse import auto_cli

import vitmae
from vit import ViT, ViTConfig
from vit.parallel import cores
from vit.store.run_folder import RunFolder, read_rows
from vit.vision.sources.find import find_images

from . import (
    decode,
    embed,
    finetune_step,
    gpu_leads,
    igpt_sampling,
    loader,
    pretrain_step,
    translator_step,
)
from .photos import write_jpegs
from .race import publish

ROOT = Path(__file__).parent.parent
FAST = ["--config=mae-base-fast", "--augment.growth=[]"]  # at full size, which is its slowest
EIGHT_CORES = ["--train.workers=7"]  # and one for the training process


def gpu_tests() -> str:
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-W",
        "ignore",
        "tests/integration/test_gpu.py",
    ]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stdout[-4000:])
    return done.stdout.splitlines()[-1]


def whole_run(data: str, out: Path, settings: list[str]) -> dict[str, Any]:
    """`vitmae pretrain` from JPEG files. Its second half counts: by then no batch is in stock."""
    command = [sys.executable, "-m", "vitmae", "pretrain", f"--data={data}", f"--out={out}"]
    subprocess.run([*command, "--devices=1", *settings], check=True, stdout=sys.stderr)
    rows = read_rows(RunFolder(out).timings)
    late = rows[len(rows) // 2 :]
    seconds = [1 / row["samples_per_s"] for row in late]
    waited = sum(row["data_wait"] * s for row, s in zip(late, seconds, strict=True))
    speed, data_wait = len(late) / sum(seconds), waited / sum(seconds)
    return {"settings": settings, "images_per_s": round(speed, 1), "data_wait": round(data_wait, 3)}


def packed_run(data: str, folder: Path, settings: list[str]) -> dict[str, Any]:
    vitmae.pack(data, folder / "pack", short_side=256)
    return whole_run(str(folder / "pack"), folder / "run", settings)


def taught_run(data: str, folder: Path, settings: list[str]) -> dict[str, Any]:
    """The teacher has random weights, which cost what trained ones do."""
    size = "base" if torch.cuda.is_available() else "tiny"
    teacher = vitmae.save(ViT(ViTConfig.sized(size)), folder / "teacher")
    return whole_run(data, folder / "run", [f"--teacher={teacher}", *settings])


def repeated(data: str, folder: Path, copies: int) -> str:
    """The same files several times over, by way of links."""
    folder.mkdir()
    for copy in range(copies):
        (folder / str(copy)).symlink_to(Path(data).resolve())
    return str(folder)


def plan(data: str, scratch: Path) -> dict[str, Callable[[], Any]]:
    leads = {
        "step_variants": gpu_leads.step_variants,
        "residual_loss_curves": partial(gpu_leads.residual_loss_curves, data),
        "growth_graphs": gpu_leads.growth_graphs,
        "host_time": gpu_leads.host_time,
        "device_crops": gpu_leads.device_crops,
        "padded_vocabulary": gpu_leads.padded_vocabulary,
    }
    if not torch.cuda.is_available():
        small: dict[str, Any] = {"batch_size": 4, "rounds": 1, "compile": False}
        short = ["--config=mae-demo", "--train.steps=4", "--train.log_every=1"]
        return {
            "tests": gpu_tests,
            "pretrain_step": partial(pretrain_step.run, "mae-demo", **small),
            "finetune_step": partial(finetune_step.run, "finetune-cifar", **small),
            "pretrain_run": partial(whole_run, data, scratch / "run", short),
            "fast_run": partial(
                packed_run, data, scratch / "fast", ["--config=mae-cifar-fast", *short[1:], FAST[1]]
            ),
            "teacher_run": partial(taught_run, data, scratch / "taught", short),
            "embed": partial(embed.run, data, "tiny", rounds=1),
            "translator_step": partial(translator_step.run, batch_size=64, rounds=1, steps=1),
            "decode": partial(decode.run, sentences=1, rounds=1),
            "pretrain_loader": partial(loader.run, data, "pretrain", 64, 2, 1, 1),
            "finetune_loader": partial(loader.run, data, "finetune", rounds=1, passes=1),
            "igpt_sampling": partial(igpt_sampling.run, 1, 2, 2, 1),
        } | leads
    settings = ["--train.steps=48", "--train.log_every=4", "--train.eval_every=48"]
    settings += ["--train.compile=true"]
    many = repeated(data, scratch / "many", max(8000 // len(find_images(data)), 1))
    return {
        "tests": gpu_tests,
        "pretrain_step": partial(pretrain_step.run, fast="mae-base-fast"),
        "finetune_step": finetune_step.run,
        "pretrain_run": partial(whole_run, data, scratch / "run", settings),
        "eight_cores": partial(whole_run, data, scratch / "eight", [*settings, *EIGHT_CORES]),
        "fast_eight_cores": partial(
            whole_run, data, scratch / "fast-eight", [*settings, *FAST, *EIGHT_CORES]
        ),
        "teacher_run": partial(taught_run, data, scratch / "taught", settings),
        "packed_run": partial(packed_run, data, scratch / "packed", settings),
        "fast_run": partial(packed_run, data, scratch / "fast", [*settings, *FAST]),
        "embed": partial(embed.run, many, precision="bf16", rounds=5),
        "translator_step": translator_step.run,
        "decode": decode.run,
        "pretrain_loader": partial(loader.run, data, "pretrain", rounds=5, passes=1),
        "finetune_loader": partial(loader.run, data, "finetune", rounds=5, passes=1),
        "igpt_sampling": igpt_sampling.run,
    } | leads


def run(out: str = "gpu-check.json", data: str | None = None, only: tuple[str, ...] = ()) -> None:
    """Run every part, and exit with an error if any of them failed.

    Args:
        out: The JSON file to write, anew after each part.
        data: A few hundred JPEGs in class folders. By default, some are made.
        only: Names of the parts to run, such as [tests,embed].
    """
    os.environ["HF_HUB_OFFLINE"] = "1"
    results: dict[str, Any] = {"torch": torch.__version__, "cores": cores(), "seconds": {}}
    failed = []
    with TemporaryDirectory() as scratch:
        count = 200 if torch.cuda.is_available() else 10
        data = data or str(write_jpegs(Path(scratch, "photos"), count))
        for name, part in plan(data, Path(scratch)).items():
            if only and name not in only:
                continue
            start = time.monotonic()
            try:
                results[name] = part()
            except Exception:
                results[name] = {"error": traceback.format_exc()}
                failed.append(name)
            results["seconds"][name] = round(time.monotonic() - start)
            Path(out).write_text(json.dumps(results, indent=2) + "\n")
    publish(results)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    auto_cli(run)
