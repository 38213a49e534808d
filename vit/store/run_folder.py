"""The folder of a run: its files, and who may write to them. Imports no torch."""

import errno
import fcntl
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml

from vit.console import log
from vit.errors import UserError, require
from vit.files import atomic_write

LOCK = "run.lock"  # also marks a folder as a run's

Row = dict[str, Any]


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.yaml"
        self.metrics = self.path / "metrics.jsonl"
        self.timings = self.path / "timings.jsonl"
        self.evaluation = self.path / "evaluation.json"
        self.report = self.path / "report.html"
        self.checkpoints = self.path / "checkpoints"
        self.pictures = self.path / "pictures"
        self.model = self.path / "model"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder against other runs. The kernel lets go when the process dies."""
        require(not self.path.is_file(), f"--out must be a folder, and {self.path} is a file.")
        if not (self.path / LOCK).exists() and not any(self.checkpoints.glob("step-*")):
            for ours in (self.config, self.metrics, self.report, self.pictures, self.model):
                require(not ours.exists(), f"A run would overwrite {ours}. Choose another --out.")
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / LOCK).open("a") as lock:
            try:
                # Unlike flock, this lock is not inherited by loader workers, which may outlive us.
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                if error.errno in (errno.EACCES, errno.EAGAIN):
                    raise UserError(f"Another run is using {self.path}.") from None
                log(f"{self.path} cannot be locked ({error.strerror}): start only one run in it.")
            yield

    def write_config(self, config: Any) -> None:
        with atomic_write(self.config) as draft:
            settings = yaml.safe_dump(
                as_stored(asdict(config)), sort_keys=False, allow_unicode=True
            )
            draft.write_text(settings, encoding="utf-8")


def read_rows(path: Path) -> list[Row]:
    # What follows the last line loader is a row that a kill cut short.
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines if line.strip()]


def is_evaluation(row: Row) -> bool:
    return "lr" not in row and "seconds" not in row


def latest_metrics(rows: list[Row]) -> Row:
    """The last training row and the last evaluation, merged."""
    last = {is_evaluation(row): row for row in rows}
    return last.get(False, {}) | last.get(True, {}) | {"step": rows[-1]["step"] if rows else 0}


def as_stored(value: Any) -> Any:
    """As it would read back from a file: lists for tuples, strings for paths."""
    return json.loads(json.dumps(value, default=str))
