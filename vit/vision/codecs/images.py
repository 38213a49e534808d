"""This module reads any image file as upright pixels, by its content and not its name."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from vit.vision.sources.index import Decoded, Location, open_location

from . import jpeg
from .arrays import Array, open_array
from .bands import chosen_bands, shape_of, split_bands, with_channels
from .depth import Ranges, scaled, to_8_bits
from .profiles import in_srgb

Box = tuple[int, int, int, int]  # left, top, right, bottom
Pixels = NDArray[Any]  # [H, W, C]: uint8, or float32 from 0 to 1 under a value range

MAX_PIXELS = 150_000_000
MAX_JPEG_PIXELS = 250_000_000  # phones take 200 million, and a JPEG can be decoded smaller
HEIC_BRANDS = (b"ftypheic", b"ftypheix", b"ftypheim", b"ftypheis", b"ftyphevc")
# Not every format that Pillow knows: some, such as EPS, run outside programs.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")
GREY_MODES = ("1", "L", "LA")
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
    """This is what the caller wants of an image."""

    channels: int = 3
    bands: tuple[int, ...] = ()
    value_range: Ranges = ()
    bit_depth: int | None = None  # without a value range, deep files are cut to 8 bits from this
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
    is_array: bool = False  # it may be deep, or have other bands


def read_image(location: Location, **options: Any) -> Pixels:
    """The keywords are those of `ReadOptions`."""
    wanted = ReadOptions(**options)
    with _reading(location) as file:
        if not isinstance(file, Decoded) and not (wanted.bands or wanted.value_range):
            if wanted.channels == 3 and (pixels := _by_fast_path(file, wanted)) is not None:
                return pixels
            file.seek(0)
        with _opened(file, wanted.channels) as image:
            if isinstance(image, Array):
                return _from_array(image, wanted)
            pixels = _decode(image, wanted)
            return scaled(pixels, ()) if wanted.value_range else pixels


def read_values(
    location: Location, channels: int | None = None, bands: tuple[int, ...] = ()
) -> NDArray[Any]:
    """Return [H, W, C] as the file has it, without transparency.

    A large JPEG comes back smaller.
    """
    with _reading(location) as file, _opened(file, channels) as image:
        if isinstance(image, Array):
            return split_bands(image, channels, bands)[0]
        own = len(bands) or (1 if image.mode in GREY_MODES else 3)
        return _decode(image, ReadOptions(own, bands, size=(256, 256)))


def describe(location: Location, channels: int | None = None) -> Description:
    """Describe it from its header alone."""
    with _reading(location) as file, _opened(file, channels) as image:
        if isinstance(image, Array):
            height, width, bands = shape_of(image, channels)
            return Description(image.format, width, height, bands, is_photo=False, is_array=True)
        width, height = image.size[::-1] if _swaps_sides(_turn_upright(image)) else image.size
        # A TIFF's further pages, or any file's transparency, may be a model's channels.
        has_more = image.has_transparency_data or (
            image.format == "TIFF" and vars(image)["is_animated"]
        )
        bands = 1 if image.mode in GREY_MODES else 3
        return Description(image.format or "", width, height, bands, is_photo=not has_more)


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
        pixels = file.pixels
        if isinstance(pixels, Image.Image):
            yield _deep_as_array(pixels.copy())
        else:
            yield Array("array", pixels.shape, lambda: pixels)
    elif array := open_array(file, channels):
        height, width, _ = shape_of(array, channels)
        _require_within_limit(width, height)
        yield array
    else:
        with _open_with_pillow(file) as image:
            is_jpeg = image.format == "JPEG"
            _require_within_limit(*image.size, MAX_JPEG_PIXELS if is_jpeg else MAX_PIXELS)
            yield _deep_as_array(image)


def _open_with_pillow(file: BinaryIO) -> Image.Image:
    head = file.read(12)
    file.seek(0)
    if head.startswith(jpeg.START_OF_IMAGE):  # Image.open would apply Pillow's own, lower limit
        return JpegImageFile(file)
    if head[4:] in HEIC_BRANDS:
        from pi_heif.as_plugin import HeifImageFile

        return HeifImageFile(file)
    return Image.open(file, formats=FORMATS)


def _deep_as_array(image: Image.Image) -> Image.Image | Array:
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        return Array(image.format or "array", image.size[::-1], lambda: np.asarray(image))
    return image


def _by_fast_path(file: BinaryIO, wanted: ReadOptions) -> Pixels | None:
    if plain := jpeg.open_plain(file):
        _require_within_limit(*plain.size, MAX_JPEG_PIXELS)
        left, top, right, bottom = box = wanted.region(*plain.size)
        if _shrink(box, wanted) == 1 and (pixels := plain.decode_top(bottom)) is not None:
            return np.ascontiguousarray(pixels[top:bottom, left:right])
    return None


def _shrink(box: Box, wanted: ReadOptions) -> int:
    """Return the factor by which a JPEG may come back smaller."""
    left, top, right, bottom = box
    rows, columns = wanted.size or (bottom, right)
    return max(min((bottom - top) // rows, (right - left) // columns) // RESIZE_MARGIN, 1)


def _decode(image: Image.Image, wanted: ReadOptions) -> Pixels:
    turn = _turn_upright(image)
    width, height = image.size[::-1] if _swaps_sides(turn) else image.size
    left, top, right, bottom = box = wanted.region(width, height)
    if (shrink := _shrink(box, wanted)) > 1:
        image.draft(None, (image.width // shrink, image.height // shrink))
    profile = image.info.get("icc_profile")
    if turn is not None:
        image = image.transpose(turn)
    if box != (0, 0, width, height):
        x, y = image.width / width, image.height / height
        image = image.crop((left * x, top * y, right * x, bottom * y))
    if wanted.bands:
        values = np.asarray(image.convert("RGB") if image.mode == "P" else image)
        return chosen_bands(np.atleast_3d(values), wanted.bands)
    image = in_srgb(image, profile)
    if wanted.channels in (1, 3):
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        mode = "RGB" if wanted.channels == 3 else "L"
        image = image if image.mode == mode else image.convert(mode)
    return with_channels(np.atleast_3d(np.asarray(image)), wanted.channels)


def _turn_upright(image: Image.Image) -> Image.Transpose | None:
    if image.format in ("TIFF", "HEIF"):
        return None  # their decoders turn them
    try:
        return UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, TypeError):
        return None  # a bad tag does not spoil the pixels


def _swaps_sides(turn: Image.Transpose | None) -> bool:
    return turn in (UPRIGHT[5], UPRIGHT[6], UPRIGHT[7], UPRIGHT[8])


def _from_array(array: Array, wanted: ReadOptions) -> Pixels:
    values, opacity = split_bands(array, wanted.channels, wanted.bands)
    left, top, right, bottom = wanted.region(values.shape[1], values.shape[0])
    if wanted.value_range:
        pixels = scaled(
            with_channels(values[top:bottom, left:right], wanted.channels), wanted.value_range
        )
    else:
        pixels = with_channels(
            to_8_bits(values, wanted.bit_depth)[top:bottom, left:right], wanted.channels
        )
    if opacity is not None:
        white = 1 if wanted.value_range else 255
        blend = white + opacity[top:bottom, left:right] * (pixels - np.float32(white))
        pixels = blend if wanted.value_range else np.rint(blend).astype(np.uint8)
    return np.ascontiguousarray(pixels)


def _require_within_limit(width: int, height: int, limit: int = MAX_PIXELS) -> None:
    if width * height > limit:
        raise ValueError(f"at {width}×{height}, it is over the limit of {limit:,} pixels")
