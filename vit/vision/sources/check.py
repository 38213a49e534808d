"""This module decodes every image of a dataset, and says what it found. It imports no torch."""

from collections import Counter
from typing import Any

import numpy as np

from vit.console import log
from vit.parallel import map_in_threads
from vit.progress import progress_bar
from vit.vision.codecs.images import Description, Unreadable, describe, read_values

from .classes import label_of
from .index import ImageFiles


def check(files: ImageFiles, workers: int | None = None) -> dict[str, Any]:
    def inspect(index: int) -> Description | str:
        try:
            found = describe(files.location(index))
            read_values(files.location(index))
        except Unreadable as error:
            return str(error)
        return found

    if files.label_doubt:
        log(files.label_doubt)
    classes, formats, channels = Counter[str | None](), Counter[str](), Counter[str]()
    sizes, bad = np.zeros((len(files), 2), np.int32), []
    with progress_bar("Checking", len(files)) as advance:
        for index, found in enumerate(
            map_in_threads(
                inspect, range(len(files)), 1 if files.is_in_memory else workers, lambda _: 0
            )
        ):
            classes[label_of(files, index)] += 1
            if isinstance(found, str):
                bad.append({"path": files.path(index), "reason": found})
            else:
                formats[found.format] += 1
                channels[str(found.channels)] += 1
                sizes[index] = found.width, found.height
            advance()
    sizes = sizes[sizes[:, 0] > 0]
    ranked = sizes[sizes.prod(axis=1, dtype=np.int64).argsort(kind="stable")].tolist()
    places = {"smallest": 0, "median": len(ranked) // 2, "largest": -1} if ranked else {}
    return {
        "count": len(files),
        "readable": len(files) - len(bad),
        "unlabelled": classes.pop(None, 0),
        "classes": dict(sorted(classes.items())),
        "formats": dict(formats.most_common()),
        "channels": dict(channels.most_common()),
        "sizes": {name: ranked[place] for name, place in places.items()},
        "bad": bad,
    }
