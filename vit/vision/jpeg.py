"""A short cut for the commonest case: a crop of an ordinary JPEG, as RGB.

It gives the very pixels that Pillow would. It saves Pillow's copies between its own layout and an
array's, and the decoding of the rows below the crop.
"""

import numpy as np
import simplejpeg
from numpy.typing import NDArray

FRAME_MARKERS = (0xC0, 0xC1, 0xC2)  # baseline, extended and progressive
END_OF_IMAGE = b"\xff\xd9"
CHROMA_ROWS = 2  # upsampled colour depends on this many rows further down


def decode_top(data: bytearray, rows: int) -> NDArray[np.uint8] | None:  # [at least rows, W, 3]
    """None for a file with anything odd about it, such as a missing end. Changes `data`."""
    at = 2  # each segment is 0xFF, a marker, and a length that counts itself
    while at + 9 < len(data) and data[at] == 0xFF and data[at + 1] not in FRAME_MARKERS:
        at += 2 + int.from_bytes(data[at + 2 : at + 4])
    if not (at + 9 < len(data) and data[at] == 0xFF and data.endswith(END_OF_IMAGE)):
        return None
    # Told that the frame is shorter, the decoder stops early and skips the rest as surplus.
    height = slice(at + 5, at + 7)
    data[height] = min(int.from_bytes(data[height]), rows + CHROMA_ROWS).to_bytes(2)
    try:
        return simplejpeg.decode_jpeg(data, strict=False)
    except ValueError:
        return None
