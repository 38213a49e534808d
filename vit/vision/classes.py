"""Labels from class folders, matched to a model's classes by name."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from ..console import say
from ..errors import require
from .sources import ImageFiles

SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "test", "testing"}


@dataclass(frozen=True)
class Labels:
    classes: list[str]
    numbers: NDArray[np.int64]  # of each file's class


def read_labels(files: ImageFiles, classes: list[str] | None = None) -> Labels:
    """Each file's class is its top folder. They are numbered as in `classes`, or else sorted."""
    folders: Counter[str] = Counter()  # a folder's files lie together, since names are sorted
    for index in range(len(files)):
        folder, inside, _ = files.name(index).partition("/")
        require(inside, f"{files.path(index)} is in no class folder, so it has no label.")
        folders[folder] += 1
    # macOS spells accented names in another way than other systems do.
    names = [unicodedata.normalize("NFC", folder) for folder in folders]
    if classes is None:
        require(
            not {name.lower() for name in names} <= SPLIT_NAMES,
            f"The folders in {files.root} are splits, not classes. Name one of them instead.",
        )
        require(len(names) > 1, f"{files.root} needs two or more class folders.")
        classes = sorted(set(names))
    numbers = _numbers_in(classes, names)
    unknown = [name for name in names if name not in numbers]
    require(
        not unknown,
        f"{files.root} has classes that the model lacks: {_some(unknown)}. "
        f"The model has {_some(classes)}.",
    )
    return Labels(classes, np.repeat([numbers[name] for name in names], list(folders.values())))


def unnamed_classes(count: int) -> list[str]:
    """For a head whose file names no classes: ImageNet's if there are 1,000, and else numbers."""
    return list(_imagenet().values()) if count == 1000 else [f"#{n}" for n in range(count)]


def _numbers_in(classes: list[str], names: list[str]) -> dict[str, int]:
    is_imagenet = len(classes) == 1000 and classes[0].startswith("tench")
    if is_imagenet and all(re.fullmatch(r"n\d{8}", name) for name in names):
        return {wordnet_id: number for number, wordnet_id in enumerate(_imagenet())}
    if len(names) == len(classes) and classes == [f"#{n}" for n in range(len(classes))]:
        say("The model names no classes. Taking them in the folders' order, as ImageFolder does.")
        classes = sorted(names)
    return {unicodedata.normalize("NFC", name): number for number, name in enumerate(classes)}


@cache
def _imagenet() -> dict[str, str]:
    """Each WordNet id's name, in the order of every ImageNet head."""
    from timm.data import ImageNetInfo

    info = ImageNetInfo()
    return {
        wordnet_id: info.label_name_to_description(wordnet_id) for wordnet_id in info.label_names()
    }


def _some(names: list[str]) -> str:
    return "; ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
