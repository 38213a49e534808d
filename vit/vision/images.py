"""Reads any image file as upright 8-bit pixels, by its content and not its name."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from . import jpeg

Box = tuple[int, int, int, int]  # left, top, right, bottom
Pixels = NDArray[np.uint8]  # [H, W, C]

MAX_PIXELS = 150_000_000
# Not every format that Pillow knows: some, such as EPS, run outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")
UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# A JPEG may be decoded at 1/2, 1/4 or 1/8 scale, as long as this much is left for the resize.
# At a factor of 2, the result is about one level in 255 from a resize of the whole.
RESIZE_MARGIN = 2

Image.init()  # now, and not in a forked worker, where an import can deadlock
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS rules


class Unreadable(Exception):
    """Its text is the reason."""


def read_image(
    path: str | Path,
    channels: int = 3,
    region: Callable[[int, int], Box] | None = None,
    needed: tuple[int, int] | None = None,
) -> Pixels:
    """The pixels of a file, or of a `region` chosen from its upright width and height.

    `needed` is the (height, width) to which the caller will resize them. A much larger JPEG then
    comes back at a reduced scale, which is several times faster.
    """
    try:
        with Path(path).open("rb") as file:
            if file.peek(6).startswith(np.lib.format.MAGIC_PREFIX):
                return _read_array(path, channels, region)
            with Image.open(file, formats=FORMATS) as image:
                return _decode(image, channels, region, needed, file)
    except UnidentifiedImageError:
        raise Unreadable("it is empty, or not in a supported image format") from None
    except Image.DecompressionBombError:
        raise Unreadable(f"it is over the limit of {MAX_PIXELS:,} pixels") from None
    except MemoryError:
        raise
    except Exception as error:  # decoders raise all kinds for a damaged file
        raise Unreadable(str(error)) from None


def from_pillow(image: Image.Image, channels: int = 3) -> Pixels:
    return _decode(image.copy(), channels, None, None, None)


def _decode(
    image: Image.Image,
    channels: int,
    region: Callable[[int, int], Box] | None,
    needed: tuple[int, int] | None,
    file: BinaryIO | None,
) -> Pixels:
    _require_within_limit(*image.size)
    turn = _turn_upright(image)
    width, height = image.size[::-1] if _swaps_sides(turn) else image.size
    left, top, right, bottom = region(width, height) if region else (0, 0, width, height)
    spare = min((bottom - top) // needed[0], (right - left) // needed[1]) if needed else 1
    if (shrink := spare // RESIZE_MARGIN) > 1:
        image.draft(None, (image.width // shrink, image.height // shrink))
    elif (
        file and image.format == "JPEG" and image.mode != "CMYK" and channels == 3 and turn is None
    ):
        file.seek(0)
        if (pixels := jpeg.decode_top(bytearray(file.read()), bottom)) is not None:
            return np.ascontiguousarray(pixels[top:bottom, left:right])
    if turn is not None:
        image = image.transpose(turn)
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        image = _deep_grey_to_8_bits(image)
    if region:
        scale = image.width / width
        image = image.crop((left * scale, top * scale, right * scale, bottom * scale))
    return _with_channels(image, channels)


def _turn_upright(image: Image.Image) -> Image.Transpose | None:
    if image.format == "TIFF":
        return None  # Pillow turns these itself
    try:
        return UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, TypeError):
        return None  # a bad tag does not spoil the pixels


def _swaps_sides(turn: Image.Transpose | None) -> bool:
    return turn in (UPRIGHT[5], UPRIGHT[6], UPRIGHT[7], UPRIGHT[8])


def _deep_grey_to_8_bits(image: Image.Image) -> Image.Image:
    values = np.asarray(image)
    pixels = to_8_bits(values)
    if (clear := image.info.get("transparency")) is not None:
        pixels[values == clear] = 255
    return Image.fromarray(pixels)


def to_8_bits(values: NDArray) -> Pixels:
    """Scale integers from their bit depth, and floats from the range 0 to 1."""
    if values.dtype == np.uint8:
        return values
    low, high = values.min(), values.max()
    if values.dtype.kind in "fb":
        full = 1
    else:
        # Cameras store 10 or 12 bits in 16-bit files, and the file does not say so.
        full = next((2**bits - 1 for bits in (8, 10, 12) if high < 2**bits), 2**16 - 1)
    if not 0 <= low <= high <= full:
        raise ValueError(f"its values run from {low} to {high}; scale them to lie in 0 to {full}")
    return np.rint(values * np.float32(255 / full)).astype(np.uint8)


def _with_channels(image: Image.Image, channels: int) -> Pixels:
    if channels in (1, 3):
        if image.has_transparency_data:
            image = Image.alpha_composite(
                Image.new("RGBA", image.size, "white"), image.convert("RGBA")
            )
        mode = "RGB" if channels == 3 else "L"
        image = image if image.mode == mode else image.convert(mode)
    return _require_channels(np.atleast_3d(np.asarray(image)), channels)


def _read_array(
    path: str | Path, channels: int, region: Callable[[int, int], Box] | None
) -> Pixels:
    values = np.atleast_3d(np.load(path, mmap_mode="r"))
    if values.ndim != 3:
        raise ValueError(f"its shape {values.shape} is not that of one image")
    if values.shape[0] == channels != values.shape[2]:
        values = values.transpose(1, 2, 0)
    height, width, found = values.shape
    _require_within_limit(width, height)
    left, top, right, bottom = region(width, height) if region else (0, 0, width, height)
    pixels = np.ascontiguousarray(to_8_bits(values)[top:bottom, left:right])
    if {found, channels} == {1, 3}:
        return _with_channels(Image.fromarray(pixels if found == 3 else pixels[..., 0]), channels)
    return _require_channels(pixels, channels)


def _require_channels(pixels: Pixels, channels: int) -> Pixels:
    if pixels.shape[2] != channels:
        raise ValueError(f"it has {pixels.shape[2]} channels, and model.channels is {channels}")
    return pixels


def _require_within_limit(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"at {width}×{height}, it is over the limit of {MAX_PIXELS:,} pixels")
