"""This module times the loop's own pretraining step, on a batch that is already on the device."""

import statistics
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from vit.data.dataset import Batch, Indices
from vit.train.config import OptimConfig, TrainConfig
from vit.train.speed import TimedStep, measured_peak_flops, peak_memory, seconds_for
from vit.vision.sources.index import ImageFiles

from .config import MAEConfig
from .data import MaskedImages
from .model import MAE
from .task import Pretraining

ROUNDS = 5
SECONDS_PER_ROUND = 1


class Noise(MaskedImages):
    def load(self, indices: Indices) -> Batch:
        shape = (len(indices), *self.model.image_size, self.model.channels)
        images = torch.randint(256, shape, dtype=torch.uint8).permute(0, 3, 1, 2)
        return Batch(self.complete({"images": images}, indices), {})


def timed_step(model: MAEConfig, train: TrainConfig, optim: OptimConfig | None = None) -> TimedStep:
    return TimedStep(
        Pretraining(MAE(model), Noise(ImageFiles.of(Path(), ["noise"]), model)), train, optim
    )


def bench(model: MAEConfig, train: TrainConfig) -> dict[str, Any]:
    step = timed_step(model, train)
    device, layout = step.device, step.layout
    first = seconds_for(step, device)
    seconds_for(step, device, 2)  # on a GPU, these capture the graph
    repeats = max(round(SECONDS_PER_ROUND / seconds_for(step, device)), 1)
    seconds = statistics.median(seconds_for(step, device, repeats) for _ in range(ROUNDS))
    memory = peak_memory(device)
    peak = measured_peak_flops(device, layout.precision)
    speed = layout.micro_batch / seconds
    return {
        key: asdict(layout)[key] for key in ("device", "precision", "compiled", "micro_batch")
    } | {
        "images_per_s": speed,
        "mfu": speed * model.training_flops / peak,
        "peak_tflops": peak / 1e12,
        "peak_memory_gb": memory / 1e9,
        "first_step_seconds": first,
    }
