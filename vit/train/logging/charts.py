"""This is the geometry of a line chart, for the report's template to draw as SVG."""

import math
from dataclasses import dataclass

from vit.axis import Axis

WIDTH, HEIGHT = 440, 260
LEFT, RIGHT, TOP, BOTTOM = 58, 16, 10, 40
MAX_POINTS = 600
MIN_PERCENT_SPAN = 5  # a narrower axis would draw noise as a rise
# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
BASELINE = "#777777"

Points = list[tuple[float, float]]


@dataclass
class Line:
    points: Points
    colour: str
    style: str = ""  # or "held-out", or "baseline"


class Chart:
    def __init__(self, title: str, lines: list[Line]) -> None:
        self.title, self.width, self.height = title, WIDTH, HEIGHT
        self.lines = [Line(_thinned(line.points), line.colour, line.style) for line in lines]
        points = [point for line in self.lines for point in line.points]
        self.x = Axis([0, *(x for x, _ in points)], LEFT, WIDTH - RIGHT)
        values = [y for _, y in points]
        if title.endswith(", %") and max(values) - min(values) < MIN_PERCENT_SPAN:
            low = min(min(values), 100 - MIN_PERCENT_SPAN)
            values += [low, low + MIN_PERCENT_SPAN]
        self.y = Axis(values, HEIGHT - BOTTOM, TOP)


def _thinned(points: Points) -> Points:
    """Return means of neighbouring points, so that a long run gives a small file."""
    size = math.ceil(len(points) / MAX_POINTS)
    groups = [points[start : start + size] for start in range(0, len(points), size)]
    return [(group[-1][0], sum(y for _, y in group) / len(group)) for group in groups]
