"""This module opens files with more bands or depth than Pillow keeps: .npy, DICOM, TIFF and PNG."""

import io
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import tifffile
from PIL import ExifTags, Image

TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
PNG_MAGIC = b"\x89PNG"
PNG_CHANNELS = {0: 1, 2: 3, 4: 2, 6: 4}  # by colour type
MAX_VALUES = 2**30


class Array(NamedTuple):
    """An array is known from its header, and not yet decoded."""

    format: str
    shape: tuple[int, ...]
    decode: Callable[[], np.ndarray]
    channels_first: bool | None = None  # None if the file does not say
    orientation: int = 1  # as in EXIF
    has_alpha: bool = False  # the file calls the last of two or four bands transparency


def open_array(file: BinaryIO, channels: int | None) -> Array | None:
    """Return None for a file that is Pillow's to read."""
    head = file.read(132)
    file.seek(0)
    array = None
    if head.startswith(np.lib.format.MAGIC_PREFIX):
        array = _npy(file)
    elif head[128:] == b"DICM":
        array = _dicom(file)
    elif head.startswith(TIFF_MAGIC):
        array = _tiff(file, channels)
    elif head.startswith(PNG_MAGIC) and head[24:25] == b"\x10":
        array = _png(file, head)
    file.seek(0)
    if array and len(array.shape) not in (2, 3):
        raise ValueError(f"its shape {array.shape} is not that of one image; save each by itself")
    if array and math.prod(array.shape) > MAX_VALUES:
        raise ValueError(f"its shape {array.shape} is over the limit of {MAX_VALUES:,} values")
    return array


def _npy(file: BinaryIO) -> Array:
    formats = np.lib.format
    is_first = formats.read_magic(file) == (1, 0)
    read_header = formats.read_array_header_1_0 if is_first else formats.read_array_header_2_0
    return Array("NPY", read_header(file)[0], lambda: np.load(file))


def _tiff(file: BinaryIO, channels: int | None) -> Array | None:
    series = tifffile.TiffFile(file, name="image").series[0]
    page, axes, shape, kinds = series.keyframe, series.axes, series.shape, tifffile.PHOTOMETRIC
    is_grey = page.photometric in (kinds.MINISBLACK, kinds.MINISWHITE)
    orientation = int(page.tags.valueof("Orientation", 1))

    def decoded(source: Any) -> np.ndarray:
        values = source.asarray()
        if page.photometric == kinds.MINISWHITE and values.dtype.kind == "u":
            values = (2**page.bitspersample - 1) - values
        if 42113 in page.tags and values.dtype != np.uint8:  # GDAL's no-data value
            values = np.where(values == page.nodata, np.float32("nan"), values)
        return values

    # Pages are channels if the file says so, or the model has that many; else they are frames.
    are_channels = (
        "C" in axes or len(shape) > 3 or (shape[0] == channels and channels not in (1, 3))
    )
    if len(shape) > 2 and page.samplesperpixel == 1 and is_grey and are_channels:
        return Array("TIFF", shape, lambda: decoded(series), axes[0] not in "YX", orientation)
    is_plain = (
        page.bitspersample <= 8
        and page.dtype.kind in "ub"
        and page.samplesperpixel == (1 if is_grey else 3)
    )
    if is_plain or not (is_grey or page.photometric == kinds.RGB):
        return None
    has_alpha = any(page.extrasamples) and page.samplesperpixel == (2 if is_grey else 4)
    return Array(
        "TIFF", page.shape, lambda: decoded(page), page.axes[0] == "S", orientation, has_alpha
    )


def _png(file: BinaryIO, head: bytes) -> Array:
    from imagecodecs import png_decode

    content, orientation = file.read(), 1
    if b"eXIf" in content:
        with suppress(SyntaxError, ValueError, TypeError):
            exif = Image.open(io.BytesIO(content)).getexif()
            orientation = exif.get(ExifTags.Base.Orientation, 1)
    # The decoder turns a transparent colour into a band of its own.
    channels = PNG_CHANNELS[head[25]] + (b"tRNS" in content.partition(b"IDAT")[0])
    shape = int.from_bytes(head[20:24]), int.from_bytes(head[16:20]), channels
    return Array("PNG", shape, lambda: png_decode(content), False, orientation, channels in (2, 4))


def _dicom(file: BinaryIO) -> Array:
    """Values are in the modality's units, such as Hounsfield's, with bright as high."""
    import pydicom
    from pydicom.pixels import apply_color_lut, apply_modality_lut

    image = pydicom.dcmread(file)
    if (frames := int(image.get("NumberOfFrames") or 1)) > 1:
        raise ValueError(f"it is a DICOM of {frames} frames; save each by itself")
    kind = image.get("PhotometricInterpretation")

    def decode() -> np.ndarray:
        values = image.pixel_array
        if kind == "PALETTE COLOR":
            return apply_color_lut(values, image)
        if kind == "MONOCHROME1":
            values = ~values if values.dtype.kind == "i" else (2**image.BitsStored - 1) - values
        is_identity = (image.get("RescaleSlope", 1), image.get("RescaleIntercept", 0)) == (1, 0)
        return (
            values
            if is_identity and "ModalityLUTSequence" not in image
            else apply_modality_lut(values, image)
        )

    channels = 3 if kind == "PALETTE COLOR" else image.get("SamplesPerPixel", 1)
    return Array("DICOM", (image.Rows, image.Columns, channels), decode, False)
