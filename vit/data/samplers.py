"""A sampler decides which samples make up each step, and which rank gets which of them."""

import math
from abc import ABC, abstractmethod
from functools import lru_cache, partial
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from .dataset import Indices
from .randomness import permutation


class Sampler(ABC):
    """The samples of a step are a function of the seed and the step alone."""

    steps_per_epoch: float
    shapes: Literal["one", "few", "many"]  # of the steps' tensors, over the run

    @abstractmethod
    def indices(self, step: int) -> Indices:
        """Return the samples of a step, counted from 0."""

    def size(self, sample: int) -> int:
        """Return how much of a batch size one sample takes up."""
        return 1

    def shard(self, step: int, rank: int, ranks: int, accumulation: int) -> list[Indices]:
        """Return one rank's micro-batches of a step."""
        return self.indices(step).split(ranks * accumulation)[rank::ranks]


class BatchSampler(Sampler):
    """Shuffled epochs are laid end to end, and cut into steps of equal size.

    A step may span epochs. So no sample is dropped, no batch is short, and the batch may be larger
    than the dataset. With `repeats`, each sample comes that many times in a row, and so a shuffle
    lasts that many epochs. `apart` scatters those over their step, so that mixup does not pair
    them.
    """

    def __init__(
        self, length: int, batch_size: int, seed: int, repeats: int = 1, apart: bool = False
    ) -> None:
        self.length, self.seed = length, seed
        self.batch_size = batch_size
        self.repeats, self.apart = repeats, apart
        self.shapes = "one"
        self.steps_per_epoch = length / batch_size
        self._shuffled = lru_cache(2)(partial(permutation, seed, "shuffle", length=length))

    def indices(self, step: int) -> Indices:
        stream = np.arange(step * self.batch_size, (step + 1) * self.batch_size)
        shuffles, offsets = np.divmod(stream // self.repeats, self.length)
        samples = [
            self._shuffled(shuffle)[offsets[shuffles == shuffle]]
            for shuffle in range(shuffles[0], shuffles[-1] + 1)
        ]
        epochs = shuffles * self.repeats + stream % self.repeats
        order = permutation(self.seed, "apart", step, len(stream)) if self.apart else slice(None)
        return Indices(np.concatenate(samples)[order], epochs[order], seed=self.seed)


class TokenBatchSampler(Sampler):
    """Each step has samples of like length: as many as fit in `tokens`, padding included.

    Every epoch cuts the sorted lengths at the same offsets, so all have the same number of steps.
    The samples behind equal lengths, and the order of the steps, are shuffled anew.
    """

    def __init__(self, lengths: NDArray[np.int64], tokens: int, seed: int) -> None:
        """`lengths` is [samples, sides]."""
        self.seed = seed
        self.shapes = "many"
        self.longest = lengths.max(axis=1)
        # Among samples of one size, those with the same longer side come together.
        lean = np.sign(lengths[:, -1] - lengths[:, 0]) * np.where(self.longest % 2, 1, -1)
        self._keys = 3 * self.longest + lean
        self.cuts = token_cuts(np.sort(self.longest), tokens)
        self.steps_per_epoch = len(self.cuts) - 1
        self._epoch = lru_cache(1)(self._arrange)

    def indices(self, step: int) -> Indices:
        epoch, place = divmod(step, len(self.cuts) - 1)
        samples, steps = self._epoch(epoch)
        start, end = self.cuts[steps[place]], self.cuts[steps[place] + 1]
        return Indices.of(samples[start:end], epoch, self.seed)

    def size(self, sample: int) -> int:
        return int(self.longest[sample])

    def _arrange(self, epoch: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        shuffled = permutation(self.seed, "shuffle", epoch, len(self._keys))
        samples = shuffled[self._keys[shuffled].argsort(kind="stable")]
        return samples, permutation(self.seed, "steps", epoch, len(self.cuts) - 1)


def token_cuts(rising: NDArray[np.int64], tokens: int) -> list[int]:
    """Return where to cut sorted lengths into batches. One sample may exceed `tokens`, alone."""
    cuts = [len(rising)]
    # From the long end, a batch's first sample sets its width.
    while cuts[-1]:
        cuts.append(max(cuts[-1] - max(tokens // int(rising[cuts[-1] - 1]), 1), 0))
    return cuts[::-1]


def accumulation_for(batch_size: int, ranks: int, micro_batch: int) -> int:
    """Return the fewest accumulation steps that keep each device within `micro_batch` samples."""
    capacity = max(micro_batch - micro_batch % 2, 1)  # pieces are whole pairs
    # Every rank needs a sample in every micro-batch.
    return min(math.ceil(batch_size / (ranks * capacity)), batch_size // ranks)
