"""What pretraining runs are worth, against their time: python -m benchmarks.quality --help"""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any

from jsonargparse import auto_cli

import vitmae

from .race import publish

MEASURES = {"probe": "quick probe, top-1", "finetuned": "fine-tuned, top-1"}


def pretrain(flags: list[str], out: Path) -> float:
    """The command's wall time, from its start-up and with an empty compiler cache."""
    if out.exists():
        sys.exit(f"{out} holds a run that was not timed to its end. Remove it.")
    command = [sys.executable, "-m", "vitmae", "pretrain", *flags, f"--out={out}"]
    with TemporaryDirectory() as cache:
        began = time.monotonic()
        environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": cache}
        subprocess.run(command, check=True, stdout=sys.stderr, env=environment)
        return round(time.monotonic() - began, 1)


def score(measure: str, folder: Path, labelled: str, test: str, seed: int) -> float:
    settings = {"init": folder / "pretrain", "data": labelled, "val": test, "out": folder / measure}
    if measure == "probe":
        run = vitmae.probe("probe-sweep", **settings, model={"pool": "mean"}, train={"seed": seed})
    else:
        train = {"seed": seed, "eval_every": 10**9, "compile": False}
        run = vitmae.finetune("finetune-cifar", **settings, train=train)
    return round(run.metrics["val_top1"], 2)


def draw(results: dict[str, list[dict[str, Any]]], picture: str) -> None:
    """A line for each recipe: the first word of a run's flags. A dot for each seed."""
    from matplotlib.figure import Figure

    figure = Figure((8, 3.2), layout="constrained")
    for axes, (measure, title) in zip(figure.subplots(1, 2), MEASURES.items(), strict=True):
        lines: dict[str, list[list[tuple[float, float]]]] = {}
        for flags, seeds in results.items():
            if points := [(row["seconds"] / 60, row[measure]) for row in seeds if measure in row]:
                lines.setdefault(flags.split()[0], []).append(points)
        for recipe, runs in lines.items():
            means = sorted(tuple(map(mean, zip(*points, strict=True))) for points in runs)
            (line,) = axes.plot(*zip(*means, strict=True), label=recipe)
            dots = zip(*(point for points in runs for point in points), strict=True)
            axes.scatter(*dots, s=14, color=line.get_color())
        axes.set(xlabel="minutes of pretraining", title=title)
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(picture, dpi=110)


def run(
    data: str,
    labelled: str,
    test: str,
    out: str,
    runs: list[str],
    seeds: tuple[int, ...] = (0, 1),
    measures: tuple[str, ...] = tuple(MEASURES),
    picture: str | None = None,
) -> dict[str, list[dict[str, Any]]]:
    """Pretrain, then probe and fine-tune. What is in `out` already is not done again.

    Args:
        data: The images to pretrain on.
        labelled: Class folders to probe and fine-tune on.
        test: Class folders to score on.
        out: The folder for the runs and their figures.
        runs: Each is a recipe and its flags, such as "mae-cifar --train.epochs=20".
        seeds: Each run is done with each.
        measures: probe, finetuned or both.
        picture: A file for the plot of accuracy against time.
    """
    results: dict[str, list[dict[str, Any]]] = {flags: [] for flags in runs}
    for seed in seeds:
        for flags in runs:
            folder = Path(out, re.sub(r"\s|--\w+\.", "_", flags.strip()), f"seed-{seed}")
            stored = folder / "figures.json"
            row = json.loads(stored.read_text()) if stored.exists() else {}
            given = [*f"--config={flags}".split(), f"--data={data}", f"--train.seed={seed}"]
            for name in ("seconds", *measures):
                if name not in row and name == "seconds":
                    row[name] = pretrain(given, folder / "pretrain")
                elif name not in row:
                    row[name] = score(name, folder, labelled, test, seed)
                stored.write_text(json.dumps(row))
            results[flags].append(row)
    if picture:
        draw(results, picture)
    return results


if __name__ == "__main__":
    publish(auto_cli(run, as_positional=False))
