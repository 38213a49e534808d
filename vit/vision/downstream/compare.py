"""This module puts several encoders under one probe, beside an untrained one."""

import copy
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from PIL.Image import Image

from vit.console import log
from vit.inputs import ModelSource, is_path, named
from vit.runtime.generators import generators_restored, seed_generators
from vit.vision.config import ViTConfig
from vit.vision.convert.loading import read_vit
from vit.vision.model import ViT
from vit.vision.pictures.charts import bar_chart

from .objectives import OBJECTIVES
from .probing import probe
from .settings import ProbeConfig

TITLES = {
    "top1": "top-1, %",
    "map": "mean average precision, %",
    "r2": "R squared",
    "miou": "mIoU, %",
}


@dataclass(frozen=True)
class Comparison:
    metric: str  # the score that the picture shows. Each row has it, with `_low` and `_high`
    rows: list[dict[str, Any]]  # a `model` and its held-out scores; the untrained one is last
    picture: Image


def compare(models: Sequence[ModelSource], config: ProbeConfig) -> Comparison:
    """Each probe is a run of its own below `config.out`, so a comparison resumes."""
    shapes = [ViTConfig(**read_vit(model, config.model).config["encoder"]) for model in models]
    with generators_restored():
        seed_generators(config.train.seed)
        untrained = ViT(shapes[0])
    names = [
        os.fspath(m) if is_path(m) else f"{type(m).__name__} {n}" for n, m in enumerate(models, 1)
    ]
    entries = zip([*names, "untrained"], [*models, untrained], [*shapes, shapes[0]], strict=True)
    rows = []
    for number, (name, model, shape) in enumerate(entries, 1):
        options = copy.copy(config.model)
        for fact in ("heads", "activation"):  # they are for the files that do not state them
            vars(options)[fact] = getattr(shape, fact)
        if size := getattr(options, "image_size", None):  # each model needs whole patches
            sides = (size, size) if isinstance(size, int) else size
            size = tuple(
                max(round(side / shape.patch_size), 1) * shape.patch_size for side in sides
            )
            vars(options)["image_size"] = size
        height, width = size or shape.image_size
        log(f"Probing {name}, at {width}×{height} px.")
        out = str(Path(config.out) / f"probe-{number}")
        found = probe(replace(config, init=named(model), out=out, model=options)).metrics
        scores = {k.removeprefix("val_"): v for k, v in found.items() if k.startswith("val_")}
        rows.append({"model": name, **scores})
    metric = OBJECTIVES[config.task or "classification"].main
    bars = [(r["model"], r[metric], (r[f"{metric}_low"], r[f"{metric}_high"])) for r in rows]
    baseline = "always the same answer", rows[0][f"baseline_{metric}"]
    title = f"Held-out {TITLES[metric]}, with 95% intervals, on {rows[0]['count']:,} images"
    return Comparison(metric, rows, bar_chart(title, bars, baseline))
