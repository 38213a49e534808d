"""An axis is shared by the report's charts and by the pictures."""

import math


class Axis:
    """An axis maps a range of values to a range of pixels, with ticks at round numbers."""

    def __init__(self, values: list[float], start: float, end: float) -> None:
        self.start, self.end = start, end
        low, high = min(values), max(values)
        rough = (high - low or abs(high) or 1) / 5
        power = 10 ** math.floor(math.log10(rough))
        gap = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
        last = math.ceil(high / gap)
        self.ticks = [gap * n for n in range(min(math.floor(low / gap), last - 1), last + 1)]

    def __call__(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + share * (self.end - self.start), 1)
