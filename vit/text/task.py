"""The text tasks have this in common: a vocabulary that stays with its run."""

from pathlib import Path

from vit.data.evaluator import Evaluator
from vit.files import atomic_write
from vit.store.checkpoint import list_checkpoints
from vit.store.run_folder import RunFolder
from vit.train.task import Task


class TextTask(Task):
    unit = "tokens"
    loss_title = "Loss, nats a token"
    is_static = True

    def prepare(self, evaluator: Evaluator, folder: Path) -> None:
        def keep_files() -> None:
            for name, content in self.saved_model().files().items():
                with atomic_write(folder / name) as draft:
                    draft.write_bytes(content)

        evaluator.world.on_main(keep_files)


def kept_file(run: str, name: str) -> bytes | None:
    """Return the vocabulary of a run that has begun. A newer library might learn another."""
    folder = RunFolder(run)
    is_kept = list_checkpoints(folder.checkpoints) and (folder.path / name).is_file()
    return (folder.path / name).read_bytes() if is_kept else None
