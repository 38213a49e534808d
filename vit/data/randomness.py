"""These random numbers are a pure function of (seed, purpose, epoch, sample).

With no generator to carry along, every rank and worker draws the same numbers for a sample, and a
resumed run needs only its step. The mixing function is SplitMix64 (Steele et al., 2014).
"""

import zlib

import numpy as np
from numpy.typing import ArrayLike, NDArray

GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)


def random_bits(
    seed: int, purpose: str, epochs: ArrayLike, samples: ArrayLike, count: int
) -> NDArray[np.uint64]:  # [samples, count]
    key = np.zeros(1, np.uint64)
    for part in (seed, zlib.crc32(purpose.encode()), epochs, samples):
        key = _mix(key + GOLDEN_GAMMA + np.asarray(part).astype(np.uint64))
    return _mix(key[:, None] + GOLDEN_GAMMA * np.arange(1, count + 1, dtype=np.uint64))


def uniform(
    seed: int, purpose: str, epochs: ArrayLike, samples: ArrayLike, count: int
) -> NDArray[np.float64]:  # [samples, count], in [0, 1)
    return (random_bits(seed, purpose, epochs, samples, count) >> np.uint64(11)) * 2.0**-53


def permutation(seed: int, purpose: str, epoch: int, length: int) -> NDArray[np.int64]:
    return random_bits(seed, purpose, epoch, 0, length)[0].argsort()


def _mix(z: NDArray[np.uint64]) -> NDArray[np.uint64]:
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))
