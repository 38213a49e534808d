"""Images are encoded once, and then read as features from a file. Shapes: B batch, D width."""

import hashlib
import json
import math
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vit.data.dataset import Batch, Indices, Tensors, to_device
from vit.data.evaluator import Evaluator
from vit.errors import UserError, require
from vit.runtime.world import World
from vit.vision.data.dataset import Images

VALUES_AT_ONCE = 2**21  # few enough to stay in a CPU's cache between two products

Extract = Callable[[Tensor], Tensor]  # images -> features [B, ...]


class Features:
    """A batch has `features` [B, *shape] in fp16, `labels` and `index`. Call `encode` first.

    It holds the readable images alone, so `index` is their number among the files.
    """

    def __init__(self, images: Images, shape: tuple[int, ...]) -> None:
        self.images, self.files = images, images.files
        self.labels: Any = getattr(images, "labels", None)
        self.row = np.dtype([("read", np.int16), ("features", np.float16, shape)])
        self.part: Any = slice(None)  # of each image's features, such as one layer's

    def __len__(self) -> int:
        return len(self.images)

    def fingerprint(self) -> str:
        return self.images.fingerprint()

    def checksums(self) -> list[str]:
        return self.images.checksums()

    def encode(self, extract: Extract, key: object, folder: Path, evaluator: Evaluator) -> None:
        """Fill the file, as far as earlier starts of the run have not for the same `key`."""
        world = evaluator.world
        named = world.on_main(lambda: json.dumps([key, self.files.status[1], self.fingerprint()]))
        path = folder / f"{hashlib.sha256(named.encode()).hexdigest()[:16]}.features"
        draft = path.with_suffix(".partial")

        def finish() -> None:
            if world.size > world.local_size:  # NFS can lose rows where two machines' shards meet
                self._write_shard(extract, draft, replace(evaluator, world=World(world.device)))
            draft.rename(path)

        if world.on_main(lambda: not path.exists() and self._make_room(draft)):
            self._write_shard(extract, draft, evaluator)
            world.gather(None)  # until every rank has closed the file
            world.on_main(finish)
        self.rows = np.memmap(path, self.row, "r")
        self.readable = np.flatnonzero(self.rows["read"])

    def load(self, indices: Indices) -> Batch:
        """Another image stands in for one that could not be read."""
        samples = indices.samples
        stand_ins = self.readable[samples % len(self.readable)]
        return Batch(self.take(np.where(self.rows["read"][samples], samples, stand_ins)), {})

    def take(self, rows: np.ndarray) -> dict[str, Any]:
        labels = self.images.labels_of(rows, [])
        features = torch.from_numpy(self.rows["features"][rows][:, self.part])
        return {"features": features, "index": torch.from_numpy(rows), **labels}

    def chunks(
        self, device: torch.device, rows: np.ndarray | None = None, outputs: int = 0
    ) -> Iterator[Tensors]:
        """Yield the readable images among `rows`, so few that `outputs` for each fit in memory."""
        rows = self.readable if rows is None else np.intersect1d(rows, self.readable)
        values = max(math.prod(self.row["features"].shape), outputs // 8)
        size = max(VALUES_AT_ONCE * (1 if device.type == "cpu" else 16) // values, 1)
        for start in range(0, len(rows), size):
            yield to_device(self.take(rows[start : start + size]), device)

    def statistics(self, device: torch.device) -> tuple[Tensor, Tensor]:  # [D] each
        """Return the mean and the standard deviation, over all images and patches."""
        sums: Any = 0
        for chunk in self.chunks(device):
            x = chunk["features"].flatten(0, -2).double()
            sums += torch.stack(
                [torch.full_like(x[0], len(x)), x.sum(dim=0), x.square().sum(dim=0)]
            )
        mean, square = sums[1:] / sums[0]
        return mean.float(), ((square - mean.square()).clamp(min=0) + 1e-6).sqrt().float()

    def _make_room(self, draft: Path) -> bool:
        size = len(self) * self.row.itemsize
        draft.parent.mkdir(exist_ok=True)
        with draft.open("ab") as file:
            try:  # to touch a mapped hole on a full disk would kill the process
                if hasattr(os, "posix_fallocate"):
                    os.posix_fallocate(file.fileno(), 0, size)
                file.truncate(size)
            except OSError as error:
                draft.unlink()
                raise UserError(
                    f"The features need {size / 1e6:,.0f} MB in {draft.parent}: {error.strerror}. "
                    "--protocol paper and distill.cache false store none."
                ) from None
        return True

    def _write_shard(self, extract: Extract, path: Path, evaluator: Evaluator) -> None:
        with path.open("r+b") as file:
            earlier = np.memmap(path, self.row, "r")

            def is_done(indices: Indices) -> bool:
                rows = earlier[indices.samples]
                return np.array_equal(rows["read"], _check_numbers(rows["features"]))

            for batch in evaluator.batches(
                Images(self.files, self.images.model), "Encoding", skip=is_done
            ):
                with evaluator.running():
                    features = extract(batch["images"]).half().cpu()
                require(
                    features.isfinite().all(), "The encoder gives features that are not finite."
                )
                index = batch["index"].cpu().numpy()
                rows = np.zeros(index[-1] + 1 - index[0], self.row)
                rows["read"][index - index[0]] = _check_numbers(features.numpy())
                rows["features"][index - index[0]] = features.numpy()
                file.seek(int(index[0]) * self.row.itemsize)
                file.write(rows.tobytes())
            file.flush()
            os.fsync(file.fileno())


def _check_numbers(features: np.ndarray) -> np.ndarray:  # fp16 [B, ...] -> [B]
    """These are never 0, which marks an unread image. They show which rows a crash left whole."""
    return features.view(np.uint16).reshape(len(features), -1).sum(axis=1) % 32_767 + 1
