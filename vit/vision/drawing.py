"""This module draws labelled grids of images, masks and small charts."""

import colorsys
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from vit.axis import Axis
from vit.console import printable

MIN_CELL_WIDTH = 160
GAP = 6
FONT_SIZE = 14
BAR_HEIGHT = 26
MAX_POINTS_DRAWN = 5000
BAR, ACCENT, GRID = "#56a0d3", "#d55e00", "#e4e4e4"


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


def bar_chart(
    title: str,
    bars: Sequence[tuple[str, float, tuple[float, float] | None]],
    baseline: tuple[str, float] | None = None,
) -> Image.Image:
    """Draw a bar for each name and value, with its interval if it has one."""
    font, names = ImageFont.load_default(FONT_SIZE), [printable(name)[-48:] for name, _, _ in bars]
    left, top, width = round(max(map(font.getlength, names))) + 4 * GAP, 3 * FONT_SIZE, 440
    values = [
        0,
        *(x for _, value, interval in bars for x in (value, *(interval or ()))),
        *(baseline or ("",))[1:],
    ]
    axis, bottom = Axis(values, left, left + width), top + BAR_HEIGHT * len(bars)
    sheet = Image.new(
        "RGB", (left + width + 60, bottom + (4 if baseline else 2) * FONT_SIZE + GAP), "white"
    )
    pen = ImageDraw.Draw(sheet)
    pen.text((2 * GAP, FONT_SIZE), title, "black", font)
    for tick in axis.ticks:
        pen.line((axis(tick), top, axis(tick), bottom), GRID)
        pen.text((axis(tick), bottom + GAP), f"{tick:g}", "dimgrey", font, "mt")
    for row, (name, (_, value, interval)) in enumerate(zip(names, bars, strict=True)):
        y, (start, end) = top + BAR_HEIGHT * (row + 0.5), sorted((axis(0), axis(value)))
        pen.text((left - GAP, y), name, "black", font, "rm")
        pen.rectangle((start, y - 8, end, y + 8), BAR)
        if interval:
            pen.line((axis(interval[0]), y, axis(interval[1]), y), "black", 2)
            end = max(end, axis(interval[1]))
        pen.text((end + GAP, y), f"{value:.3g}", "black", font, "lm")
    if baseline:
        pen.line((axis(baseline[1]), top, axis(baseline[1]), bottom), ACCENT, 2)
        pen.text(
            (max(axis(baseline[1]), left), bottom + 2 * FONT_SIZE), baseline[0], ACCENT, font, "lt"
        )
    return sheet


def scatter_plot(title: str, actual: list[float], predicted: list[float]) -> Image.Image:
    font, sheet = ImageFont.load_default(FONT_SIZE), Image.new("RGB", (480, 480), "white")
    x, y, pen = (
        Axis(actual + predicted, 70, 460),
        Axis(actual + predicted, 430, 50),
        ImageDraw.Draw(sheet, "RGBA"),
    )
    for tick in x.ticks:
        pen.line((x(tick), y.start, x(tick), y.end), GRID)
        pen.line((x.start, y(tick), x.end, y(tick)), GRID)
        pen.text((x(tick), y.start + GAP), f"{tick:g}", "dimgrey", font, "mt")
        pen.text((x.start - GAP, y(tick)), f"{tick:g}", "dimgrey", font, "rm")
    pen.line((x.start, y.start, x.end, y.end), ACCENT)
    stride = -(-len(actual) // MAX_POINTS_DRAWN)
    for a, b in zip(actual[::stride], predicted[::stride], strict=True):
        pen.circle((x(a), y(b)), 2.5, f"{BAR}90")
    for place, text, anchor in (
        ((265, 12), title, "mt"),
        ((265, 456), "label", "mt"),
        ((GAP, 22), "predicted", "lt"),
    ):
        pen.text(place, printable(text), "black", font, anchor)
    return sheet
