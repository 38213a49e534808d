"""Each image's class, matched to a model's classes by name."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vit.console import log
from vit.errors import UserError, require

from . import imagenet
from .index import ImageFiles
from .names import SPLITS


@dataclass(frozen=True)
class Labels:
    classes: list[str]
    numbers: NDArray[np.int64]  # of each file's class


def label_of(files: ImageFiles, index: int) -> str | None:
    """The label that the source states, or else the top folder."""
    if files.labels is not None:
        return files.stated_label(index)
    folder, inside, _ = files.name(index).partition("/")
    return folder if inside else None


def read_labels(files: ImageFiles, classes: list[str] | None = None) -> Labels:
    """They are numbered as in `classes`, or else sorted."""
    found, places = _own_labels(files)
    # macOS spells accented names in another way than other systems do.
    names = [unicodedata.normalize("NFC", name) for name in found]
    are_numbers = files.labels is not None and all(name.isdecimal() for name in names)
    if classes is None:
        require(
            not {name.lower() for name in names} <= SPLITS,
            f"The folders in {files.root} are splits, not classes. Name one of them instead, "
            f"such as {files.root / names[0]}.",
        )
        require(len(names) > 1, f"{files.root} needs two or more class folders or labels.")
        classes = sorted(set(names), key=int if are_numbers else str)
    numbers = _numbers_in(classes, names, are_numbers)
    unknown = [name for name in names if name not in numbers]
    require(
        not unknown,
        f"{files.root} has classes that the model lacks: {_some(unknown)}. "
        f"The model has {_some(classes)}.",
    )
    return Labels(classes, np.array([numbers[name] for name in names])[places])


def unnamed_classes(count: int) -> list[str]:
    """For a head whose file names no classes: ImageNet's if there are 1,000, and else numbers."""
    names = imagenet.class_names().values() if count == 1000 else (f"#{n}" for n in range(count))
    return list(names)


def _own_labels(files: ImageFiles) -> tuple[list[str], NDArray[np.integer]]:
    """The labels in use, and each image's place among them."""
    if files.labels is not None:
        used, places = np.unique(files.labels, return_inverse=True)
        require(used[0] >= 0, f"{files.path(int(files.labels.argmin()))} has no label.")
        return [files.classes[number] for number in used], places
    # A folder's files lie together, since names are sorted.
    folders = Counter(name[: name.find("/") + 1] for name in files.names())
    if "" in folders:
        loose = next(n for n in range(len(files)) if label_of(files, n) is None)
        hint = f" Put Kaggle's {imagenet.SOLUTION} beside it." * imagenet.is_flat_validation(files)
        raise UserError(f"{files.path(loose)} is in no class folder, so it has no label.{hint}")
    places = np.repeat(np.arange(len(folders)), list(folders.values()))
    return [folder[:-1] for folder in folders], places


def _numbers_in(classes: list[str], names: list[str], are_numbers: bool) -> dict[str, int]:
    are_wordnet_ids = all(re.fullmatch(r"n\d{8}", name) for name in names)
    if are_wordnet_ids and (
        imagenet.is_imagenet(classes) or classes == list(map(str, range(1000)))
    ):
        return {wordnet_id: number for number, wordnet_id in enumerate(imagenet.class_names())}
    is_unnamed = classes == [f"#{n}" for n in range(len(classes))]
    # Other numberings cannot be trusted: a model's classes are sorted by name.
    is_standard = imagenet.is_imagenet(classes) or (len(classes), classes[0]) == (1000, "n01440764")
    if are_numbers and (is_unnamed or is_standard):
        return {str(number): number for number in range(len(classes))}
    if len(names) == len(classes) and is_unnamed:
        log("The model names no classes. Taking them in the folders' order, as ImageFolder does.")
        classes = sorted(names)
    return {unicodedata.normalize("NFC", name): number for number, name in enumerate(classes)}


def _some(names: list[str]) -> str:
    return "; ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
