"""A dataset turns the indices of a micro-batch into tensors."""

import math
from dataclasses import dataclass, is_dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from vit.errors import require
from vit.torch_private import tree_map

from .randomness import random_bits, uniform

Tensors = dict[str, Tensor]


MAX_UNREADABLE_SHARE = 0.05


ALWAYS_TOLERATED = 5  # unreadable files, however small the dataset


@dataclass(frozen=True)
class Indices:
    """These are sample numbers, each with the epoch in which it is drawn."""

    samples: NDArray[np.int64]
    epochs: NDArray[np.int64]
    progress: float = 1.0  # the share of the run that is done
    seed: int = 0  # the run's in training, and always 0 in an evaluation

    @classmethod
    def of(cls, samples: ArrayLike, epoch: int = 0, seed: int = 0) -> "Indices":
        numbers = np.asarray(samples, dtype=np.int64)
        return cls(numbers, np.full_like(numbers, epoch), seed=seed)

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, part: slice | NDArray[np.bool_]) -> "Indices":
        return Indices(self.samples[part], self.epochs[part], self.progress, self.seed)

    def bits(self, purpose: str, count: int) -> NDArray[np.uint64]:  # [samples, count]
        return random_bits(self.seed, purpose, self.epochs, self.samples, count)

    def uniform(self, purpose: str, count: int) -> NDArray[np.float64]:  # [samples, count]
        return uniform(self.seed, purpose, self.epochs, self.samples, count)

    def seeds(self, purpose: str) -> list[int]:
        """Return a seed for each sample, for code that draws from a generator."""
        return self.bits(purpose, 1)[:, 0].tolist()

    def split(self, pieces: int) -> list["Indices"]:
        """Cut into nearly equal pieces, between pairs: an augmentation may mix those of a pair."""
        unit = 2 if len(self) >= 2 * pieces else 1
        units = math.ceil(len(self) / unit)
        cuts = [unit * (units * piece // pieces) for piece in range(pieces + 1)]
        return [self[start:end] for start, end in pairwise(cuts)]


class Batch(NamedTuple):
    tensors: Any  # a tensor, or dictionaries and tuples of them; {} if nothing could be read
    unreadable: dict[str, str]  # the reason for each file that failed


@runtime_checkable
class Dataset(Protocol):
    """A dataset runs in loader processes, so it should hold arrays, and not long lists."""

    def __len__(self) -> int: ...

    def load(self, indices: Indices) -> Batch:
        """Return the batch. The same indices always give the same one."""

    def fingerprint(self) -> str:
        """Return a string that tells this data from other data, wherever either is stored."""


def require_mostly_readable(unreadable: int, data: Dataset) -> None:
    require(
        unreadable <= max(MAX_UNREADABLE_SHARE * len(data), ALWAYS_TOLERATED),
        f"{unreadable} of the {len(data)} training files cannot be read, "
        f"which is more than {MAX_UNREADABLE_SHARE:.0%}.",
    )


def is_empty(tensors: Any) -> bool:
    return isinstance(tensors, dict) and not tensors


def to_device(tensors: Any, device: torch.device) -> Any:
    def move(leaf: Any) -> Any:
        if is_dataclass(leaf) and not isinstance(leaf, type):
            return replace(leaf, **to_device(vars(leaf), device))
        return leaf.to(device) if hasattr(leaf, "to") else leaf  # such as a tokenizer's output

    return tree_map(move, tensors)


def checksums_of(data: Any) -> list[str]:
    """A dataset may have checksums of many samples, which tell how much of it has changed."""
    return data.checksums() if hasattr(data, "checksums") else []
