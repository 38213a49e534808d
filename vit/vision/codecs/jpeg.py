"""This is a short cut for the commonest case: a crop of an ordinary, upright JPEG, as RGB.

It gives the very pixels that Pillow would. It saves Pillow's reading of the header, its copies
between its own layout and an array's, and the decoding of the rows below the crop.
"""

from typing import BinaryIO

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import ExifTags, Image

from .profiles import is_srgb

START_OF_IMAGE, END_OF_IMAGE = b"\xff\xd8", b"\xff\xd9"
FRAME_MARKERS = (0xC0, 0xC1, 0xC2)  # baseline, extended and progressive
METADATA_MARKER = 0xE1  # EXIF or XMP
PROFILE_MARKER = 0xE2
SCAN_MARKER = 0xDA
CHROMA_ROWS = 2  # upsampled colour depends on this many rows further down
MAX_BYTES = 2**26  # the file is read whole


class PlainJpeg:
    def __init__(self, data: bytearray, frame: int) -> None:
        self._data, self._height = data, slice(frame + 5, frame + 7)
        self.size = int.from_bytes(data[frame + 7 : frame + 9]), int.from_bytes(data[self._height])

    def decode_top(self, rows: int) -> NDArray[np.uint8] | None:  # [at least rows, W, 3]
        # Told that the frame is shorter, the decoder stops early and skips the rest as surplus.
        self._data[self._height] = min(self.size[1], rows + CHROMA_ROWS).to_bytes(2)
        try:
            return simplejpeg.decode_jpeg(self._data, strict=False)
        except ValueError:
            return None


def open_plain(file: BinaryIO) -> PlainJpeg | None:
    """Return None for a file with anything odd, such as a missing end. This moves in `file`."""
    if file.read(2) != START_OF_IMAGE or file.seek(0, 2) > MAX_BYTES:
        return None
    file.seek(0)
    data, at, frame = bytearray(file.read()), 2, 0
    # Each segment is 0xFF, a marker, and a length that counts itself.
    while at + 9 < len(data) and data[at] == 0xFF:
        marker, end = data[at + 1], at + 2 + int.from_bytes(data[at + 2 : at + 4])
        if marker == METADATA_MARKER and _may_turn(bytes(data[at + 4 : end])):
            break
        if (
            marker == PROFILE_MARKER
            and data[at + 4 : at + 7] == b"ICC"
            and not is_srgb(bytes(data[at:end]))
        ):
            break
        if marker in FRAME_MARKERS:
            frame = at
        if marker == SCAN_MARKER and frame:
            jpeg, components = PlainJpeg(data, frame), data[frame + 9]
            is_plain = components in (1, 3) and min(jpeg.size) and data.endswith(END_OF_IMAGE)
            return jpeg if is_plain else None
        at = end
    return None


def _may_turn(metadata: bytes) -> bool:
    if not metadata.startswith(b"Exif"):
        return b"Orientation" in metadata
    try:
        (exif := Image.Exif()).load(metadata)
        return exif.get(ExifTags.Base.Orientation, 1) != 1
    except Exception:  # Pillow will know what to do with it
        return True
