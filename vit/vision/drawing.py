"""This module lays images out in a labelled grid."""

from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

MIN_CELL_WIDTH = 160
GAP = 6
FONT_SIZE = 14


def to_picture(image: Tensor) -> Image.Image:  # uint8 [C, H, W]
    """Show the first three channels as colour, or the first alone as grey if there are fewer."""
    if image.is_floating_point():  # from 0 to 1
        image = (255 * image).round().clamp(0, 255).byte()
    shown = image[:3] if len(image) >= 3 else image[:1].expand(3, -1, -1)
    return Image.fromarray(shown.permute(1, 2, 0).contiguous().cpu().numpy())


def labelled_grid(titles: Sequence[str], rows: Sequence[Sequence[Image.Image]]) -> Image.Image:
    """Put a title over each column. Small images are enlarged by a whole factor, unsmoothed."""
    zoom = -(-MIN_CELL_WIDTH // rows[0][0].width)
    width, height = (zoom * side for side in rows[0][0].size)
    header = (FONT_SIZE + 4) * max(title.count("\n") + 1 for title in titles) + 2 * GAP
    size = GAP + len(titles) * (width + GAP), header + len(rows) * (height + GAP)
    sheet = Image.new("RGB", size, "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(FONT_SIZE)
    for column, title in enumerate(titles):
        left = GAP + column * (width + GAP)
        pen.text((left + width / 2, header - GAP), title, "black", font, "md", align="center")
        for row, cells in enumerate(rows):
            cell = cells[column].resize((width, height), Image.Resampling.NEAREST)
            sheet.paste(cell, (left, header + row * (height + GAP)))
    return sheet
