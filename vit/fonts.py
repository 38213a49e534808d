"""Pillow's own font has Latin letters alone, so fontconfig is asked for one that fits a text."""

import shutil
import subprocess
from typing import Any

from PIL import ImageFont

from .console import log


def font_for(text: str, size: int) -> Any:
    if text.isascii():
        return ImageFont.load_default(size)
    if shutil.which("fc-match"):
        pattern = "sans:charset=" + " ".join(f"{ord(character):x}" for character in set(text))
        asked = ["fc-match", "--format=%{file}", pattern]
        if path := subprocess.run(asked, capture_output=True, text=True).stdout:
            return ImageFont.truetype(path, size)
    log("The picture may lack letters. Install fontconfig and a font that has them.")
    return ImageFont.load_default(size)
