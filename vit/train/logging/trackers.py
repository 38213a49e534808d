"""Trackers copy the log to wandb and TensorBoard. Training never waits or fails with them."""

import os
import queue
import threading
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL.Image import Image

from vit.console import log

Values = Mapping[str, float | Image]

SECONDS_TO_FINISH = 20  # inside the 30 s that torchrun allows after SIGTERM


class WandB:
    def __init__(self, folder: Path, project: str, settings: dict[str, Any]) -> None:
        import wandb

        self.wandb = wandb
        id_file = folder / "wandb-id"
        if not id_file.exists():
            id_file.write_text(uuid.uuid4().hex[:16])
        self.run = wandb.init(
            project=project,
            name=os.environ.get("WANDB_NAME", folder.resolve().name),
            id=id_file.read_text(),
            resume="allow",
            reinit="create_new",  # the caller may have a run of its own
            dir=folder,
            config=settings,
            settings=wandb.Settings(console="off", quiet=True, login_timeout=1),
        )
        # wandb drops rows whose own step goes backwards, as ours does after a resume.
        self.run.define_metric("*", step_metric="step")

    def write(self, step: int, values: Values) -> None:
        row = {k: self.wandb.Image(v) if isinstance(v, Image) else v for k, v in values.items()}
        self.run.log(row | {"step": step})

    def close(self) -> None:
        self.run.finish()


class TensorBoard:
    def __init__(self, folder: Path, resumed_at: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self.writer = SummaryWriter(str(folder / "tensorboard"), purge_step=resumed_at + 1)

    def write(self, step: int, values: Values) -> None:
        for name, value in values.items():
            if isinstance(value, Image):
                self.writer.add_image(name, np.asarray(value), step, dataformats="HWC")
            else:
                self.writer.add_scalar(name, value, step)

    def close(self) -> None:
        self.writer.close()


class Tracker:
    """This feeds a tracker from a thread of its own."""

    def __init__(self, name: str, connect: Callable[[], WandB | TensorBoard]) -> None:
        self.name = name
        self._rows: queue.SimpleQueue[tuple[int, Values] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, args=[connect], daemon=True)
        self._thread.start()

    def send(self, step: int, values: Values) -> None:
        if self._thread.is_alive():
            self._rows.put((step, values))

    def close(self) -> None:
        self._rows.put(None)
        self._thread.join(SECONDS_TO_FINISH)
        if self._thread.is_alive():
            log(f"{self.name} has not caught up, and is left behind. metrics.jsonl is complete.")

    def _serve(self, connect: Callable[[], WandB | TensorBoard]) -> None:
        try:
            tracker = connect()
            while row := self._rows.get():
                tracker.write(*row)
            tracker.close()
        except Exception as error:
            log(f"{self.name} failed, and the run goes on without it: {error}")
