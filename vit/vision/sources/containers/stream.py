"""A stream is images that are best read once, from first to last."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from vit.errors import require
from vit.vision.sources.index import ImageFiles, Location
from vit.vision.sources.names import passed_over


class Sample(NamedTuple):
    name: str
    content: Location
    label: str | None = None
    origin: tuple[int, ...] = ()  # of the file that this was downsized from


@dataclass(frozen=True)
class Stream:
    root: Path  # what the names are shown below
    key: object  # changes when the images do
    samples: Callable[[], Iterator[Sample]]
    count: int | None = None
    groups: Any = None  # these two are as in an index
    label_titles: list[str] = field(default_factory=list)
    # These two are filled in as the samples are read: final labels by sample number, where they
    # differ from those yielded; and the suffixes of the files that are passed over.
    late_labels: dict[int, str | None] = field(default_factory=dict)
    others: Counter[str] = field(default_factory=Counter)


def index_of(
    stream: Stream, names: list[str], labels: list[str | None], *where: Any, **columns: Any
) -> ImageFiles:
    """Make the index of a stream that has been read to its end."""
    require(names, f"There are no images in {stream.root}.")
    for number, label in stream.late_labels.items():
        labels[number] = label
    files = ImageFiles.of(stream.root, names, labels, *where, **columns)
    return replace(files, notes=passed_over(stream.others), label_titles=stream.label_titles)
