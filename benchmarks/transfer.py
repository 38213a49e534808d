"""This holds the default probe and fine-tuning against scikit-learn and a plain timm loop.

Run it on a folder that has flowers/, eurosat/ and elpv/: python -m benchmarks.transfer FOLDER
"""

import json
import math
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import timm
import torch
import torch.nn.functional as F
from jsonargparse import auto_cli
from PIL import Image
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import vitmae
from vit.runtime.device import autocast

from .race import keep_freed_memory, publish

ENCODERS = ("facebook/dinov2-small", "facebook/vit-mae-base", "google/vit-base-patch16-224")
METHODS = ("sklearn", "probe", "timm", "finetune")
BATCH = 32

Split = tuple[list[Path], list[str]]


def splits(root: Path, name: str) -> tuple[Split, Split]:
    """These are 350 flowers, 328 solar cells and 50 satellite tiles to learn from."""
    if name == "elpv":
        rows = [line.split() for line in (root / "elpv/labels.csv").read_text().splitlines()]
        parts = [
            [(root / "elpv" / row[0], f"level {row[1][:4]}") for row in part]
            for part in (rows[::8], rows[3::4])
        ]
    else:
        kept = {"flowers": (slice(None, None, 2), slice(None)), "eurosat": (slice(10), slice(100))}[
            name
        ]
        parts = [
            [
                (path, kind.name)
                for kind in sorted((root / name / split).iterdir())
                for path in sorted(kind.iterdir())[some]
            ]
            for split, some in zip(("train", "val"), kept, strict=True)
        ]
    train, val = (tuple(map(list, zip(*part, strict=True))) for part in parts)
    return train, val


class Peer:
    """This is the encoder in timm, with all images in memory."""

    def __init__(self, encoder: Any, train: Split, val: Split) -> None:
        self.classes, config = sorted(set(train[1])), encoder.config
        with TemporaryDirectory() as scratch:
            folder = vitmae.export(encoder, "timm", Path(scratch) / "timm")
            self.model = timm.create_model(f"local-dir:{folder}", pretrained=True)
        mean, std = (torch.tensor(values)[:, None, None] for values in (config.mean, config.std))

        def tensors(split: Split) -> tuple[torch.Tensor, torch.Tensor]:
            pixels = np.stack(
                [Image.open(path).convert("RGB").resize(config.image_size) for path in split[0]]
            )
            images = (torch.tensor(pixels).permute(0, 3, 1, 2) / 255 - mean) / std
            return images, torch.tensor([self.classes.index(label) for label in split[1]])

        self.train, self.val = tensors(train), tensors(val)

    @torch.no_grad()
    def outputs(self, images: torch.Tensor) -> np.ndarray:
        with autocast(images.device, "auto"):
            return (
                torch.cat([self.model.eval()(part) for part in images.split(BATCH)]).float().numpy()
            )

    def sklearn(self) -> np.ndarray:
        with warnings.catch_warnings(action="ignore"):
            model = make_pipeline(StandardScaler(), LogisticRegressionCV())
            return model.fit(self.outputs(self.train[0]), self.train[1]).predict(
                self.outputs(self.val[0])
            )

    def timm(self, steps: int) -> np.ndarray:
        """It has the class token, AdamW at 1e-4 with a cosine decay, flips, and no crops."""
        self.model.reset_classifier(len(self.classes))
        optimizer = torch.optim.AdamW(
            self.model.train().parameters(), 1e-4, weight_decay=0.05, fused=True
        )
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        images, labels = self.train
        order = torch.cat(
            [torch.randperm(len(labels)) for _ in range(math.ceil(steps * BATCH / len(labels)))]
        )
        for rows in order.split(BATCH)[:steps]:
            batch = images[rows].where(torch.rand(len(rows), 1, 1, 1) < 0.5, images[rows].flip(3))
            with autocast(batch.device, "auto"):
                F.cross_entropy(self.model(batch), labels[rows]).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        return self.outputs(self.val[0]).argmax(axis=1)


def measure(
    method: str, encoder: Any, train: Split, val: Split, steps: int, seed: int, **settings: Any
) -> list[float]:
    """Return top-1, balanced top-1 and seconds."""
    start = time.monotonic()
    if method in ("probe", "finetune"):
        with TemporaryDirectory() as out:
            loop = {"steps": steps, "seed": seed, "eval_every": steps}
            found = getattr(vitmae, method)(
                init=encoder, data=train, val=val, out=out, train=loop, **settings
            ).metrics
        scores = found["val_top1"], found["val_balanced_top1"]
    else:
        torch.manual_seed(seed)
        peer = Peer(encoder, train, val)
        predicted, labels = (
            peer.sklearn() if method == "sklearn" else peer.timm(steps),
            peer.val[1].numpy(),
        )
        scores = (
            100 * (predicted == labels).mean(),
            100 * balanced_accuracy_score(labels, predicted),
        )
    return [round(float(value), 1) for value in (*scores, time.monotonic() - start)]


def run(
    root: Path,
    encoders: Sequence[str] = ENCODERS,
    datasets: Sequence[str] = ("elpv", "flowers", "eurosat"),
    methods: Sequence[str] = METHODS,
    grid: int = 6,
    steps: int = 60,
    seed: int = 0,
) -> dict[str, Any]:
    """Each cell has top-1, balanced top-1 and seconds.

    Args:
        root: It holds the datasets.
        encoders: Hub names or paths.
        datasets: Any of elpv, flowers and eurosat.
        methods: Any of sklearn, probe, timm and finetune.
        grid: Patches along each side of the input.
        steps: Length of both kinds of fine-tuning, in batches of 32.
        seed: Decides the order of the images, the crops and the folds.
    """
    keep_freed_memory()
    results = {}
    for name in encoders:
        side = grid * vitmae.load_encoder(name).config.patch_size
        encoder = vitmae.load_encoder(name, image_size=side)
        for dataset in datasets:
            cell = {m: measure(m, encoder, *splits(root, dataset), steps, seed) for m in methods}
            results[f"{dataset} {name}"] = cell
            print(dataset, name, json.dumps(cell), flush=True)
    return results


if __name__ == "__main__":
    publish(auto_cli(run))
