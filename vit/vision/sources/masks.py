"""This module reads segmentation masks, and tells them from the photos that they lie beside."""

import re
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from vit.errors import UserError, require

from .index import ImageFiles, open_location

WORDS = "mask|annot|label|trimap|segm|seg(?![a-z])|(?<![a-z])gt|ground.?truth"
MASK_SUFFIX = re.compile(
    r"[-_. ](masks?|gtFine_labelIds|seg|segmentation|gt|labels?|l)$", re.IGNORECASE
)
MASK_FORMATS = (".png", ".tif", ".tiff", ".bmp", ".gif")
COLOURS = 2**24
MASKS_INSPECTED = 5
MAX_MASK_VALUES = 32


def without_masks(files: ImageFiles) -> ImageFiles:
    """A mask is named as one, has the stem of another image, and holds only a few values."""
    spelled = files.spelled.lower()
    hints = (b"mask", b"annot", b"label", b"trimap", b"seg", b"gt", b"truth")
    if not any(hint in spelled for hint in hints):
        return files
    names, word = files.names(), re.compile(WORDS, re.IGNORECASE)
    suspects = {
        n
        for n, name in enumerate(names)
        if name.lower().endswith(MASK_FORMATS) and word.search(name)
    }
    if not suspects:
        return files
    stems = {stem_of(name) for n, name in enumerate(names) if n not in suspects}
    masks = sorted(n for n in suspects if stem_of(names[n], is_mask=True) in stems)
    inspected = masks[:: max(len(masks) // MASKS_INSPECTED, 1)]
    if not masks or not all(_has_few_values(files, n) for n in inspected):
        return files
    note = f"{len(masks):,} files such as {names[masks[0]]} are masks, and are left out."
    return replace(
        files.take(np.setdiff1d(np.arange(len(files)), masks)), notes=[*files.notes, note]
    )


def stem_of(name: str, is_mask: bool = False) -> str:
    stem = name.rpartition("/")[2].rpartition(".")[0].removesuffix("_leftImg8bit")  # in Cityscapes
    return MASK_SUFFIX.sub("", stem) if is_mask else stem


def _has_few_values(files: ImageFiles, index: int) -> bool:
    with suppress(OSError, ValueError), open_location(files.location(index)) as file:
        return Image.open(file).convert("RGB").getcolors(MAX_MASK_VALUES) is not None
    return False


def read_mask(masks: ImageFiles, index: int) -> NDArray[np.int64]:  # [H, W]
    """Return its values, or its palette's numbers. A colour is one number above `COLOURS`."""
    try:
        with open_location(masks.location(index)) as file:
            if file.read(6) == np.lib.format.MAGIC_PREFIX:
                file.seek(0)
                values = np.load(file)
            else:
                image = Image.open(file, formats=("PNG", "TIFF", "BMP", "GIF", "PPM", "WEBP"))
                values = np.asarray(ImageOps.exif_transpose(image))
    except (OSError, ValueError, SyntaxError) as error:
        raise UserError(
            f"The mask {masks.path(index)} cannot be read; a JPEG cannot hold one. {error}"
        ) from None
    require(
        values.dtype.kind != "f" or (np.isfinite(values) & (values == np.rint(values))).all(),
        f"The mask {masks.path(index)} has fractions or NaN. A mask holds whole numbers.",
    )
    values = np.atleast_3d(values).astype(np.int64)
    if values.shape[2] < 3:
        return values[..., 0]
    red, green, blue = values[..., :3].transpose(2, 0, 1)
    return np.where(
        (red == green) & (green == blue), red, COLOURS + (red << 16 | green << 8 | blue)
    )


def mask_class(code: int) -> str:
    return f"#{code - COLOURS:06x}" if code >= COLOURS else str(code)


def mask_code(name: str) -> int:
    return COLOURS + int(name[1:], 16) if name.startswith("#") else int(name)
