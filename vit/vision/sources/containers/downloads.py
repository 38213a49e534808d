"""torchvision's datasets download by name, as in torchvision:cifar10/test."""

import inspect
import io
import re
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from PIL.Image import Image

from vit.errors import UserError, require
from vit.files import cache_folder

from .stream import Sample, Stream

PREFIX = "torchvision:"


def downloadable(source: str) -> Stream:
    name, _, split = source.removeprefix(PREFIX).partition("/")
    name, split = re.sub(r"[-_ ]", "", name).lower(), split or "train"
    root = Path(f"{PREFIX}{name}/{split}")
    return Stream(root, str(root), lambda: _samples(_fetch(name, split)))


def _fetch(name: str, split: str) -> Any:
    from torchvision import datasets

    kinds = {known.lower(): getattr(datasets, known) for known in datasets.__all__}
    parameters = inspect.signature(kinds[name]).parameters if name in kinds else {}
    require("download" in parameters, f"torchvision has no dataset {name} that it can download.")
    options: dict[str, Any] = {"download": True}
    if "train" in parameters:
        require(split in ("train", "test"), f"{name} has the splits train and test, not {split}.")
        options["train"] = split == "train"
    elif "split" in parameters:
        options["split"] = split
    else:
        require(split == "train", f"{name} has no splits.")
    if "loader" in parameters:
        options["loader"] = Path  # the files as they are, and not decoded
    try:
        with redirect_stdout(sys.stderr):
            return kinds[name](cache_folder() / "torchvision", **options)
    except (OSError, RuntimeError, ValueError, TypeError, ImportError) as error:
        raise UserError(f"torchvision could not fetch {name}: {error}") from None


def _samples(dataset: Any) -> Iterator[Sample]:
    # Some have several names for a class.
    classes = [c if isinstance(c, str) else c[0] for c in getattr(dataset, "classes", ())]
    for number in range(len(dataset)):
        image, target = dataset[number]
        is_labelled = isinstance(target, int) and target >= 0
        label = (classes[target] if classes else str(target)) if is_labelled else None
        if isinstance(image, Image):
            image.save(encoded := io.BytesIO(), "PNG", compress_level=1)
            yield Sample(f"{number:07}.png", encoded.getvalue(), label)
        else:
            yield Sample(f"{number:07}{image.suffix}", image, label)
