"""The quick probe's memory at ImageNet's size: python -m benchmarks.probe_memory --help

Random features stand in for the encoder's, which would take a CPU days. All else is the real run.
"""

import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from jsonargparse import auto_cli

from vit import Classifier, ClassifierConfig, ViTConfig
from vit.train.speed import peak_memory
from vit.train.start import train
from vit.vision.data.dataset import ImageDataset
from vit.vision.downstream.features import ROWS_AT_ONCE, Features
from vit.vision.downstream.probe import QuickProbe
from vit.vision.downstream.settings import ProbeConfig
from vit.vision.sources.classes import read_labels
from vit.vision.sources.index import ImageFiles
from vitmae.settings import resolve

from .race import publish

CLASSES = 1000
ENCODER = ViTConfig.sized("base")


class RandomFeatures(Features):
    def __init__(self, count: int) -> None:
        names = [f"n{index * CLASSES // count:08}/{index:08}.JPEG" for index in range(count)]
        files = ImageFiles.of(Path("absent"), names)
        super().__init__(ImageDataset(files, ENCODER, None, read_labels(files)), ENCODER.width)

    def _write_share(self, model: Any, path: Path, evaluator: Any) -> None:
        with path.open("r+b") as file:
            for start in range(0, len(self), ROWS_AT_ONCE):
                rows = np.ones(min(ROWS_AT_ONCE, len(self) - start), self.row)
                rows["features"] = torch.randn(len(rows), ENCODER.width).half().numpy()
                file.write(rows.tobytes())


def build_task(images: int, held_out: int, config: ProbeConfig) -> QuickProbe:
    data, val = RandomFeatures(images), RandomFeatures(held_out)
    model = Classifier(ClassifierConfig(ENCODER, data.images.classes))
    return QuickProbe(model, data, val, config, None)


def run(images: int = 1_281_167, held_out: int = 2000, steps: int = 50) -> dict[str, Any]:
    """Peak resident memory, with the mapped feature file counted in.

    Args:
        images: Training images.
        held_out: Images to score, at least 1,000. k-NN compares each with every training image.
        steps: Training steps. Memory does not grow with them.
    """
    start = time.monotonic()
    with TemporaryDirectory() as scratch:
        settings = {"data": "absent", "out": scratch, "train": {"steps": steps, "device": "cpu"}}
        train(partial(build_task, images, held_out), resolve(ProbeConfig, "probe-quick", settings))
    memory, seconds = peak_memory(torch.device("cpu")), time.monotonic() - start
    return {"images": images, "peak_memory_gb": round(memory / 1e9, 2), "seconds": round(seconds)}


if __name__ == "__main__":
    publish(auto_cli(run))
