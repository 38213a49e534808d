"""What a run records as it goes. Only rank 0 has one of these."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from PIL.Image import Image

from vit.console import log
from vit.files import atomic_write, flush
from vit.store.run_folder import Row, RunFolder, is_evaluation, read_rows
from vit.train.config import RunConfig

from .report import write_report
from .trackers import TensorBoard, Tracker, WandB


class Logs:
    def __init__(self, folder: RunFolder, config: RunConfig, step: int, evaluated: int) -> None:
        """Forgets what was logged after the checkpoint at `step`: it is about to happen again."""
        self.folder = folder
        for path in (folder.metrics, folder.timings):
            kept = [
                row
                for row in read_rows(path)
                if row["step"] <= (evaluated if is_evaluation(row) else step)
            ]
            with atomic_write(path) as draft:
                draft.write_text("".join(map(_line, kept)))
        for picture in folder.pictures.glob(f"*-{8 * '[0-9]'}.png"):
            if int(picture.stem[-8:]) > evaluated:
                picture.unlink()
        self._unwritten = {folder.metrics: bytearray(), folder.timings: bytearray()}
        self.mirrors = []
        if config.log.wandb:
            project, settings = config.log.wandb_project, asdict(config)
            self.mirrors.append(Tracker("wandb", lambda: WandB(folder.path, project, settings)))
        if config.log.tensorboard:
            self.mirrors.append(Tracker("TensorBoard", lambda: TensorBoard(folder.path, step)))

    def metrics(self, row: Row) -> None:
        """Figures that repeat exactly when the run does."""
        self._append(self.folder.metrics, row)

    def evaluation(self, step: int, figures: dict[str, Any]) -> None:
        plain = {k: v for k, v in figures.items() if not isinstance(v, list | dict)}
        self.metrics({"step": step} | plain)
        if len(plain) < len(figures):
            with _optional("evaluation.json"), atomic_write(self.folder.evaluation) as draft:
                draft.write_text(json.dumps({"step": step} | figures))

    def report(self) -> None:
        with _optional("The report"):
            write_report([self.folder.path], self.folder.report)

    def timings(self, row: Row) -> None:
        self._append(self.folder.timings, row)

    def picture(self, step: int, name: str, picture: Image) -> None:
        path = self.folder.pictures / f"{name}-{step:08}.png"
        with _optional("A picture"), atomic_write(path) as draft:
            picture.save(draft)
        for mirror in self.mirrors:
            mirror.send(step, {name: picture})

    def flush(self) -> None:
        """Put every row so far on the disk, or raise an OSError."""
        for path in self._unwritten:
            self._write(path)
            flush(path)

    def close(self) -> None:
        for mirror in self.mirrors:
            mirror.close()

    def _append(self, path: Path, row: Row) -> None:
        self._unwritten[path] += _line(row).encode()
        with suppress(OSError):  # it is tried again with each row, and must succeed by a checkpoint
            self._write(path)
        numbers = {k: v for k, v in row.items() if isinstance(v, int | float) and k != "step"}
        for mirror in self.mirrors:
            mirror.send(row["step"], numbers)

    def _write(self, path: Path) -> None:
        unwritten = self._unwritten[path]
        try:
            with path.open("ab", buffering=0) as file:
                while unwritten:
                    del unwritten[: file.write(unwritten)]
        except OSError as error:
            raise OSError(
                f"Could not write {path}: {error}. Earlier checkpoints are kept."
            ) from None


@contextmanager
def _optional(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log(f"WARNING: {what} could not be written, and the run goes on: {error}")


def _line(row: Row) -> str:
    # JSON has no NaN.
    valid = {
        k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in row.items()
    }
    return json.dumps(valid) + "\n"
