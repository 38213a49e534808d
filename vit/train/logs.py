"""What a run records as it goes. Only rank 0 has one of these."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

from PIL.Image import Image

from ..files import written_aside
from .config import RunConfig
from .mirrors import Mirror, TensorBoard, WandB
from .report import write_report
from .run_folder import Row, RunFolder, is_evaluation, read_rows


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
            with written_aside(path) as draft:
                draft.write_text("".join(map(_line, kept)))
        for picture in folder.pictures.glob(f"*-{8 * '[0-9]'}.png"):
            if int(picture.stem[-8:]) > evaluated:
                picture.unlink()
        self.mirrors = []
        if config.log.wandb:
            project, settings = config.log.wandb_project, asdict(config)
            self.mirrors.append(Mirror("wandb", lambda: WandB(folder.path, project, settings)))
        if config.log.tensorboard:
            self.mirrors.append(Mirror("TensorBoard", lambda: TensorBoard(folder.path, step)))

    def metrics(self, row: Row) -> None:
        """Figures that repeat exactly when the run does."""
        self._append(self.folder.metrics, row)

    def evaluation(self, step: int, figures: dict[str, Any]) -> None:
        plain = {k: v for k, v in figures.items() if not isinstance(v, list | dict)}
        self.metrics({"step": step} | plain)
        if len(plain) < len(figures):
            with written_aside(self.folder.evaluation) as draft:
                draft.write_text(json.dumps({"step": step} | figures))

    def report(self) -> None:
        write_report([self.folder.path], self.folder.report)

    def timings(self, row: Row) -> None:
        self._append(self.folder.timings, row)

    def picture(self, step: int, name: str, picture: Image) -> None:
        with written_aside(self.folder.pictures / f"{name}-{step:08}.png") as draft:
            picture.save(draft)
        for mirror in self.mirrors:
            mirror.send(step, {name: picture})

    def close(self) -> None:
        for mirror in self.mirrors:
            mirror.close()

    def _append(self, path: Path, row: Row) -> None:
        with path.open("a") as file:
            file.write(_line(row))
        numbers = {k: v for k, v in row.items() if isinstance(v, int | float) and k != "step"}
        for mirror in self.mirrors:
            mirror.send(row["step"], numbers)


def _line(row: Row) -> str:
    # JSON has no NaN.
    valid = {
        k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in row.items()
    }
    return json.dumps(valid) + "\n"
