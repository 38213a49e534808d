"""This module reads the labels that are not one class: label sets, numbers and masks."""

import re
from collections import Counter, defaultdict
from contextlib import suppress

import numpy as np

from vit.console import log
from vit.errors import require, some
from vit.inputs import ImageSource
from vit.parallel import map_in_threads
from vit.vision.codecs.images import Unreadable, describe

from .classes import NUMBER, Labels, labels_in_use, set_separator
from .find import find_quietly
from .index import ImageFiles
from .masks import mask_class, mask_code, read_mask, stem_of

MAX_MASK_CLASSES = 1000
USUAL_IGNORE_LABEL = 255


def read_label_sets(files: ImageFiles, classes: list[str] | None = None) -> Labels:
    count, (files, names, places) = len(files), labels_in_use(files)
    if len(files) < count:
        log("If those have the empty set of labels, write | in their cells.")
    titles = files.label_titles
    require(
        len(titles) < 2 or {part for name in names for part in name.split("|")} <= {*titles, ""},
        f"For label sets, the columns {some(titles)} must hold only 0 and 1.",
    )
    separator = "|" if len(titles) > 1 else set_separator([*names, *(classes or ())])
    if separator is None and classes is None:  # no label may stand alone
        words = Counter(word for name in names for word in set(name.split()))
        is_spaced = len(words) < len(names)  # more cells than words are combinations, not phrases
        separator = "," if any("," in name for name in names) else " " if is_spaced else None
    sets = [
        {part.strip("[]'\" ") for part in (name.split(separator) if separator else [name])} - {""}
        for name in names
    ]
    found = sorted(set().union(*sets))
    require(found, f"No image in {files.root} has any label in its set.")
    classes = classes or found
    unknown = sorted(set(found) - set(classes))
    require(not unknown, f"{files.root} has labels that the model lacks: {some(unknown)}.")
    rows, numbers = (
        np.zeros((len(sets), len(classes)), np.uint8),
        {c: n for n, c in enumerate(classes)},
    )
    for row, labels in zip(rows, sets, strict=True):
        row[[numbers[label] for label in labels]] = 1
    counts = np.bincount(places) @ rows
    how = f", separated by {separator!r}" if separator else ""
    log(
        f"{len(found)} labels{how}: "
        f"{some([f'{c} ({n:,})' for c, n in zip(classes, counts, strict=True)], 8)}."
    )
    return Labels(files, classes, rows[places])


def read_numbers(files: ImageFiles, outputs: list[str] | None = None) -> Labels:
    files, names, places = labels_in_use(files)
    rows, titles = [name.split("|") for name in names], files.label_titles
    if len(titles) > 1 and {cell for cells in rows for cell in cells} <= {*titles, ""}:  # 0s and 1s
        rows = [[str(int(title in cells)) for title in titles] for cells in rows]
    if outputs and sorted(outputs) == sorted(titles):
        rows = [[cells[titles.index(name)] for name in outputs] for cells in rows]
    for name, cells in zip(names, rows, strict=True):
        is_numeric = all(map(NUMBER.fullmatch, cells)) and len(cells) == len(outputs or rows[0])
        require(
            is_numeric,
            f"A regression needs numbers, as many for each image, and not {name[:80]!r}.",
        )
    # A decimal comma is certain only where it cannot be a separator of thousands.
    commas = [cell for cells in rows for cell in cells if "," in cell]
    require(
        not commas or not all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell) for cell in commas),
        f"The label {some(commas, 1)} may have a decimal comma or a separator of thousands. Save "
        "the numbers with a decimal point.",
    )
    values = np.array(
        [[float(cell.replace(",", ".")) for cell in cells] for cells in rows], np.float32
    )
    require(np.isfinite(values).all(), "A label is too large to be a 32-bit number.")
    log(f"The labels are numbers from {values.min():g} to {values.max():g}.")
    count = values.shape[1]
    return Labels(
        files,
        outputs
        or titles
        or (["value"] if count == 1 else [f"value {n + 1}" for n in range(count)]),
        values[places],
    )


def read_masks(
    files: ImageFiles,
    source: ImageSource,
    ignore_label: int | None,
    classes: list[str] | None = None,
) -> tuple[Labels, int | None]:
    """Match masks to images by stem, and read them all once. Return the ignore label too."""
    require(source is not None, "Segmentation needs --masks: a folder with a mask for each image.")
    files, masks = _matched(files, find_quietly(source, with_labels=False, keep_masks=True))

    def pixels_in(index: int) -> dict[int, int]:
        mask = read_mask(masks, index)
        with suppress(Unreadable):
            image = describe(files.location(index))
            require(
                mask.shape == (image.height, image.width),
                f"{masks.path(index)} has {mask.shape[1]}×{mask.shape[0]} pixels, and its image "
                f"{image.width}×{image.height}.",
            )
        return dict(
            zip(*(part.tolist() for part in np.unique(mask, return_counts=True)), strict=True)
        )

    counts = Counter[int]()
    threads = 1 if files.is_in_memory or masks.is_in_memory else None
    for found in map_in_threads(pixels_in, range(len(files)), threads, lambda _: 0):
        counts.update(found)
        require(
            len(counts) <= MAX_MASK_CLASSES,
            f"The masks have over {MAX_MASK_CLASSES:,} values. Were they resized smoothly?",
        )
    is_new = classes is None
    *others, highest = sorted(counts)
    # Beside classes that are numbered from 0, 255 is the usual mark. In 0, 128, 255 it is not.
    is_marked = highest == USUAL_IGNORE_LABEL and len(others) > 1 and others[-1] < 4 * len(others)
    if is_new and ignore_label is None and is_marked:
        ignore_label = USUAL_IGNORE_LABEL
        log(
            "Taking 255 in the masks for unlabelled pixels. If it is a class, give "
            "--ignore_label=-1."
        )
    is_smooth = (
        len(counts) > 12
        and highest == 255
        and not is_marked
        and counts[0] + counts[255] > 0.8 * counts.total()
    )
    require(
        not (is_new and is_smooth),
        f"The masks are nearly all 0 and 255, with {len(counts) - 2} values between. They seem to "
        "have been smoothed: threshold them first.",
    )
    names = [mask_class(code) for code in sorted(counts) if code != ignore_label]
    classes = classes or names
    require(len(classes) > 1, "The masks must have two or more values.")
    unknown = [name for name in names if name not in classes]
    require(
        not unknown,
        f"The masks have values that the model lacks: {some(unknown)}. See --ignore_label.",
    )
    log(f"{len(masks):,} masks with {len(names)} classes: {some(names, 12)}.")
    pixels = np.array([counts[mask_code(name)] for name in classes])
    return Labels(files, classes, pixels, masks), ignore_label


def _matched(files: ImageFiles, masks: ImageFiles) -> tuple[ImageFiles, ImageFiles]:
    if any(
        part.is_in_memory and part.name(0).startswith("#") for part in (files, masks)
    ):  # they have no names
        is_numbered = files.is_in_memory and files.name(0).startswith("#")
        rows = np.array(
            [int(name[1:]) for name in files.names()] if is_numbered else range(len(files))
        )
        require(rows.max() < len(masks), f"There are more images than the {len(masks):,} masks.")
        return files, masks.take(rows)
    by_stem, names = defaultdict(list), masks.names()
    for number, name in enumerate(names):
        for stem in {stem_of(name), stem_of(name, is_mask=True)}:
            by_stem[stem].append(number)
    pairs = []
    for index, name in enumerate(files.names()):
        found = by_stem.get(stem_of(name), [])
        if len(found) > 1:  # stems may repeat from folder to folder, or a photo may lie beside
            found = [n for n in found if masks.path(n) != files.path(index)]
            found = [
                n for n in found if names[n].rpartition("/")[0] == name.rpartition("/")[0]
            ] or found
        require(
            len(found) < 2,
            f"{files.path(index)} fits several masks: {some([names[n] for n in found])}.",
        )
        pairs += [(index, number) for number in found]
    require(pairs, f"No mask in {masks.root} has the stem of an image, such as {files.name(0)}.")
    if len(pairs) < len(files):
        log(f"{len(files) - len(pairs):,} images have no mask, and are left out.")
    rows, numbers = np.array(pairs).T
    return files.take(rows), masks.take(numbers)
