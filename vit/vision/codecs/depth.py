"""From 16-bit integers and floats to 8 bits."""

import numpy as np
from numpy.typing import NDArray

# Cameras store 10 or 12 bits in 16-bit files, and the file does not say so.
LIKELY_DEPTHS = (8, 10, 12)


def likely_depth(values: NDArray) -> int:
    high = values.max()
    return next((bits for bits in LIKELY_DEPTHS if high < 2**bits), 16)


def is_deep(values: NDArray) -> bool:
    return values.dtype.kind in "iu" and values.dtype != np.uint8


def to_8_bits(values: NDArray, bit_depth: int | None) -> NDArray[np.uint8]:
    """Scale floats from the range 0 to 1, and integers from `bit_depth`, or their likely one."""
    if values.dtype == np.uint8:
        return values
    full = 2 ** (bit_depth or likely_depth(values)) - 1 if is_deep(values) else 1
    low, high = values.min(), values.max()
    if not 0 <= low <= high <= full:
        advice = ", or raise model.bit_depth" if bit_depth and high > full > 1 else ""
        raise ValueError(f"its values run from {low} to {high}; scale them to 0 to {full}{advice}")
    return np.rint(values * np.float32(255 / full)).astype(np.uint8)
