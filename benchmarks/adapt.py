"""This asks whether adapting the released MAE helps with few labels: python -m benchmarks.adapt"""

import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import numpy as np
from jsonargparse import auto_cli
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import vitmae

from .race import publish

RELEASED = "facebook/vit-mae-base"
LABELS_A_CLASS, DRAWS, RESAMPLES = 10, 30, 300

Dataset = Literal["eurosat", "elpv"]


def images_of(root: Path, name: Dataset) -> list[tuple[list[Path], np.ndarray]]:
    """Return the images to adapt to, those that labels are drawn from, and the held-out ones."""
    if name == "elpv":
        rows = [line.split() for line in (root / "elpv/labels.csv").read_text().splitlines()]
        found = [(root / "elpv" / row[0], float(row[1]) > 0.5) for row in rows]
        parts = [[one for n, one in enumerate(found) if n % 4 != 3], found[::4], found[3::4]]
    else:
        train, val = (sorted((root / name / split).glob("*/*")) for split in ("train", "val"))
        parts = [[(path, path.parent.name) for path in part] for part in (train, train[::10], val)]
    return [([path for path, _ in part], np.array([label for _, label in part])) for part in parts]


def predictions(encoder: Any, known: Any, asked: Any, pool: str) -> np.ndarray:
    """Return, for each draw of a few labels, a probe's answers for the held-out images."""
    x, held_out = (
        vitmae.embed(encoder, part[0], pool=pool, precision="auto")["features"]
        for part in (known, asked)
    )
    random, labels, answers = np.random.default_rng(0), known[1], []
    for _ in range(DRAWS):
        rows = [
            random.permutation(np.flatnonzero(labels == k))[:LABELS_A_CLASS]
            for k in np.unique(labels)
        ]
        probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        answers.append(
            probe.fit(x[np.concatenate(rows)], labels[np.concatenate(rows)]).predict(held_out)
        )
    return np.array(answers)


def gain(new: np.ndarray, old: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    """The interval resamples both the draws of labels and the held-out images."""
    random, gains = np.random.default_rng(0), []
    better = (new == labels).astype(float) - (old == labels)
    for _ in range(RESAMPLES):
        draws, images = (random.integers(size, size=size) for size in better.shape)
        by_image = better[draws][:, images].mean(axis=0)
        gains.append(np.mean([by_image[labels[images] == k].mean() for k in np.unique(labels)]))
    scores = [
        100 * np.mean([balanced_accuracy_score(labels, row) for row in x]) for x in (old, new)
    ]
    interval = (100 * np.percentile(gains, [2.5, 97.5])).round(1).tolist()
    return {
        "released": round(scores[0], 1),
        "adapted": round(scores[1], 1),
        "gain_interval": interval,
    }


def run(
    root: Path,
    dataset: Dataset = "eurosat",
    side: int = 64,
    steps: int = 150,
    trials: list[dict[str, Any]] | None = None,
    pool: str = "cls",
) -> list[dict[str, Any]]:
    """Give the balanced top-1 from ten labels a class, before and after `mae-adapt`.

    Args:
        root: It holds eurosat/ and elpv/. A solar cell is defective or not.
        dataset: Either of those.
        side: The input's side in pixels, for the released and the adapted model alike.
        steps: Length of the adaptation.
        trials: Each has settings that override the recipe's. By default there is one, with none.
        pool: The features to probe.
    """
    unlabelled, known, asked = images_of(root, dataset)
    view = {"image_size": side, "fit": "stretch", "crop_share": 1.0}
    released, results = vitmae.load(RELEASED, **view), []
    before = predictions(released, known, asked, pool)
    for settings in trials or [{}]:
        with TemporaryDirectory() as out:
            start, given = (
                time.monotonic(),
                {"train.steps": steps, "train.compile": False} | settings,
            )
            adapted = vitmae.pretrain(
                "mae-adapt", init=released, data=unlabelled[0], out=out, **given
            ).load()
        seconds = round(time.monotonic() - start)
        found = gain(predictions(adapted, known, asked, pool), before, asked[1])
        results.append({"settings": settings, "seconds": seconds} | found)
        print(json.dumps(results[-1]), flush=True)
    return results


if __name__ == "__main__":
    publish(auto_cli(run))
