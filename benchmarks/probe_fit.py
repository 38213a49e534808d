"""This times the probe's fit against scikit-learn's: python -m benchmarks.probe_fit"""

import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jsonargparse import auto_cli

from vit import ClassifierConfig, ViTConfig
from vit.train.speed import peak_memory
from vit.vision.data.dataset import ImageDataset
from vit.vision.downstream.features import Features
from vit.vision.downstream.objectives import Classes
from vit.vision.downstream.solver import Solver
from vit.vision.sources.classes import Labels
from vit.vision.sources.index import ImageFiles

from .race import publish

ENCODER = ViTConfig.sized("base")
HELD_OUT = 5000


def features_of(x: np.ndarray, y: np.ndarray) -> Features:
    files = ImageFiles.of(Path("absent"), [f"{n:08}.jpg" for n in range(len(x))])
    labels = Labels(files, [str(k) for k in range(y.max() + 1)], y)
    features = Features(ImageDataset(files, ENCODER, None, labels), x.shape[1:])
    features.rows, features.readable = np.ones(len(x), features.row), np.arange(len(x))
    features.rows["features"] = x
    return features


def overlapping_classes(count: int, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """As in real features, the variance falls by a power law along directions that are mixed."""
    chance, width = np.random.default_rng(0), ENCODER.width
    mixing = (chance.normal(size=(width, width)) / np.arange(1, width + 1)[:, None] ** 0.6).astype(
        np.float32
    )
    centres, y = (
        0.13 * chance.standard_normal((classes, width), np.float32),
        chance.integers(classes, size=count),
    )
    parts = [
        (chance.standard_normal((len(part), width), np.float32) + centres[part]) @ mixing
        for part in np.array_split(y, 50)
    ]
    return np.concatenate([part.astype(np.float16) for part in parts]), y


def run(images: int = 100_000, classes: int = 10, peer: bool = True) -> dict[str, Any]:
    """Both sides standardise, choose a penalty by cross-validation, and fit.

    Args:
        images: Rows of 768 features.
        classes: Number of classes.
        peer: Run scikit-learn's LogisticRegressionCV too.
    """
    x, y = overlapping_classes(images + HELD_OUT, classes)
    features, asked = features_of(x[HELD_OUT:], y[HELD_OUT:]), x[:HELD_OUT].astype(np.float32)
    start, objective = time.monotonic(), Classes(ClassifierConfig(ENCODER, features.labels.classes))
    fit = Solver(features, objective, 0, torch.device("cpu")).fit()
    predicted = (asked @ fit.weight.numpy().T + fit.bias.numpy()).argmax(axis=1)
    found = {"seconds": time.monotonic() - start, "top1": 100 * (predicted == y[:HELD_OUT]).mean()}
    found["peak_memory_gb"] = peak_memory(torch.device("cpu")) / 1e9
    if peer:
        from sklearn.linear_model import LogisticRegressionCV
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler

        start, model = time.monotonic(), make_pipeline(StandardScaler(), LogisticRegressionCV())
        with warnings.catch_warnings(action="ignore"):
            model.fit(x[HELD_OUT:].astype(np.float32), y[HELD_OUT:])
        found["sklearn_seconds"] = time.monotonic() - start
        found["sklearn_top1"] = 100 * model.score(asked, y[:HELD_OUT])
    return {name: round(float(value), 2) for name, value in found.items()}


if __name__ == "__main__":
    publish(auto_cli(run))
