"""The logs are what a run records as it goes. Only rank 0 has them."""

import json
import math
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from PIL.Image import Image

from vit.console import warning_on_error
from vit.files import atomic_write, flush
from vit.results import is_our_file, save_picture
from vit.store.origins import origins_of
from vit.store.run_folder import Row, RunFolder, as_stored, is_evaluation, read_rows
from vit.train.config import LoopConfig

from .report import pictures_in, write_report
from .summary import About
from .trackers import TensorBoard, Tracker, WandB


class Logs:
    def __init__(
        self,
        folder: RunFolder,
        config: LoopConfig,
        step: int,
        evaluated: int,
        about: About,
    ) -> None:
        """Forget what was logged after the checkpoint at `step`: it is about to happen again."""
        self.folder = folder
        for path in (folder.metrics, folder.timings):
            kept = [
                row
                for row in read_rows(path)
                if row["step"] <= (evaluated if is_evaluation(row) else step)
            ]
            with atomic_write(path) as draft:
                draft.write_text("".join(map(_line, kept)))
        for drawn_at, _, picture in pictures_in(folder):
            if drawn_at > evaluated and is_our_file(picture):
                picture.unlink()
        if step and folder.about.exists():  # the run may have moved away from its --init
            about.origins = About.read(folder).origins
        else:
            for source in (getattr(config, name, None) for name in ("init", "teacher")):
                about.origins |= {} if source is None else origins_of(source)
        with atomic_write(folder.about) as draft:
            draft.write_text(json.dumps(as_stored(vars(about))))
        self._unwritten = {folder.metrics: bytearray(), folder.timings: bytearray()}
        self.trackers = []
        if config.log.wandb:
            project, settings = config.log.wandb_project, as_stored(asdict(config))
            self.trackers.append(Tracker("wandb", lambda: WandB(folder.path, project, settings)))
        if config.log.tensorboard:
            self.trackers.append(Tracker("TensorBoard", lambda: TensorBoard(folder.path, step)))

    def metrics(self, row: Row) -> None:
        """Log a row of the metrics that repeat exactly when the run does."""
        self._append(self.folder.metrics, row)

    def evaluation(self, step: int, metrics: Row, pictures: dict[str, Image]) -> None:
        plain = {k: v for k, v in metrics.items() if not isinstance(v, list | dict)}
        if plain:
            self.metrics({"step": step} | plain)
        if len(plain) < len(metrics):
            with (
                warning_on_error("evaluation.json could not be written"),
                atomic_write(self.folder.evaluation) as draft,
            ):
                draft.write_text(json.dumps({"step": step} | metrics))
        for name, picture in pictures.items():
            with warning_on_error("A picture could not be written"):
                save_picture(
                    picture, self.folder.pictures / f"{name.replace('/', '-')}-{step:08}.png"
                )
            for tracker in self.trackers:
                tracker.send(step, {name: picture})
        with warning_on_error("The report could not be written"):
            write_report([self.folder.path], self.folder.report)

    def timings(self, row: Row) -> None:
        self._append(self.folder.timings, row)

    def flush(self) -> None:
        """Put every row so far on the disk, or raise an OSError."""
        for path in self._unwritten:
            self._write(path)
            flush(path)

    def close(self) -> None:
        for tracker in self.trackers:
            tracker.close()

    def _append(self, path: Path, row: Row) -> None:
        self._unwritten[path] += _line(row).encode()
        with suppress(OSError):  # it is tried again with each row, and at each checkpoint
            self._write(path)
        numbers = {k: v for k, v in row.items() if isinstance(v, int | float) and k != "step"}
        for tracker in self.trackers:
            tracker.send(row["step"], numbers)

    def _write(self, path: Path) -> None:
        unwritten = self._unwritten[path]
        try:
            with path.open("ab", buffering=0) as file:
                while unwritten:
                    del unwritten[: file.write(unwritten)]
        except OSError as error:
            raise OSError(f"Could not write {path}: {error}") from None


def _line(row: Row) -> str:
    # JSON has no NaN.
    valid = {
        k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in row.items()
    }
    return json.dumps(valid) + "\n"
