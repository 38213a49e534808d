"""Images that are best read once, from first to last."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from vit.vision.sources.index import Location


class Sample(NamedTuple):
    name: str
    content: Location
    label: str | None = None


@dataclass(frozen=True)
class Stream:
    root: Path  # what the names are shown below
    key: object  # changes when the images do
    samples: Callable[[], Iterator[Sample]]
    count: int | None = None
