"""This adapter lets the loop train on any map-style dataset, such as torch's or Hugging Face's."""

import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import IterableDataset, default_collate

from vit.errors import require
from vit.runtime.generators import generators_restored, seed_generators
from vit.torch_private import tree_leaves

from .dataset import Batch, Dataset, Indices

CHECKED_SAMPLES = 256


class MapDataset:
    """The global generators are seeded for each sample, so random transforms resume exactly."""

    def __init__(self, items: Any, collate: Callable[[list[Any]], Any] = default_collate) -> None:
        require_map_style(items)
        self.items, self.collate = items, collate

    def __len__(self) -> int:
        return len(self.items)

    def load(self, indices: Indices) -> Batch:
        items = []
        with generators_restored():
            for sample, seed in zip(indices.samples.tolist(), indices.seeds("item"), strict=True):
                seed_generators(seed)
                items.append(self.items[sample])
            return Batch(self.collate(items), {})

    def fingerprint(self) -> str:
        return f"{len(self)} samples ({zlib.crc32(''.join(self._checksums(3)).encode()):08x})"

    def checksums(self) -> list[str]:
        return self._checksums(CHECKED_SAMPLES)

    def _checksums(self, count: int) -> list[str]:
        found = []
        for sample in np.unique(np.linspace(0, len(self) - 1, count).astype(int)):
            leaves = tree_leaves(self.load(Indices.of([sample])).tensors)
            parts = (
                x.detach().cpu().double().numpy().tobytes() for x in leaves if isinstance(x, Tensor)
            )
            found.append(f"{zlib.crc32(b''.join(parts)):08x}")
        return found


def as_dataset(data: Any, collate: Callable[[list[Any]], Any] | None = None) -> Dataset:
    return data if isinstance(data, Dataset) else MapDataset(data, collate or default_collate)


def require_map_style(items: Any) -> None:
    is_indexed = hasattr(items, "__getitem__") and hasattr(items, "__len__")
    require(
        is_indexed and not isinstance(items, IterableDataset | str | dict),
        f"A {type(items).__name__} cannot serve as data. It takes a map-style dataset, which has "
        "__len__ and __getitem__; for a DataLoader, give its `dataset`.",
    )
    require(len(items), "The dataset is empty.")
