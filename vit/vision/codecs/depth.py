"""Deep pixels are those that are not 8-bit: 16-bit, signed or float values.

Each band has one `(low, high)` range for all files, which maps onto 0 to 1.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Ranges = tuple[tuple[float, float], ...]

BIT_DEPTHS = (8, 10, 12, 14, 16)  # sensors store any of these in 16-bit files, which do not say
TAIL = 0.001  # of a band's values, at each end, that a measured range leaves outside
LINEAR_MARGIN = 0.5  # ranges beyond each end, within which values keep their proportions
COMPRESSION = 4
MAX_SENTINELS = 4  # at each end


def scaled(values: NDArray, ranges: Ranges) -> NDArray[np.float32]:  # [H, W, C]
    """Map each band's range onto 0 to 1. Values far outside keep their order, on a log scale."""
    if values.dtype == np.uint8:
        return values / np.float32(255)
    low, high = np.array(ranges, np.float64).T
    with np.errstate(over="ignore", invalid="ignore"):
        unit = ((values - low) / (high - low)).astype(np.float32)
    if not -LINEAR_MARGIN <= unit.min() <= unit.max() <= 1 + LINEAR_MARGIN:
        unit = np.nan_to_num(unit, nan=0, posinf=0, neginf=0)  # no-data looks like a black border
        inner = unit.clip(-LINEAR_MARGIN, 1 + LINEAR_MARGIN)
        excess = (unit - inner).clip(-1e3, 1e3)
        unit = inner + np.sign(excess) * np.log1p(COMPRESSION * np.abs(excess)) / COMPRESSION
    return unit


def to_8_bits(values: NDArray, bit_depth: int | None) -> NDArray[np.uint8]:
    """Scale floats from the range 0 to 1, and integers from `bit_depth`, or else from 16 bits."""
    if values.dtype == np.uint8:
        return values
    full = 2 ** (bit_depth or 16) - 1 if values.dtype.kind in "iu" else 1
    low, high = values.min(), values.max()
    if not 0 <= low <= high <= full:
        raise ValueError(f"its values run from {low} to {high}; state --model.value_range")
    return np.rint(values * np.float32(255 / full)).astype(np.uint8)


def is_deep(values: NDArray) -> bool:
    """Floats that came from 8 bits, as by `ToTensor()`, are not deep."""
    if values.dtype.kind != "f":
        return values.dtype not in (np.uint8, np.bool_)
    with np.errstate(over="ignore", invalid="ignore"):
        levels = values * 255
        return not (np.abs(levels - np.rint(levels).clip(0, 255)) < 1e-3).all()


def measured_ranges(samples: Sequence[NDArray], is_stable: bool) -> Ranges:
    """Choose the ranges for pixels [N, C] from many files.

    Photos, which fill the range of their bit depth, keep that range. With `is_stable`, so do all
    unsigned values, because then other samples of the same data get the same range.
    """
    bands = np.concatenate([sample.astype(np.float64) for sample in samples]).T
    ranges = tuple(map(_robust_range, bands))
    low, high = min(low for low, _ in ranges), max(high for _, high in ranges)
    are_integers = all(sample.dtype.kind in "iu" for sample in samples)
    fulls = [2**bits - 1 for bits in BIT_DEPTHS] if are_integers else [1]
    full = next((full for full in fulls if high <= full), None)
    if full is None or low < 0:
        return ranges
    least = 0.25 if full in (1, 2**16 - 1) else 0.9  # only a full histogram shows a smaller depth
    is_photo = (
        len(bands) in (1, 3) and high >= least * full and all(b - a > full / 8 for a, b in ranges)
    )
    return ((0.0, float(full)),) * len(bands) if is_photo or is_stable else ranges


def _robust_range(values: NDArray[np.float64]) -> tuple[float, float]:
    values = values[np.isfinite(values)]
    if not len(values):
        return 0.0, 1.0
    # No-data such as -9999, or a hot pixel, is one of a few values at an end, far from the rest.
    distinct = np.unique(values)
    ends = min(MAX_SENTINELS, len(distinct) // 10)
    least, greatest = distinct[ends], distinct[-1 - ends]
    low, high = np.quantile(values[(values >= least) & (values <= greatest)], [0.01, 0.99])
    if spread := high - low:
        is_inner = (values > least) & (values < greatest)
        values = values[is_inner | ((values >= low - spread) & (values <= high + spread))]
    low, high = np.quantile(values, [TAIL, 1 - TAIL], method="nearest")
    if low == high:
        low, high = values.min(), max(values.max(), values.min() + 1)
    return float(f"{low:.7g}"), float(f"{high:.7g}")
