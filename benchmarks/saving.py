"""What a checkpoint costs a run: python -m benchmarks.saving --help"""

import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from jsonargparse import auto_cli

from mae.bench import timed_step
from mae.settings import PretrainConfig
from vit.store.checkpoint import Checkpoint, Saver, newest_intact
from vit.train.config import TrainConfig
from vit.train.speed import seconds_for
from vitmae.settings import resolve

from .race import publish


def run(
    recipe: str = "mae-base", batch_size: int = 4, steps: int = 4, rounds: int = 5
) -> dict[str, Any]:
    """Steps with a save among them, against steps without, in turn.

    Args:
        recipe: The one whose model is saved.
        batch_size: Images a step.
        steps: In a turn. If the save outlasts them, the rest of it counts as lost time.
        rounds: Turns of each kind.
    """
    model = resolve(PretrainConfig, recipe, {"data": "unused", "out": "unwritten"}).model.mae()
    train = TrainConfig(batch_size=batch_size, compile=False)
    step, lost, paused = timed_step(model, train), [], []
    seconds_for(step, step.device, 3)
    with TemporaryDirectory() as scratch:
        saver = Saver(Path(scratch))
        for number in range(rounds):
            plain = steps * seconds_for(step, step.device, steps)
            began = time.perf_counter()
            saver.start(Checkpoint({"step": number}, step.stepper.state()))
            paused.append(time.perf_counter() - began)
            seconds_for(step, step.device, steps)
            saver.wait()
            lost.append(time.perf_counter() - began - plain)
        began = time.perf_counter()
        path, _ = newest_intact(Path(scratch))
        reading, size = time.perf_counter() - began, path.stat().st_size
    return {
        "checkpoint_gb": round(size / 1e9, 2),
        "seconds_paused": round(statistics.median(paused), 2),
        "seconds_lost": round(statistics.median(lost), 2),
        "seconds_lost_range": [round(min(lost), 2), round(max(lost), 2)],
        "share_of_training": round(statistics.median(lost) / (60 * train.save_minutes), 4),
        "seconds_to_read_and_verify": round(reading, 2),
    }


if __name__ == "__main__":
    publish(auto_cli(run))
