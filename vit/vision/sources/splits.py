"""This module gives training and held-out images, with none in both."""

import csv
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vit.console import log
from vit.data.randomness import permutation
from vit.errors import require
from vit.files import atomic_write
from vit.inputs import ImageSource, share_in
from vit.runtime.generators import generators_restored, seed_generators
from vit.tables import as_text

from .classes import label_of
from .contents import shared_images
from .find import find_images
from .index import ImageFiles

STRATA_FOR_NUMBERS = 10


def find_splits(
    data: ImageSource, val: ImageSource, with_labels: bool = True, seed: int = 0
) -> tuple[ImageFiles, ImageFiles | None]:
    """`val` may be a share of `data`. Only where the two are the same is an image left in both."""
    if val is None:
        return find_images(data, None, with_labels), None
    if (share := share_in(val)) is not None:
        whole = find_images(data, None, with_labels)
        require(
            whole.groups is not None
            or getattr(getattr(data, "columns", None), "group", None) is None,
            f"{data} has no groups. --table.group needs a table as --data, or a pack made with it.",
        )
        files, held_out = hold_out(whole, share, seed, with_labels)
    else:
        files, held_out = find_images(data, val, with_labels), find_images(val, data, with_labels)
    with generators_restored():
        seed_generators(0)  # a dataset from Python may have random transforms
        in_val, in_data = shared_images(held_out, files)
    if in_val.all() and in_data.all():
        log("WARNING: --val is the training data itself, so its scores are not held-out ones.")
    elif in_data.all():
        log(f"{in_val.sum():,} images of --val are training images, and are left out of it.")
        held_out = held_out.take(np.flatnonzero(~in_val))
    elif in_data.any():
        log(f"{in_data.sum():,} images of --data are held-out images, and are left out of it.")
        files = files.take(np.flatnonzero(~in_data))
    return files, held_out


def hold_out(
    files: ImageFiles, share: float, seed: int, is_stratified: bool
) -> tuple[ImageFiles, ImageFiles]:
    """Hold out a share of each class, in whole groups if the images have groups."""
    labels = [label_of(files, n) if is_stratified else None for n in range(len(files))]
    groups = np.arange(len(files)) if files.groups is None else files.groups
    strata, is_labelled = _strata(labels), np.array([label is not None for label in labels])
    # An image with no label would only be left out of the score.
    usable = is_labelled if is_labelled.any() else ~is_labelled
    is_held = np.zeros(len(files), bool)
    is_held[usable] = held_out_rows(strata[usable], groups[usable], share, seed)
    require(
        0 < is_held.sum() < usable.sum(),
        f"--val {share} leaves one side empty: there are too few images or groups.",
    )
    how = "" if files.groups is None else f", in {len(set(groups[is_held]))} whole groups"
    log(f"Holding out {is_held.sum():,} images{how}. The run's split.csv lists them.")
    is_kept = ~np.isin(groups, groups[is_held])
    return files.take(np.flatnonzero(is_kept)), replace(
        files.take(np.flatnonzero(is_held)), drawn_from=files
    )


def held_out_rows(
    strata: NDArray[np.int64], groups: NDArray[np.int64], share: float, seed: int
) -> NDArray[np.bool_]:
    """Take groups in a seeded order, each if it brings the strata nearer to their shares."""
    sizes = np.bincount(strata)
    # Rounding carries over from class to class, and each class keeps an image to learn from.
    wanted = np.diff(np.round(share * sizes.cumsum()), prepend=0).clip(max=np.maximum(sizes - 1, 0))
    members = np.argsort(groups, kind="stable")
    by_group = np.split(members, np.flatnonzero(np.diff(groups[members])) + 1)
    is_held = np.zeros(len(strata), bool)
    for number in permutation(seed, "hold out", 0, len(by_group)).tolist():
        rows = by_group[number]
        touched, counts = (
            (strata[rows], 1) if len(rows) == 1 else np.unique(strata[rows], return_counts=True)
        )
        before = wanted[touched]
        if (((before - counts) ** 2 - before**2) / sizes[touched]).sum() < 0:
            wanted[touched] -= counts
            is_held[rows] = True
    return is_held


def _strata(labels: list[str | None]) -> NDArray[np.int64]:
    """Classes are strata. Numbers go by their decile, and rare label sets are pooled."""
    names, strata, sizes = np.unique(
        [label or "" for label in labels], return_inverse=True, return_counts=True
    )
    if np.median(sizes) >= 3:
        return strata
    with suppress(ValueError):
        ranks = np.array([float(label or 0) for label in labels]).argsort(kind="stable").argsort()
        return (
            ranks * STRATA_FOR_NUMBERS // len(labels)
            if len(names) > 2 * STRATA_FOR_NUMBERS
            else strata
        )
    return np.where(sizes[strata] > 1, strata + 1, 0)


def write_split(path: Path, files: ImageFiles, held_out: ImageFiles) -> None:
    with (
        atomic_write(path) as draft,
        draft.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file,
    ):
        rows = csv.writer(file)
        rows.writerow(["path", "label", "split"])
        for split, part in (("train", files), ("val", held_out)):
            root = part if part.is_in_memory else replace(part, root=part.root.absolute())
            rows.writerows(
                [root.path(n), as_text(label_of(part, n) or ""), split] for n in range(len(part))
            )
