"""These checks find at the start of a run what would otherwise end it later."""

import shutil

from vit.errors import require
from vit.runtime.world import World
from vit.store.checkpoint import KEPT, list_checkpoints
from vit.store.run_folder import LOCK, RunFolder

from .task import Task

OPTIMISER_COPIES = 2  # of each trained parameter, as in AdamW


def require_shared_folder(folder: RunFolder, world: World) -> None:
    with world.failing_together():
        # Listing the folder refreshes what an NFS client believes to be missing.
        require(
            folder.path.is_dir() and folder.path / LOCK in folder.path.iterdir(),
            f"Rank {world.rank} cannot see {folder.path}. --out must be shared by all machines.",
        )


def require_disk_space(folder: RunFolder, task: Task) -> None:
    weights = sum(tensor.nbytes for tensor in task.saved_state().values())
    trained = sum(p.nbytes for p in task.parameters() if p.requires_grad)
    to_come = max(KEPT - len(list_checkpoints(folder.checkpoints)), 1)
    needed = weights + to_come * (weights + OPTIMISER_COPIES * trained)
    space = shutil.disk_usage(folder.path)
    require(
        space.free >= needed
        or folder.model.exists()
        or not space.total,  # some network file systems report nothing
        f"The run needs {needed / 1e6:,.0f} MB for its checkpoints and model, and the disk of "
        f"{folder.path} has {space.free / 1e6:,.0f} MB free.",
    )
