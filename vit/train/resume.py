"""Whether a folder's checkpoints belong to this run, and from which one it goes on."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from vit.errors import require
from vit.store.checkpoint import list_checkpoints, newest_intact
from vit.store.run_folder import RunFolder, as_stored

from .config import RunConfig, flatten
from .task import Task

# These do not change what is learned, or are judged by what they lead to.
FREE_SETTINGS = ("data", "val", "encoding", "init", "out", "devices", "log", "monitor", "train")


def identity_of(config: RunConfig, task: Task, steps: int) -> dict[str, Any]:
    """What must stay the same for a run to resume, under dotted names."""
    settings = {key: value for key, value in asdict(config).items() if key not in FREE_SETTINGS}
    train = {"steps": steps, "batch_size": config.train.batch_size, "seed": config.train.seed}
    known = {"data": task.data.fingerprint(), "init": task.origin, "train": train}
    return flatten(as_stored(known | settings)) | flatten(as_stored({"model": task.description()}))


def chosen_settings(config: RunConfig) -> set[str]:
    """The names of those in the identity's sections that differ from their defaults."""
    return {
        f"{name}.{key}"
        for name, section in vars(config).items()
        if hasattr(section, "__dataclass_fields__") and name not in FREE_SETTINGS
        for key, usual in vars(type(section)()).items()
        if getattr(section, key) != usual
    }


def description_so_far(run: str | Path) -> dict[str, Any] | None:
    """The model's, if the run has a checkpoint."""
    newest = newest_intact(RunFolder(run).checkpoints)
    return newest[1].record["model"] if newest else None


def resume_point(folder: RunFolder, identity: dict[str, Any], chosen: set[str]) -> Path | None:
    """The checkpoint to go on from, if any."""
    newest = newest_intact(folder.checkpoints)
    if newest is None:
        require(
            not folder.model.exists(),
            f"{folder.path} holds a finished model. Choose another --out.",
        )
        return None
    path, checkpoint = newest
    # A setting that is newer than the checkpoint was at its default.
    earlier = dict.fromkeys(sorted(chosen), "unset") | checkpoint.record["identity"]
    changes = [
        f"{key} was {str(before)[:60]}, and is now {str(identity.get(key))[:60]}"
        for key, before in earlier.items()
        if before != identity.get(key)
    ]
    require(
        not changes,
        f"{folder.path} holds a different run: {'; '.join(changes[:6])}. Choose another --out, "
        f"and add --init {folder.path} to start from that run's weights.",
    )
    # Left in place, damaged ones would count as the newest, and get good ones pruned.
    for damaged in list_checkpoints(folder.checkpoints):
        if damaged > path:
            damaged.rename(damaged.with_suffix(".damaged"))
    return path
