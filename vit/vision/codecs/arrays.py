"""Files with more channels, or deeper colour, than Pillow keeps: .npy, and some TIFF and PNG."""

import math
import re
from collections.abc import Callable
from typing import BinaryIO, NamedTuple

import numpy as np
import tifffile

TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
PNG_MAGIC, DEEP_RGB = b"\x89PNG", b"\x10\x02"  # the latter is its bit depth and colour type
MAX_VALUES = 2**30


class Array(NamedTuple):
    """Known from its header, and not yet decoded."""

    format: str
    shape: tuple[int, ...]
    decode: Callable[[], np.ndarray]
    channels_first: bool | None = None  # None if the file does not say


def open_array(file: BinaryIO, channels: int | None) -> Array | None:
    """None for a file that is Pillow's to read."""
    head = file.read(26)
    file.seek(0)
    array = None
    if head.startswith(np.lib.format.MAGIC_PREFIX):
        array = _npy(file)
    elif head.startswith(TIFF_MAGIC):
        array = _tiff(file, channels)
    elif head.startswith(PNG_MAGIC) and head[24:] == DEEP_RGB:
        # Transparency and orientation are Pillow's to apply.
        array = (
            None
            if re.search(b"tRNS|eXIf", file.read(2**16).partition(b"IDAT")[0])
            else _png(file, head)
        )
    file.seek(0)
    if array and len(array.shape) not in (2, 3):
        raise ValueError(f"its shape {array.shape} is not that of one image")
    if array and math.prod(array.shape) > MAX_VALUES:
        raise ValueError(f"its shape {array.shape} is over the limit of {MAX_VALUES:,} values")
    return array


def _npy(file: BinaryIO) -> Array:
    formats = np.lib.format
    is_first = formats.read_magic(file) == (1, 0)
    shape, _, _ = (formats.read_array_header_1_0 if is_first else formats.read_array_header_2_0)(
        file
    )
    return Array("NPY", shape, lambda: np.load(file))


def _tiff(file: BinaryIO, channels: int | None) -> Array | None:
    series = tifffile.TiffFile(file, name="image").series[0]
    page, axes, shape = series.keyframe, series.axes, series.shape
    has_alpha = any(page.extrasamples)
    is_grey = page.photometric == tifffile.PHOTOMETRIC.MINISBLACK
    if len(shape) == 3 and page.samplesperpixel == 1 and is_grey:
        # Pages are channels if the file says so, or the model has that many; else they are frames.
        if "C" in axes or (shape[0] == channels and channels not in (1, 3)):
            return Array("TIFF", shape, series.asarray, axes[0] not in "YX")
    elif len(shape) == 3 and axes[:2] != "YX" and axes[1:] != "YX":
        return None
    is_deep_colour = page.photometric == tifffile.PHOTOMETRIC.RGB and page.bitspersample > 8
    is_colour = page.photometric == tifffile.PHOTOMETRIC.RGB
    has_bands = page.samplesperpixel > (1 + has_alpha if is_grey else 4)
    has_bands |= is_colour and page.samplesperpixel == 4 and (channels or 4 - has_alpha) == 4
    is_upright = page.tags.valueof("Orientation", 1) == 1
    if has_bands or (is_deep_colour and is_upright and page.samplesperpixel in (3, channels)):
        return Array("TIFF", page.shape, page.asarray, page.axes[0] == "S")
    return None


def _png(file: BinaryIO, head: bytes) -> Array:
    def decode() -> np.ndarray:
        from imagecodecs import png_decode

        return png_decode(file.read())

    return Array(
        "PNG", (int.from_bytes(head[20:24]), int.from_bytes(head[16:20]), 3), decode, False
    )
