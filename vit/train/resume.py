"""This module decides whether a folder's checkpoints are this run's, and from which it goes on."""

import shutil
from dataclasses import MISSING, asdict, fields, is_dataclass
from pathlib import Path
from typing import Any

from vit.console import log
from vit.data.dataset import ALWAYS_TOLERATED, MAX_UNREADABLE_SHARE
from vit.errors import require
from vit.files import atomic_write
from vit.store.checkpoint import (
    BRANCH,
    checkpoint_path,
    list_checkpoints,
    newest_intact,
    read_checkpoint,
)
from vit.store.run_folder import RunFolder, as_stored
from vit.store.stored import description_of, fingerprint_of

from .config import LoopConfig, flatten
from .task import Task

LENGTH = "train.steps"


def identity_of(config: LoopConfig, task: Task, steps: int) -> dict[str, Any]:
    """Return what must stay the same for a run to resume, under dotted names."""
    settings = {k: v for k, v in asdict(config).items() if k not in config.FREE_SETTINGS}
    train = {"steps": steps, "batch_size": config.train.batch_size, "seed": config.train.seed}
    known = {"data": task.data.fingerprint(), "init": task.origin, "train": train}
    known |= {name: fingerprint_of(task.get_submodule(name).state_dict()) for name in task.frozen}
    if type(config) is LoopConfig:  # a user's task has no settings that would tell it apart
        known["task"] = type(task).__name__
    model = {"model": description_of(task.saved_model())}
    return flatten(as_stored(known | settings)) | flatten(as_stored(model))


def chosen_settings(config: LoopConfig) -> set[str]:
    """Name the settings in the identity's sections that differ from their defaults."""
    sections = {
        f"{name}.": section for name, section in vars(config).items() if is_dataclass(section)
    }
    return {
        prefix + known.name
        for prefix, section in (sections | {"": config}).items()
        for known in fields(section)
        if known.default is not MISSING and getattr(section, known.name) != known.default
    }


def description_so_far(run: str | Path) -> dict[str, Any] | None:
    """Return the model's description, if the run has a checkpoint."""
    newest = newest_intact(RunFolder(run).checkpoints)
    return newest[1].record["model"] if newest else None


def resume_point(
    folder: RunFolder, identity: dict[str, Any], chosen: set[str], checksums: list[str]
) -> Path | None:
    """Return the checkpoint to go on from, if any."""
    newest = newest_intact(folder.checkpoints)
    if newest is None:
        require(
            not folder.model.exists(),
            f"{folder.path} holds a finished model. Choose another --out.",
        )
        return None
    path, record = newest[0], newest[1].record
    # A setting that is newer than the checkpoint was at its default.
    earlier = dict.fromkeys(sorted(chosen & identity.keys()), "unset") | record["identity"]
    is_longer = identity[LENGTH] > earlier[LENGTH]
    changes = [
        f"{key} was {str(before)[:60]}, and is now {str(identity.get(key))[:60]}"
        for key, before in earlier.items()
        if before != identity.get(key) and not (key == LENGTH and is_longer)
    ]
    require(
        not changes,
        f"{folder.path} holds a different run: {'; '.join(changes[:6])}. Choose another --out, "
        f"and add --init {folder.path} to start from that run's weights.",
    )
    _require_same_contents(
        folder, record, checksums, is_over=not is_longer and record["step"] == identity[LENGTH]
    )
    # Left in place, damaged ones would count as the newest, and get good ones pruned.
    for damaged in list_checkpoints(folder.checkpoints):
        if damaged > path:
            damaged.rename(damaged.with_suffix(".damaged"))
    branch = record.get("branch")
    if not is_longer or branch is None or record["step"] <= branch:
        return path
    start = folder.checkpoints / BRANCH
    require(
        start.is_file() and read_checkpoint(start).record["step"] == branch,
        f"To extend this run exactly, {start} must hold step {branch}.",
    )
    return start


def _require_same_contents(
    folder: RunFolder, record: dict[str, Any], checksums: list[str], is_over: bool
) -> None:
    """A few bad files may be mended while a run lasts. Its result must not outlive its data."""
    earlier = record.get("checksums", "").split()
    changed = sum(old != new for old, new in zip(earlier, checksums, strict=False))
    said = f"{changed:,} of the {len(earlier):,} training files that were compared have changed"
    require(
        changed <= (0 if is_over else max(MAX_UNREADABLE_SHARE * len(earlier), ALWAYS_TOLERATED)),
        f"{folder.path} holds a run on other data: {said}. Choose another --out.",
    )
    if changed:
        log(f"{said}. The run goes on with the new ones.")


def begin_extension(folder: RunFolder, start: Path, record: dict[str, Any], steps: int) -> None:
    """Keep the shorter run's model. Under WSD, go back to the last step that both runs share."""
    before = record["identity"][LENGTH]
    log(f"Extending the run from {before:,} steps to {steps:,}.")
    if folder.model.exists():
        folder.models.mkdir(exist_ok=True)
        kept = folder.models / f"final-{list_checkpoints(folder.checkpoints)[-1].stem[-8:]}"
        shutil.rmtree(kept, ignore_errors=True)
        log(f"Its model so far stays in {folder.model.rename(kept)}.")
    if record.get("branch") is None:
        log("The learning rate jumps to the longer schedule's. optim.decay wsd avoids that.")
    elif start.name == BRANCH:
        log(f"The steps after {record['step']:,} depended on the length, and are trained again.")
        with atomic_write(copy := checkpoint_path(folder.checkpoints, record["step"])) as draft:
            shutil.copyfile(start, draft)
        for later in list_checkpoints(folder.checkpoints):
            if later > copy:
                later.unlink()
