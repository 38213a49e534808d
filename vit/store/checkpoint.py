"""A checkpoint is one safetensors file, with a JSON record and a checksum in its header."""

import json
import shutil
import zlib
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from vit.console import log
from vit.data.dataset import Tensors
from vit.errors import UserError, require, require_known_version
from vit.files import atomic_write

from .names import CHECKPOINTS

FORMAT_VERSION = 3
RECORD_KEY = "vitmae.checkpoint"
FILE_PREFIX = "file/"
AVERAGE_PREFIX = "average/"
BRANCH = "branch.safetensors"  # the last state that a longer run would share
KEPT = 2  # the newest, and one to fall back on


class Damaged(UserError):
    pass


@dataclass
class Checkpoint:
    record: dict[str, Any]
    tensors: Tensors

    def files(self) -> dict[str, bytes]:
        return {
            name.removeprefix(FILE_PREFIX): tensor.numpy().tobytes()
            for name, tensor in self.tensors.items()
            if name.startswith(FILE_PREFIX)
        }


def as_tensors(files: dict[str, bytes]) -> Tensors:
    return {
        FILE_PREFIX + name: torch.frombuffer(bytearray(content), dtype=torch.uint8)
        for name, content in files.items()
    }


class Saver:
    """This writes checkpoints from a thread. Training waits only while the tensors are copied."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._writing: Future[None] | None = None

    def start(self, checkpoint: Checkpoint) -> None:
        self.wait()
        copies = {name: t.detach().to("cpu", copy=True) for name, t in checkpoint.tensors.items()}
        thread = ThreadPoolExecutor(1)
        self._writing = thread.submit(
            save_checkpoint, self.folder, Checkpoint(checkpoint.record, copies)
        )
        thread.shutdown(wait=False)

    def has_failed(self) -> bool:
        return bool(self._writing and self._writing.done() and self._writing.exception())

    def wait(self) -> None:
        """Wait until the last one is on the disk, and raise the error that it met, if any."""
        writing, self._writing = self._writing, None
        if writing:
            writing.result()


def save_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    """Write aside, flush, rename, and only then prune."""
    record = json.dumps({"format_version": FORMAT_VERSION} | checkpoint.record)
    tensors = {name: t.detach().cpu().contiguous() for name, t in checkpoint.tensors.items()}
    header = {RECORD_KEY: record, "crc32": _checksum(record, tensors)}
    for leftover in folder.glob(f".{CHECKPOINTS}.partial"):
        shutil.rmtree(leftover)
    step = checkpoint.record["step"]
    with atomic_write(checkpoint_path(folder, step)) as draft:
        write_tensors(draft, tensors, header)
    if step == checkpoint.record.get("branch"):
        with atomic_write(folder / BRANCH) as draft:
            shutil.copyfile(checkpoint_path(folder, step), draft)
    for old in list_checkpoints(folder)[:-KEPT]:
        old.unlink()


def write_tensors(path: Path, tensors: Tensors, header: dict[str, str]) -> None:
    dense, seen = {}, set()
    for name, tensor in tensors.items():
        tensor = tensor.detach().cpu().contiguous()
        storage = tensor.untyped_storage().data_ptr()
        dense[name] = (
            tensor.clone() if storage in seen else tensor
        )  # the format has no tied weights
        seen.add(storage)
    try:
        save_file(dense, path, header)
    except SafetensorError as error:
        raise OSError(f"Could not write {path.name}: {error}.") from None
    # safetensors makes its files private, whatever the umask.
    path.chmod(path.parent.stat().st_mode & 0o666)


def read_checkpoint(path: Path) -> Checkpoint:
    try:
        with safe_open(path, "pt") as file:
            header = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        record = json.loads(header[RECORD_KEY])
        version = record["format_version"]
    except (SafetensorError, KeyError, ValueError) as error:
        raise Damaged(f"The checkpoint {path} is damaged: {error}") from None
    if header.get("crc32") != _checksum(header[RECORD_KEY], tensors):
        raise Damaged(f"The checkpoint {path} is damaged: its checksum does not match.")
    require_known_version(path, version, FORMAT_VERSION)
    return Checkpoint(record, tensors)


def list_checkpoints(folder: Path) -> list[Path]:
    """List them, oldest first."""
    return sorted(folder.glob(CHECKPOINTS))


def checkpoint_path(folder: Path, step: int) -> Path:
    return folder / f"step-{step:08}.safetensors"


def newest_intact(folder: Path) -> tuple[Path, Checkpoint] | None:
    """Return None only if the folder has no checkpoints at all: a run never restarts silently."""
    paths = list_checkpoints(folder)
    for path in reversed(paths):
        try:
            return path, read_checkpoint(path)
        except Damaged as error:
            log(f"WARNING: {error}")
    require(not paths, f"Every checkpoint in {folder} is damaged. To start anew, change --out.")
    return None


def _checksum(record: str, tensors: Tensors) -> str:
    crc = zlib.crc32(record.encode())
    for name, tensor in sorted(tensors.items()):
        crc = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), crc)
        crc = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, crc)
    return f"{crc:08x}"
