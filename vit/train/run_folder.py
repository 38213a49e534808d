"""The folder of a run: who may write to it, and from where the run resumes."""

import errno
import fcntl
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml

from ..console import say
from ..errors import UserError, require
from ..files import written_aside
from .checkpoint import list_checkpoints, newest_intact
from .config import RunConfig, flatten
from .task import Task

LOCK = "run.lock"  # also marks a folder as a run's
# The settings that decide what is learned. The others may change when a run resumes.
FIXED_TRAIN_SETTINGS = ("batch_size", "seed")
FREE_SETTINGS = ("data", "val", "init", "out", "devices", "log", "model", "train")


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.yaml"
        self.metrics = self.path / "metrics.jsonl"
        self.timings = self.path / "timings.jsonl"
        self.checkpoints = self.path / "checkpoints"
        self.pictures = self.path / "pictures"
        self.model = self.path / "model"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder against other runs. The kernel lets go when the process dies."""
        require(not self.path.is_file(), f"--out must be a folder, and {self.path} is a file.")
        if not (self.path / LOCK).exists() and not list_checkpoints(self.checkpoints):
            for ours in (self.config, self.metrics, self.timings, self.pictures, self.model):
                require(not ours.exists(), f"A run would overwrite {ours}. Choose another --out.")
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / LOCK).open("a") as lock:
            try:
                # Unlike flock, this lock is not inherited by loader workers, which may outlive us.
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                if error.errno in (errno.EACCES, errno.EAGAIN):
                    raise UserError(f"Another run is using {self.path}.") from None
                say(f"{self.path} cannot be locked ({error.strerror}): start only one run in it.")
            yield

    def resume_point(self, identity: dict[str, Any]) -> Path | None:
        """The checkpoint to go on from, if any. It must belong to a run of the same identity."""
        newest = newest_intact(self.checkpoints)
        if newest is None:
            require(
                not self.model.exists(),
                f"{self.path} holds a finished model. Choose another --out.",
            )
            return None
        path, checkpoint = newest
        changes = [
            f"{key} was {before}, and is now {identity.get(key)}"
            for key, before in checkpoint.record["identity"].items()
            if before != identity.get(key)
        ]
        require(
            not changes,
            f"{self.path} holds a different run: {'; '.join(changes[:6])}. Choose another --out, "
            f"and add --init {self.path} to start from that run's weights.",
        )
        # Left in place, damaged ones would count as the newest, and get good ones pruned.
        for damaged in list_checkpoints(self.checkpoints):
            if damaged > path:
                damaged.rename(damaged.with_suffix(".damaged"))
        return path

    def write_config(self, config: RunConfig) -> None:
        with written_aside(self.config) as draft:
            settings = yaml.safe_dump(_plain(asdict(config)), sort_keys=False, allow_unicode=True)
            draft.write_text(settings, encoding="utf-8")


def identity_of(config: RunConfig, task: Task, steps: int) -> dict[str, Any]:
    """What must stay the same for a run to resume, under dotted names."""
    settings = {key: value for key, value in asdict(config).items() if key not in FREE_SETTINGS}
    train = {name: getattr(config.train, name) for name in FIXED_TRAIN_SETTINGS}
    known = {"data": task.data.fingerprint(), "init": task.origin, "model": task.description()}
    return flatten(_plain(known | {"train": train | {"steps": steps}} | settings))


def _plain(value: Any) -> Any:
    """As it would read back from a file: lists for tuples, strings for paths."""
    return json.loads(json.dumps(value, default=str))
