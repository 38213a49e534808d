"""This finds the size of run from which compiling pays: python -m benchmarks.compiling RECIPE"""

import os
from dataclasses import replace
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

from jsonargparse import auto_cli

from mae.bench import timed_step
from mae.settings import PretrainConfig
from vit.runtime.device import pick_device, pick_precision
from vit.train.config import TrainConfig
from vit.train.micro_batch import activation_bytes
from vitmae.settings import resolve

from .race import OURS, publish, race


def run(recipe: str, batch_size: int = 128, rounds: int = 9) -> dict[str, Any]:
    """Give the activation bytes of a run in which compiling wins back its own time.

    Args:
        recipe: A pretraining recipe, whose model is timed.
        batch_size: Images in a step.
        rounds: Turns that each contender takes.
    """
    model = resolve(PretrainConfig, recipe, {"data": "unused", "out": "unwritten"}).model.mae()
    device = pick_device()
    train = TrainConfig(batch_size=batch_size, micro_batch=batch_size, compile=False)
    task = timed_step(model, train).stepper.task
    traffic = activation_bytes(task, device, pick_precision("auto", device), set())
    builders = {
        OURS: partial(timed_step, model, replace(train, compile=True)),
        "eager": partial(timed_step, model, train),
    }
    with TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        results = race(builders, batch_size, device, rounds)
    compiled, eager = results["contenders"].values()
    saved = 1 / eager["per_s"] - 1 / compiled["per_s"]
    images = (compiled["warm_up_seconds"] - eager["warm_up_seconds"]) / saved if saved > 0 else None
    return results | {"break_even_bytes": images and f"{images * traffic:.1e}"}


if __name__ == "__main__":
    publish(auto_cli(run))
