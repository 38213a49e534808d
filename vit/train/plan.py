"""Which samples make up each step, and which of them go to each rank and micro-batch."""

import math
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .randomness import permutation


@dataclass(frozen=True)
class Draw:
    """Sample numbers, each with the epoch in which it is drawn."""

    samples: NDArray[np.int64]
    epochs: NDArray[np.int64]

    @classmethod
    def of(cls, samples: ArrayLike, epoch: int = 0) -> "Draw":
        numbers = np.asarray(samples, dtype=np.int64)
        return cls(numbers, np.full_like(numbers, epoch))

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, part: slice | NDArray[np.bool_]) -> "Draw":
        return Draw(self.samples[part], self.epochs[part])

    def split(self, pieces: int) -> list["Draw"]:
        """Nearly equal pieces, cut between pairs: an augmentation may mix the two of a pair."""
        unit = 2 if len(self) >= 2 * pieces else 1
        units = math.ceil(len(self) / unit)
        cuts = [unit * (units * piece // pieces) for piece in range(pieces + 1)]
        return [self[start:end] for start, end in pairwise(cuts)]


class BatchPlan:
    """Shuffled epochs laid end to end, and cut into steps of equal size.

    A step may span epochs. So no sample is dropped, no batch is short, and the batch may be larger
    than the dataset.
    """

    def __init__(self, length: int, batch_size: int, seed: int) -> None:
        self.length = length
        self.batch_size = batch_size
        self.steps_per_epoch = length / batch_size
        self._shuffled = lru_cache(2)(partial(permutation, seed, "shuffle", length=length))

    def draw(self, step: int) -> Draw:
        """The samples of a step, counted from 0."""
        stream = np.arange(step * self.batch_size, (step + 1) * self.batch_size)
        epochs, places = np.divmod(stream, self.length)
        samples = [
            self._shuffled(epoch)[places[epochs == epoch]]
            for epoch in range(epochs[0], epochs[-1] + 1)
        ]
        return Draw(np.concatenate(samples), epochs)

    def share(self, step: int, rank: int, ranks: int, accumulation: int) -> list[Draw]:
        """One rank's micro-batches of a step."""
        return self.draw(step).split(ranks * accumulation)[rank::ranks]


def accumulation_for(batch_size: int, ranks: int, micro_batch: int) -> int:
    """The fewest passes a step in which no device gets more than `micro_batch` samples."""
    capacity = max(micro_batch - micro_batch % 2, 1)  # pieces are whole pairs
    # Every rank needs a sample in every pass.
    return min(math.ceil(batch_size / (ranks * capacity)), batch_size // ranks)
