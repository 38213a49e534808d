"""Images that are encoded once, and then read as features from a file."""

import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor

from vit.data.dataset import Batch, Indices, Tensors
from vit.data.evaluator import Evaluator
from vit.errors import require
from vit.vision.data.dataset import ImageDataset
from vit.vision.heads import Classifier
from vit.vision.sources.classes import Labels

ROWS_AT_ONCE = 16_384
UNREADABLE = -100  # the label that cross_entropy ignores


class Features:
    """A batch has `features` [B, D] in fp16, `labels` and `index`. Call `encode` first."""

    def __init__(self, images: ImageDataset, width: int) -> None:
        self.images, self.files = images, images.files
        self.row = np.dtype([("read", np.int16), ("features", np.float16, width)])

    def __len__(self) -> int:
        return len(self.images)

    def fingerprint(self) -> str:
        return self.images.fingerprint()

    def checksums(self) -> list[str]:
        return self.images.checksums()

    def encode(self, model: Classifier, key: object, folder: Path, evaluator: Evaluator) -> None:
        """Fill the file, as far as earlier starts of the run have not for the same `key`."""
        named = json.dumps([key, self.files.status[1], self.fingerprint()])
        path = folder / f"{hashlib.sha256(named.encode()).hexdigest()[:16]}.features"
        draft, world = path.with_suffix(".partial"), evaluator.world

        def make_room() -> bool:
            if path.exists():
                return False
            folder.mkdir(exist_ok=True)
            with draft.open("ab") as file:
                file.truncate(len(self) * self.row.itemsize)
            return True

        if world.on_main(make_room):
            self._write_share(model, draft, evaluator)
            world.gather(None)  # until every rank has closed the file
            world.on_main(lambda: draft.rename(path))
        self.rows = np.memmap(path, self.row, "r")
        self.labels = np.where(
            self.rows["read"], cast(Labels, self.images.labels).values, UNREADABLE
        )

    def _write_share(self, model: Classifier, path: Path, evaluator: Evaluator) -> None:
        with path.open("r+b") as file:
            earlier = np.memmap(path, self.row, "r")

            def is_done(indices: Indices) -> bool:
                rows = earlier[indices.samples]
                return np.array_equal(rows["read"], _check_numbers(rows["features"]))

            for batch in evaluator.batches(self.images, "Encoding", skip=is_done):
                with evaluator.running():
                    features = model.encoder.embed(batch["images"], model.config.pool).half().cpu()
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

    def load(self, indices: Indices) -> Batch:
        arrays = {
            "features": self.rows["features"][indices.samples],
            "labels": self.labels[indices.samples],
            "index": indices.samples,
        }
        return Batch({name: torch.from_numpy(array) for name, array in arrays.items()}, {})

    def chunks(self, device: torch.device, rows: np.ndarray | None = None) -> Iterator[Tensors]:
        """The readable images among `rows`, or among all, a bounded number at a time."""
        rows = np.arange(len(self)) if rows is None else rows
        rows = rows[self.labels[rows] != UNREADABLE]
        for start in range(0, len(rows), ROWS_AT_ONCE):
            batch = self.load(Indices.of(rows[start : start + ROWS_AT_ONCE])).tensors
            yield {name: tensor.to(device) for name, tensor in batch.items()}

    def statistics(self, device: torch.device) -> tuple[Tensor, Tensor]:  # [D] each
        """Mean and standard deviation."""
        sums = torch.zeros(2, self.row["features"].shape[0], dtype=torch.float64, device=device)
        for chunk in self.chunks(device):
            x = chunk["features"].double()
            sums += torch.stack([x.sum(dim=0), x.square().sum(dim=0)])
        mean, square = sums / int((self.labels != UNREADABLE).sum())
        return mean.float(), ((square - mean.square()).clamp(min=0) + 1e-6).sqrt().float()


def _check_numbers(features: np.ndarray) -> np.ndarray:  # fp16 [B, D] -> [B]
    """Never 0, which marks an unread image. They show which rows a crash has left whole."""
    return features.view(np.uint16).sum(axis=1) % 32_767 + 1
