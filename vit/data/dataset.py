"""A dataset turns the indices of a micro-batch into tensors."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from vit.errors import require

Tensors = dict[str, Tensor]


MAX_UNREADABLE_SHARE = 0.05


ALWAYS_TOLERATED = 5  # unreadable files, however small the dataset


@dataclass(frozen=True)
class Indices:
    """Sample numbers, each with the epoch in which it is drawn."""

    samples: NDArray[np.int64]
    epochs: NDArray[np.int64]
    progress: float = 1.0  # the share of the run that is done

    @classmethod
    def of(cls, samples: ArrayLike, epoch: int = 0) -> "Indices":
        numbers = np.asarray(samples, dtype=np.int64)
        return cls(numbers, np.full_like(numbers, epoch))

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, part: slice | NDArray[np.bool_]) -> "Indices":
        return Indices(self.samples[part], self.epochs[part], self.progress)

    def split(self, pieces: int) -> list["Indices"]:
        """Nearly equal pieces, cut between pairs: an augmentation may mix the two of a pair."""
        unit = 2 if len(self) >= 2 * pieces else 1
        units = math.ceil(len(self) / unit)
        cuts = [unit * (units * piece // pieces) for piece in range(pieces + 1)]
        return [self[start:end] for start, end in pairwise(cuts)]


class Batch(NamedTuple):
    tensors: Tensors  # empty if nothing could be read
    unreadable: dict[str, str]  # the reason for each file that failed


class Dataset(Protocol):
    """Runs in loader processes, so it should hold arrays, and not long lists."""

    def __len__(self) -> int: ...

    def load(self, indices: Indices) -> Batch:
        """The same draw always gives the same batch."""

    def fingerprint(self) -> str:
        """Tells this data from other data, wherever either is stored."""


def require_mostly_readable(unreadable: int, data: Dataset) -> None:
    require(
        unreadable <= max(MAX_UNREADABLE_SHARE * len(data), ALWAYS_TOLERATED),
        f"{unreadable} of the {len(data)} training files cannot be read, "
        f"which is more than {MAX_UNREADABLE_SHARE:.0%}.",
    )
