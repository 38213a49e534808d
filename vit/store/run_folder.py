"""This module knows a run folder's files, and who may write to them. It imports no torch."""

import errno
import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml

from vit.console import log
from vit.errors import require
from vit.files import atomic_write

from .names import CHECKPOINTS, TOKENIZER, VOCABULARY

LOCK = "run.lock"  # also marks a folder as a run's

OTHER_NAMES = ("features", "tensorboard", "wandb-id", TOKENIZER, VOCABULARY)

Row = dict[str, Any]

# A POSIX lock does not keep out other threads of the process that holds it.
_claimed: dict[Path, object] = {}
os.register_at_fork(after_in_child=_claimed.clear)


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
        self.models = self.path / "models"
        self.about = self.path / "about.json"
        self.split = self.path / "split.csv"

    def is_a_run(self) -> bool:
        return (self.path / LOCK).exists() or any(self.checkpoints.glob(CHECKPOINTS))

    def require_usable(self, *more: str) -> None:
        """Refuse a folder in which someone else's file has one of a run's names, or of `more`."""
        require(not self.path.is_file(), f"--out must be a folder, and {self.path} is a file.")
        if not self.is_a_run():
            names = [path.name for path in vars(self).values() if path != self.path]
            for path in (self.path / name for name in (*names, *OTHER_NAMES, *more)):
                require(not path.exists(), f"A run would overwrite {path}. Choose another --out.")

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder against other runs. The kernel lets go when the process dies."""
        self.require_usable()
        self.path.mkdir(parents=True, exist_ok=True)
        key, claim, in_use = self.path.resolve(), object(), f"Another run is using {self.path}."
        require(_claimed.setdefault(key, claim) is claim, in_use)
        try:
            with (self.path / LOCK).open("a") as lock:
                try:
                    # Unlike flock, this is not inherited by loader workers, which may outlive us.
                    fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except OSError as error:
                    require(error.errno not in (errno.EACCES, errno.EAGAIN), in_use)
                    log(f"{self.path} cannot be locked ({error.strerror}): start one run in it.")
                yield
        finally:
            _claimed.pop(key, None)

    def write_config(self, config: Any) -> None:
        with atomic_write(self.config) as draft:
            settings = yaml.safe_dump(
                as_stored(asdict(config)), sort_keys=False, allow_unicode=True
            )
            draft.write_text(settings, encoding="utf-8")


def read_rows(path: Path) -> list[Row]:
    """Read the whole rows. A kill can cut one short, and a power cut can leave zero bytes."""
    rows = []
    for line in path.read_bytes().split(b"\n")[:-1] if path.exists() else ():
        with suppress(ValueError):
            rows.append(json.loads(line.rpartition(b"\0")[2]))
    return [row for row in rows if isinstance(row, dict) and "step" in row]


def is_evaluation(row: Row) -> bool:
    return "lr" not in row and "seconds" not in row


def latest_metrics(rows: list[Row]) -> Row:
    """Merge the last training row and the last evaluation."""
    last = {is_evaluation(row): row for row in rows}
    return last.get(False, {}) | last.get(True, {}) | {"step": rows[-1]["step"] if rows else 0}


def as_stored(value: Any) -> Any:
    """Return it as it would read back from a file: lists for tuples, strings for paths."""
    return json.loads(json.dumps(value, default=_plain))


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def is_context(metric: str) -> bool:
    """An interval's ends and a baseline stand beside a score, and are none themselves."""
    return metric.endswith(("_low", "_high")) or "baseline_" in metric
