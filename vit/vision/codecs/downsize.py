"""This module makes smaller copies of photos, for packs."""

import io
from contextlib import suppress

from PIL import Image

from .images import Unreadable, describe, read_image

QUALITY = 92


def downsized(content: bytes, short_side: int) -> bytes:
    """Return an upright JPEG. What is small, damaged, or more than a JPEG holds stays as it is."""
    with suppress(Unreadable, OSError):
        found = describe(content)
        scale = short_side / min(found.width, found.height)
        if scale < 1 and found.is_photo:
            width, height = (max(round(scale * side), 1) for side in (found.width, found.height))
            pixels = read_image(content, channels=found.channels, size=(height, width))
            image = Image.fromarray(pixels[..., 0] if found.channels == 1 else pixels)
            image = image.resize((width, height), Image.Resampling.LANCZOS)
            image.save(smaller := io.BytesIO(), "JPEG", quality=QUALITY)
            return smaller.getvalue()
    return content
