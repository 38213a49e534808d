"""Reads any image file as upright 8-bit pixels, by its content and not its name."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from vit.vision.sources.index import Decoded, Location, open_location

from . import jpeg
from .arrays import Array, open_array
from .depth import is_deep, likely_depth, to_8_bits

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


class Unreadable(Exception):
    """Its text is the reason."""


@dataclass(frozen=True)
class ReadOptions:
    """What the caller wants of an image."""

    channels: int = 3
    bit_depth: int | None = None  # of the values in 16-bit files; by default, judged by each file
    # The part to read, from the upright width and height. All by default.
    region: Callable[[int, int], Box] = lambda width, height: (0, 0, width, height)
    # The (height, width) to which the caller will resize. A much larger JPEG then comes back at a
    # reduced scale, which is several times faster.
    size: tuple[int, int] | None = None


@dataclass(frozen=True)
class Description:
    format: str
    width: int
    height: int
    channels: int
    is_photo: bool  # grey or colour, in 8 bits


def read_image(location: Location, **options: Any) -> Pixels:
    """The keywords are those of `ReadOptions`."""
    wanted = ReadOptions(**options)
    with _reading(location) as file:
        if not isinstance(file, Decoded):
            if wanted.channels == 3 and (pixels := _by_fast_path(file, wanted)) is not None:
                return pixels
            file.seek(0)
        with _opened(file, wanted.channels) as image:
            if isinstance(image, Array):
                return _from_array(image, wanted)
            return _decode(image, wanted)


def describe(location: Location) -> Description:
    """From its header alone."""
    with _reading(location) as file, _opened(file, None) as image:
        if isinstance(image, Array):
            height, width, channels = (_shape(image)[axis] for axis in _axes(image, None))
            return Description(image.format, width, height, channels, is_photo=False)
        width, height = image.size[::-1] if _swaps_sides(_turn_upright(image)) else image.size
        channels = 1 if image.mode in ("1", "L", "LA") or _is_deep_grey(image) else 3
        # A TIFF's further pages or fourth sample may be a model's channels.
        may_have_bands = image.format == "TIFF" and (
            vars(image)["is_animated"] or image.mode == "RGBA"
        )
        is_photo = not (_is_deep_grey(image) or may_have_bands)
        return Description(image.format or "", width, height, channels, is_photo)


def bit_depth_of(location: Location, channels: int) -> int | None:
    """The likely depth of a file of deep integers. None for any other file."""
    with suppress(Unreadable), _reading(location) as file, _opened(file, channels) as image:
        if isinstance(image, Array) or _is_deep_grey(image):
            values = image.decode() if isinstance(image, Array) else np.asarray(image)
            return likely_depth(values) if is_deep(values) else None
    return None


@contextmanager
def _reading(location: Location) -> Iterator[BinaryIO | Decoded]:
    """Whatever goes wrong within is `Unreadable`."""
    try:
        with (
            nullcontext(location)
            if isinstance(location, Decoded)
            else open_location(location) as file
        ):
            yield file
    except UnidentifiedImageError:
        raise Unreadable("it is empty, or not in a supported image format") from None
    except Image.DecompressionBombError:
        raise Unreadable(f"it is over the limit of {MAX_PIXELS:,} pixels") from None
    except MemoryError:
        raise
    except Exception as error:  # decoders raise all kinds for a damaged file
        raise Unreadable(str(error)) from None


@contextmanager
def _opened(file: BinaryIO | Decoded, channels: int | None) -> Iterator[Image.Image | Array]:
    """Yield the image, not yet decoded."""
    if isinstance(file, Decoded):
        if isinstance(pixels := file.pixels, Image.Image):
            yield pixels.copy()
        else:
            yield Array("array", pixels.shape, lambda: pixels)
        return
    if array := open_array(file, channels):
        height, width, _ = (_shape(array)[axis] for axis in _axes(array, channels))
        _require_within_limit(width, height)
        yield array
        return
    with Image.open(file, formats=FORMATS) as image:
        _require_within_limit(*image.size)
        yield image


def _by_fast_path(file: BinaryIO, wanted: ReadOptions) -> Pixels | None:
    if plain := jpeg.open_plain(file):
        _require_within_limit(*plain.size)
        left, top, right, bottom = box = wanted.region(*plain.size)
        if _shrink(box, wanted) == 1 and (pixels := plain.decode_top(bottom)) is not None:
            return np.ascontiguousarray(pixels[top:bottom, left:right])
    return None


def _shrink(box: Box, wanted: ReadOptions) -> int:
    """The factor by which a JPEG may come back smaller."""
    left, top, right, bottom = box
    rows, columns = wanted.size or (bottom, right)
    return max(min((bottom - top) // rows, (right - left) // columns) // RESIZE_MARGIN, 1)


def _decode(image: Image.Image, wanted: ReadOptions) -> Pixels:
    turn = _turn_upright(image)
    width, height = image.size[::-1] if _swaps_sides(turn) else image.size
    left, top, right, bottom = box = wanted.region(width, height)
    if (shrink := _shrink(box, wanted)) > 1:
        image.draft(None, (image.width // shrink, image.height // shrink))
    if turn is not None:
        image = image.transpose(turn)
    if _is_deep_grey(image):
        image = _deep_grey_to_8_bits(image, wanted.bit_depth)
    x, y = image.width / width, image.height / height
    return _with_channels(image.crop((left * x, top * y, right * x, bottom * y)), wanted.channels)


def _turn_upright(image: Image.Image) -> Image.Transpose | None:
    if image.format == "TIFF":
        return None  # Pillow turns these itself
    try:
        return UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, TypeError):
        return None  # a bad tag does not spoil the pixels


def _swaps_sides(turn: Image.Transpose | None) -> bool:
    return turn in (UPRIGHT[5], UPRIGHT[6], UPRIGHT[7], UPRIGHT[8])


def _is_deep_grey(image: Image.Image) -> bool:
    return image.mode in ("I", "F") or image.mode.startswith("I;16")


def _deep_grey_to_8_bits(image: Image.Image, bit_depth: int | None) -> Image.Image:
    values = np.asarray(image)
    pixels = to_8_bits(values, bit_depth)
    if (clear := image.info.get("transparency")) is not None:
        pixels[values == clear] = 255
    return Image.fromarray(pixels)


def _with_channels(image: Image.Image, channels: int) -> Pixels:
    if channels in (1, 3):
        if image.has_transparency_data:
            image = Image.alpha_composite(
                Image.new("RGBA", image.size, "white"), image.convert("RGBA")
            )
        mode = "RGB" if channels == 3 else "L"
        image = image if image.mode == mode else image.convert(mode)
    return _require_channels(np.atleast_3d(np.asarray(image)), channels)


def _shape(array: Array) -> tuple[int, ...]:
    return (*array.shape, 1)[:3]


def _axes(array: Array, channels: int | None) -> tuple[int, int, int]:
    """Which are the rows, the columns and the channels."""
    first, _, last = _shape(array)
    likely = first == channels != last if channels else first < last
    is_first = likely if array.channels_first is None else array.channels_first
    return (1, 2, 0) if is_first and len(array.shape) == 3 else (0, 1, 2)


def _from_array(array: Array, wanted: ReadOptions) -> Pixels:
    channels = wanted.channels
    values = np.atleast_3d(array.decode()).transpose(_axes(array, channels))
    height, width, found = values.shape
    left, top, right, bottom = wanted.region(width, height)
    pixels = np.ascontiguousarray(to_8_bits(values, wanted.bit_depth)[top:bottom, left:right])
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
