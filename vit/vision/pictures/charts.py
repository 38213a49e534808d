"""This module draws small charts as pictures."""

from collections.abc import Sequence

from PIL import Image, ImageDraw

from vit.axis import Axis
from vit.console import printable
from vit.fonts import font_for

from .drawing import FONT_SIZE, GAP

BAR_HEIGHT = 26
MAX_POINTS_DRAWN = 5000
BAR, ACCENT, GRID = "#56a0d3", "#d55e00", "#e4e4e4"


def bar_chart(
    title: str,
    bars: Sequence[tuple[str, float, tuple[float, float] | None]],
    baseline: tuple[str, float] | None = None,
) -> Image.Image:
    """Draw a bar for each name and value, with its interval if it has one."""
    names = [printable(name)[-48:] for name, _, _ in bars]
    font = font_for("".join(names), FONT_SIZE)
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
    font, sheet = font_for(printable(title), FONT_SIZE), Image.new("RGB", (480, 480), "white")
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
