"""This module draws labelled grids of images, masks and heat maps."""

import colorsys
import json
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from vit.console import printable
from vit.fonts import font_for
from vit.results import LAYOUT

MIN_CELL_WIDTH = 160
GAP = 6
FONT_SIZE = 14
MASK_GREY, MASK_BLUE = (128, 128, 128), (70, 110, 170)
HEAT = np.array([(10, 5, 40), (90, 20, 120), (200, 55, 90), (250, 150, 40), (255, 250, 190)])
LEAST_COLOUR = 16  # of 255, between two channels of a pixel


def to_picture(image: Tensor) -> Image.Image:  # uint8 [C, H, W]
    """Show the first three channels as colour, or the first alone as grey if there are fewer."""
    if image.is_floating_point():  # from 0 to 1
        image = (255 * image).round().clamp(0, 255).byte()
    shown = image[:3] if len(image) >= 3 else image[:1].expand(3, -1, -1)
    return Image.fromarray(shown.permute(1, 2, 0).contiguous().cpu().numpy())


def labelled_grid(
    titles: Sequence[str],
    rows: Sequence[Sequence[Image.Image]],
    captions: Sequence[Sequence[str]] = (),
) -> Image.Image:
    """Put a title over each column. Small images are enlarged by a whole factor, unsmoothed.

    Each row's `captions` go under its cells; a single one has the whole row's width.
    """
    zoom = -(-MIN_CELL_WIDTH // rows[0][0].width)
    width, height = (zoom * side for side in rows[0][0].size)
    header = _height_of(titles) + 2 * GAP
    pitch = height + GAP + _height_of([text for row in captions for text in row])
    sheet = Image.new(
        "RGB", (GAP + len(titles) * (width + GAP), header + len(rows) * pitch), "white"
    )
    letters = "".join(
        printable(text.replace("\n", "")) for row in (titles, *captions) for text in row
    )
    pen, font = ImageDraw.Draw(sheet), font_for(letters, FONT_SIZE)
    for column, title in enumerate(titles):
        left = GAP + column * (width + GAP)
        pen.text(
            (left + width / 2, header - GAP),
            _fitted(title, font, width),
            "black",
            font,
            "md",
            align="center",
        )
        for row, cells in enumerate(rows):
            top = header + row * pitch
            sheet.paste(
                cells[column].resize((width, height), Image.Resampling.NEAREST), (left, top)
            )
            if captions and column < len(captions[row]):
                room = width if len(captions[row]) > 1 else sheet.width - 2 * GAP
                pen.text(
                    (left, top + height + 1),
                    _fitted(captions[row][column], font, room),
                    "dimgrey",
                    font,
                )
    layout = {
        "titles": titles,
        "rows": len(rows),
        "top": header,
        "pitch": pitch,
        "size": (width, height),
    }
    sheet.info[LAYOUT] = json.dumps(layout)
    return sheet


def grid_columns(sheet: Image.Image) -> list[tuple[str, list[Image.Image]]]:
    """Cut a `labelled_grid` into its columns again, each with its title."""
    layout, columns = json.loads(sheet.info[LAYOUT]), []
    width, height = layout["size"]
    tops = [layout["top"] + row * layout["pitch"] for row in range(layout["rows"])]
    for column, title in enumerate(layout["titles"]):
        left = GAP + column * (width + GAP)
        columns.append(
            (title, [sheet.crop((left, top, left + width, top + height)) for top in tops])
        )
    return columns


def _height_of(texts: Sequence[str]) -> int:
    return (FONT_SIZE + 4) * max((text.count("\n") + 1 for text in texts), default=0)


def _fitted(text: str, font: Any, width: int) -> str:
    """Shorten each line from its start, since a path's end says most."""
    lines = []
    for whole in map(printable, text.split("\n")):
        shorter = (f"...{whole[start:]}" for start in range(max(len(whole) - width, 1), len(whole)))
        lines.append(next((x for x in chain([whole], shorter) if font.getlength(x) <= width), ""))
    return "\n".join(lines)


def heat_over(image: Image.Image, heat: Tensor) -> Image.Image:  # [h, w], from 0 to 1
    colours = _heat_colours(heat.cpu().numpy()).resize(image.size, Image.Resampling.NEAREST)
    return Image.blend(image.convert("L").convert("RGB"), colours, 0.75)


def with_colour_bar(sheet: Image.Image, title: str, top: float) -> Image.Image:
    """Add the scale of `heat_over`, from 0 to `top`, under a picture."""
    result = Image.new("RGB", (sheet.width, sheet.height + 4 * FONT_SIZE + 2 * GAP), "white")
    result.paste(sheet)
    result.info = sheet.info
    width, y, font = (
        2 * MIN_CELL_WIDTH,
        sheet.height + FONT_SIZE + 2 * GAP,
        ImageFont.load_default(FONT_SIZE),
    )
    bar = heat_over(Image.new("L", (width, FONT_SIZE), 128), torch.linspace(0, 1, width)[None])
    result.paste(bar, (GAP, y))
    pen = ImageDraw.Draw(result)
    pen.text((GAP, y - 3), title, "black", font, "ld")
    for share, anchor, more in ((0, "la", ""), (0.5, "ma", ""), (1, "ra", " or more")):
        pen.text(
            (GAP + share * width, y + FONT_SIZE + 2),
            f"{share * top:.3g}{more}",
            "dimgrey",
            font,
            anchor,
        )
    return result


def _heat_colours(heat: NDArray[np.floating]) -> Image.Image:
    stops = np.linspace(0, 1, len(HEAT))
    channels = [np.interp(heat, stops, channel) for channel in HEAT.T]
    return Image.fromarray(np.stack(channels, axis=-1).astype(np.uint8))


def class_colours(count: int) -> NDArray[np.uint8]:  # [count, 3]
    """Steps of the golden angle keep neighbouring classes apart in hue."""
    colours = [
        colorsys.hsv_to_rgb(0.58 + 0.381966 * n, 0.85 - 0.3 * (n % 2), 0.95 - 0.22 * (n % 3))
        for n in range(count)
    ]
    return (255 * np.array(colours)).astype(np.uint8)


def tinted(image: Image.Image, mask: NDArray[np.integer], classes: int) -> Image.Image:
    """Lay each class's colour over the image. Pixels with no class are dark."""
    colours = np.where(mask[..., None] < 0, 0, class_colours(classes)[mask.clip(min=0)])
    overlay = Image.fromarray(colours.astype(np.uint8)).resize(image.size, Image.Resampling.NEAREST)
    return Image.blend(image.convert("L").convert("RGB"), overlay, 0.65)


def with_holes(pixels: Tensor, hidden: Tensor) -> Tensor:  # uint8 [B, C, H, W], bool [B, h, w]
    """Return colour images with the hidden patches blank. On grey images, those are blue."""
    shown = pixels[:, :3] if pixels.shape[1] >= 3 else pixels[:, :1].expand(-1, 3, -1, -1)
    is_grey = (shown.amax(dim=1) - shown.amin(dim=1)).flatten(1).amax(dim=1) < LEAST_COLOUR
    colours = shown.new_tensor([MASK_GREY, MASK_BLUE])[is_grey.long(), :, None, None]
    return colours.where(enlarged(hidden[:, None], pixels), shown)


def enlarged(maps: Tensor, like: Tensor) -> Tensor:  # [..., h, w] -> [..., H, W]
    for side in (-2, -1):
        maps = maps.repeat_interleave(like.shape[side] // maps.shape[side], dim=side)
    return maps
