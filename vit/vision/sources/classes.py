"""This module gives each image's class, and matches it to a model's classes by name."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vit.console import log
from vit.errors import UserError, require, some

from . import imagenet
from .index import ImageFiles
from .masks import mask_code, read_mask
from .names import SPLITS, are_splits

IGNORED = -100  # the label that cross_entropy passes over
MAX_NUMERIC_CLASSES = 10  # more fractions than this are measurements
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Labels:
    files: ImageFiles  # those that have a label
    classes: list[str]
    values: NDArray[Any]  # each file's class number; or its row of numbers, or of 0s and 1s
    # For segmentation, each file has a mask, and `values` has each class's pixels over all masks.
    masks: ImageFiles | None = None

    def take(self, rows: NDArray[np.int64]) -> "Labels":
        if self.masks is not None:
            return Labels(self.files.take(rows), self.classes, self.values, self.masks.take(rows))
        return Labels(self.files.take(rows), self.classes, self.values[rows])

    def mask(self, index: int) -> NDArray[np.int16]:
        """Return a file's class numbers [H, W]. A value that is no class becomes `IGNORED`."""
        assert self.masks
        found, codes = read_mask(self.masks, index), np.array([mask_code(c) for c in self.classes])
        numbers = np.searchsorted(codes, found).clip(max=len(codes) - 1)
        return np.where(codes[numbers] == found, numbers, IGNORED).astype(np.int16)


def label_of(files: ImageFiles, index: int) -> str | None:
    """Return the label that the source states, or else the top folder."""
    if files.labels is not None or files.label_doubt:
        return files.stated_label(index)
    folder, inside, _ = files.name(index).partition("/")
    return folder if inside and folder else None


def read_labels(
    files: ImageFiles,
    classes: list[str] | None = None,
    order: str = "alphabetical",
    is_stated: bool = False,
) -> Labels:
    """Number the classes as in `classes`, or else sorted.

    `order` is how the library that trained a head with no class names sorts folders. Labels that
    look like measurements or sets are refused, unless the task `is_stated` by the user.
    """
    files, names, places = labels_in_use(files)
    are_numbers = all(name.isdecimal() for name in names)
    if classes is None:
        require(
            not are_splits(names) and not {name.lower() for name in names} <= SPLITS,
            f"The folders in {files.root} are splits, not classes. Name one of them instead, "
            f"such as {files.root / names[0]}.",
        )
        require(len(names) > 1, f"{files.root} needs two or more class folders or labels.")
        if files.labels is not None and not is_stated:
            _require_plain_classes(names)
        classes = sorted(set(names), key=int if are_numbers and files.labels is not None else str)
    numbers = numbers_in(classes, names, order, files.labels is not None)
    unknown = [name for name in names if name not in numbers]
    require(
        not unknown,
        f"{files.root} has classes that the model lacks: {some(unknown)}. "
        f"The model has {some(classes)}.",
    )
    counts = sorted(zip(np.bincount(places).tolist(), names, strict=True), key=lambda two: -two[0])
    shown = some([f"{name} ({count:,})" for count, name in counts], 8)
    how = " by folder" if files.labels is None else ""
    log(f"{len(files):,} images are in {len(names):,} classes{how}: {shown}.")
    return Labels(files, classes, np.array([numbers[name] for name in names])[places])


def labels_in_use(files: ImageFiles) -> tuple[ImageFiles, list[str], NDArray[np.integer]]:
    """Return the images that have a label, the labels, and each image's place among those."""
    if files.label_doubt:
        raise UserError(files.label_doubt)
    if files.labels is not None:
        names, numbers = files.classes, files.labels
    else:
        found: dict[str, int] = {"": -1}
        folders = (name[: max(name.find("/"), 0)] for name in files.names())
        numbers = np.fromiter((found.setdefault(f, len(found) - 1) for f in folders), np.int32)
        names = list(found)[1:]
    if not (is_labelled := numbers >= 0).all():
        hint = (
            f" Put Kaggle's {imagenet.SOLUTION} beside it."
            if imagenet.is_flat_validation(files)
            else ""
        )
        example = files.path(int(numbers.argmin()))
        require(is_labelled.any(), f"{example} has no label, and nor has any other image.{hint}")
        log(f"{(~is_labelled).sum():,} images have no label, such as {example}. They are left out.")
        files, numbers = files.take(np.flatnonzero(is_labelled)), numbers[is_labelled]
    used, places = np.unique(numbers, return_inverse=True)
    # macOS spells accented names in another way than other systems do.
    return files, [unicodedata.normalize("NFC", names[number]) for number in used], places


def unnamed_classes(count: int, owner: str) -> list[str]:
    """Name the classes of a head whose file does not: as ImageNet's if there are 1,000."""
    taken = "ImageNet's" if count == 1000 else "numbers"
    log(
        f"{owner} does not name its {count:,} classes. Taking {taken}; --model.classes states them."
    )
    names = imagenet.class_names().values() if count == 1000 else (f"#{n}" for n in range(count))
    return list(names)


def set_separator(names: list[str]) -> str | None:
    """Return what separates several labels in one cell, if any cell has several."""
    for separator in "|;":
        if any(separator in name for name in names):
            return separator
    alone = set(names)
    for separator in ", ":
        split = ([part.strip() for part in name.split(separator)] for name in names)
        if any(len(parts) > 1 and alone.issuperset(parts) for parts in split):
            return separator
    return "," if all(re.fullmatch(r"\[.*\]", name) for name in names) else None


def _require_plain_classes(names: list[str]) -> None:
    is_numeric = all(map(NUMBER.fullmatch, names))
    require(
        not (
            is_numeric
            and len(names) > MAX_NUMERIC_CLASSES
            and any(re.search("[.,]", n) for n in names)
        ),
        f"The labels are {len(names):,} different numbers, such as {some(names, 3)}. Give --task "
        "regression to predict them, or --task classification to take each as a class.",
    )
    if not is_numeric and (separator := set_separator(names)):
        example = max(names, key=lambda name: name.count(separator))
        raise UserError(
            f"Some images seem to have several labels or none, such as {example[:80]!r}. Give "
            "--task "
            "multi_label, or --task classification to take each combination as a class."
        )


def numbers_in(
    classes: list[str], names: list[str], order: str, are_stated: bool = False
) -> dict[str, int]:
    """Return a model's number for each of the data's class `names` that it has."""
    are_numbers = all(name.isdecimal() for name in names)
    is_imagenet = imagenet.is_imagenet(classes)
    are_wordnet_ids = all(re.fullmatch(r"n\d{8}", name) for name in names)
    if are_wordnet_ids and (is_imagenet or classes == list(map(str, range(1000)))):
        return {wordnet_id: number for number, wordnet_id in enumerate(imagenet.class_names())}
    is_unnamed = classes == [f"#{n}" for n in range(len(classes))]
    # Other numberings cannot be trusted: a model's classes are sorted by name.
    is_standard = is_imagenet or (len(classes), classes[0]) == (1000, "n01440764")
    is_whole = len(names) == len(classes)
    if are_numbers and (is_standard or (is_unnamed and (are_stated or not is_whole))):
        log("Taking the labels as class numbers, counted from 0.")
        return {name: int(name) for name in names if int(name) < len(classes)}
    if is_whole and (is_unnamed or (is_imagenet and set(names).isdisjoint(classes))):
        classes = sorted(names, key=_natural if order == "natural" else str)
        log(f"Taking the classes in {order} order: {some(classes)}. --model.classes states them.")
    return {unicodedata.normalize("NFC", name): number for number, name in enumerate(classes)}


def _natural(name: str) -> list[Any]:
    """timm sorts 2 before 10, where torchvision does the opposite."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name.lower())]
