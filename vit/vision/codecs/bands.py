"""This module brings a decoded array upright, and to the channels that a model takes."""

import numpy as np
from numpy.typing import NDArray

from .arrays import Array

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
MAX_PARTLY_CLEAR = 0.5  # of a TIFF's pixels; with more, its "alpha" is a measurement


def shape_of(array: Array, channels: int | None) -> tuple[int, int, int]:
    """Return its upright height and width, and its number of bands."""
    height, width, bands = ((*array.shape, 1)[axis] for axis in _axes(array, channels))
    return (width, height, bands) if 5 <= array.orientation <= 8 else (height, width, bands)


def split_bands(
    array: Array, channels: int | None, bands: tuple[int, ...]
) -> tuple[NDArray, NDArray[np.float32] | None]:
    """Decode it as upright values [H, W, C], and any opacity [H, W, 1] from 0 to 1."""
    values = np.atleast_3d(array.decode()).transpose(_axes(array, None if bands else channels))
    if values.dtype.kind not in "buif":
        raise ValueError(f"its values are of the type {values.dtype}")
    values = values.astype(np.uint8) * np.uint8(255) if values.dtype == np.bool_ else values
    if 5 <= (orientation := array.orientation) <= 8:
        values = values.swapaxes(0, 1)
    values = values[
        :: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1
    ]
    if bands:
        return chosen_bands(values, bands), None
    if not array.has_alpha or channels == values.shape[2]:
        return values, None
    alpha = values[..., -1:].astype(np.float32)
    full = 255 if values.dtype == np.uint8 else max(alpha.max(), 1)
    if array.format == "TIFF" and ((alpha > 0) & (alpha < full)).mean() > MAX_PARTLY_CLEAR:
        if channels is None:
            return values, None
        raise ValueError(
            "its last band is marked as transparency, but looks like a measurement; choose "
            f"--model.bands, or set --model.channels {values.shape[2]}"
        )
    return values[..., :-1], alpha / full


def chosen_bands(values: NDArray, bands: tuple[int, ...]) -> NDArray:
    if max(bands) > values.shape[2]:
        raise ValueError(f"it has {values.shape[2]} bands, and model.bands names band {max(bands)}")
    return values[..., [band - 1 for band in bands]]


def with_channels(values: NDArray, channels: int) -> NDArray:
    """Grey and colour stand in for each other. No other counts do."""
    if (found := values.shape[2]) == channels:
        return values
    if (found, channels) == (1, 3):
        return values.repeat(3, axis=2)
    if (found, channels) == (3, 1):
        grey = (values @ LUMA)[..., None]
        return grey if values.dtype.kind == "f" else np.rint(grey).astype(values.dtype)
    raise ValueError(
        f"it has {found} channels, and model.channels is {channels}; choose some with "
        "--model.bands, or if it is a stack of images, save each by itself"
    )


def _axes(array: Array, channels: int | None) -> tuple[int, int, int]:
    """Say which are the rows, the columns and the channels."""
    first, _, last = (*array.shape, 1)[:3]
    is_told = channels in (first, last) and first != last
    likely = first == channels if is_told else first < last
    is_first = likely if array.channels_first is None else array.channels_first
    return (1, 2, 0) if is_first and len(array.shape) == 3 else (0, 1, 2)
