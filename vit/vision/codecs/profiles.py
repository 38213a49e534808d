"""This module converts a photo with another colour profile, such as Display P3, to sRGB."""

import io
from functools import lru_cache

from PIL import Image, ImageCms


def is_srgb(profile: bytes) -> bool:
    return any("sRGB".encode(form) in profile for form in ("ascii", "utf-16-be"))


def in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """A profile that is damaged, or that does not fit the pixels, is ignored."""
    if not profile or image.mode not in ("RGB", "RGBA", "CMYK") or is_srgb(profile):
        return image
    transform = _transform(profile, image.mode)
    return transform.apply(image) if transform else image


@lru_cache(16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        source, srgb = ImageCms.ImageCmsProfile(io.BytesIO(profile)), ImageCms.createProfile("sRGB")
        # Without its one-pixel cache, a transform may be shared among threads.
        return ImageCms.buildTransform(
            source, srgb, mode, mode.replace("CMYK", "RGB"), flags=ImageCms.Flags.NOCACHE
        )
    except (ImageCms.PyCMSError, OSError):
        return None
