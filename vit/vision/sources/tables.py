"""This module reads a table of images and labels.

A column's role comes from the user, from its title, or from being the only column that could have
it. Otherwise the reader names the candidates and the flag.
"""

import re
import unicodedata
from collections import Counter
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from vit.console import log
from vit.errors import UserError, require, some
from vit.lines import tidy
from vit.tables import ImageColumns, plain_title

from .cells import ID_TITLES, LABEL_TITLES, Cells, is_image, read_cells
from .classes import NUMBER
from .index import ImageFiles
from .names import SPLITS, are_splits
from .table_paths import find_paths

SPLIT_TITLES = (
    "split",
    "set",
    "subset",
    "partition",
    "usage",
    "is_valid",
    "is_val",
    "is_test",
    "is_train",
)
UNLABELLED: tuple[str, ...] = ("#n/a", "n/a", "na", "<na>", "nan", "null", "none", "?")
UNLABELLED += ("#value!", "#ref!", "#div/0!", "#name?", "#num!")
ON = {"1", "1.0", "true", "yes", "x"}
BINARY_PAIRS = [ON | {off, "false", "no"} for off in ("0", "-1", "")]  # a tick's blank is a no
BINARY_PAIRS[0] |= {"0.0", ""}  # beside zeros, a blank is no label

RowLabels = list[str | None]


class Doubt(UserError):
    """The table does not settle its labels. That matters only to commands that need them."""


def read_table(
    path: Path, split: str | None = None, chosen: ImageColumns | None = None
) -> ImageFiles:
    chosen = chosen or ImageColumns()
    require(path.is_file(), f"There is no file at {path}.")
    table = _cells(path, path, chosen)
    column, root, names, note = find_paths(table, chosen)
    if not table.titles and not is_image(names[0]):  # among ids, one that no image has is a title
        table = _cells(path, path, chosen, has_header=True)
        column, root, names, note = find_paths(table, chosen)
    split_column = _split_column(table, chosen, column)
    group = None if chosen.group is None else table.number(chosen.group, "--table.group")
    rows, notes = _rows_of_split(table, split_column, split), [note]
    if split_column is not None:
        notes.append(
            f"Of {len(names):,} rows, {len(rows):,} are in this split, by column "
            f"{table.shown(split_column, rows[0])}."
        )
    labels: RowLabels = [None] * len(names)
    doubt, titles = None, list[str]()
    try:
        labels, titles, note = _labels(table, chosen, names, {column, split_column, group})
        notes.append(note)
    except Doubt as error:
        doubt = str(error)
    listed: dict[str, int] = {}
    for row in rows:
        earlier = listed.setdefault(names[row], row)
        if labels[earlier] != labels[row]:
            doubt = f"{path} gives {names[row]} two labels. For label sets, join them in one cell."
    kept = list(listed.values())
    groups: Any = (
        [] if group is None else np.unique(table.columns[group], return_inverse=True)[1][kept]
    )
    files = ImageFiles.of(root, list(listed), [labels[row] for row in kept], groups=groups)
    return replace(files, notes=notes, label_doubt=doubt, label_titles=titles)


def metadata_labels(path: Path, name: Path, chosen: ImageColumns) -> dict[str, str]:
    """Return the labels in a Hugging Face imagefolder's table, if it has any."""
    table = _cells(path, name, chosen)
    columns = [n for n in range(len(table.columns)) if table.title(n) == "file_name"]
    if not columns:
        return {}
    names = [cell.replace("\\", "/").removeprefix("./") for cell in table.columns[columns[0]]]
    split = _split_column(table, chosen, columns[0])
    # Where the folders are the splits, the user has chosen among them by the path.
    if split is not None and any(
        s.lower() not in n.lower().split("/")
        for s, n in zip(table.columns[split], names, strict=True)
    ):
        _rows_of_split(table, split, None)
    if chosen.label == "folder":
        return {}
    labels, titles, note = _labels(table, chosen, names, {columns[0], split}, may_be_unique=False)
    if titles:
        log(f"In {name}: {note}")
    return {image: label for image, label in zip(names, labels, strict=True) if label and titles}


def _cells(path: Path, name: Path, chosen: ImageColumns, has_header: bool = False) -> Cells:
    stated = (chosen.path, chosen.label, chosen.split, chosen.group)
    titles = {plain_title(c) for c in stated if isinstance(c, str) and not c.isdecimal()}
    return read_cells(path, name, titles, has_header)


def _split_column(table: Cells, chosen: ImageColumns, paths: int) -> int | None:
    if chosen.split is not None:
        return None if chosen.split == "none" else table.number(chosen.split, "--table.split")

    def is_split(column: int) -> bool:
        counts = Counter(map(str.lower, table.columns[column]))
        counts.pop("", 0)
        is_named = table.title(column) in SPLIT_TITLES and bool(counts)
        return is_named or 2 * sum(counts[word] for word in SPLITS) > counts.total()

    found = [n for n in range(len(table.columns)) if n != paths and is_split(n)]
    found = [n for n in found if table.title(n) not in LABEL_TITLES]
    require(
        len(found) < 2,
        f"Several columns of {table.name} may name splits: "
        f"{some([table.shown(n) for n in found])}. "
        "Choose one with --table.split.",
    )
    return found[0] if found else None


def _rows_of_split(table: Cells, column: int | None, split: str | None) -> list[int]:
    if column is None:
        require(not split, f"{table.name} has no column of splits. --table.split names one.")
        return list(range(len(table.lines)))
    cells = [cell.lower() for cell in table.columns[column]]
    found, wanted = sorted(set(cells)), set(split.lower().split(",") if split else cells)
    require(
        wanted <= set(found) if split else len(found) == 1,
        f"{table.name} has the splits {some([name or '(blank)' for name in found], 12)}, in column "
        f"{table.shown(column)}. Name one, like {table.name / max(found, key=cells.count)}, or "
        "give --table.split none.",
    )
    return [row for row, cell in enumerate(cells) if cell in wanted]


def _labels(
    table: Cells,
    chosen: ImageColumns,
    names: list[str],
    taken: set[int | None],
    may_be_unique: bool = True,
) -> tuple[RowLabels, list[str], str]:
    """Return each row's label, the titles of their columns, and a note on where they come from."""
    folders = _class_folders(names)
    if chosen.label is None:
        columns = _label_columns(table, folders, taken, may_be_unique)
    elif chosen.label == "folder" and "folder" not in table.titles:
        columns = []
    else:
        is_one = isinstance(chosen.label, int) or chosen.label in table.titles
        choices: list[str | int] = [chosen.label] if is_one else [*str(chosen.label).split(",")]
        columns = [table.number(choice, "--table.label") for choice in choices]
    if not columns:
        return (
            folders,
            [],
            "The labels are the images' folders." if any(folders) else "The table has no labels.",
        )
    titles = [table.titles[n] if table.title(n) else f"column {n + 1}" for n in columns]
    note = f"The labels are in {some([f'column {table.shown(n)}' for n in columns])}."
    if len(columns) > 1:
        return _joined(table, columns, titles, chosen), titles, note
    labels = _cleaned(table, columns[0], chosen)
    if spellings := {
        c for c, label in zip(table.columns[columns[0]], labels, strict=True) if c and not label
    }:
        note += (
            f" {some(sorted(spellings))} counts as no label; --table.unlabelled '' makes it one."
        )
    return labels, titles, note


def _class_folders(names: list[str]) -> RowLabels:
    """Take the first level of folders that varies, and that does not hold splits."""
    folders = {name.rpartition("/")[0] for name in names}
    parts = {folder: folder.split("/") for folder in folders}
    for level in range(max(map(len, parts.values()))):
        found = {folder: "".join(path[level : level + 1]) or None for folder, path in parts.items()}
        distinct = set(filter(None, found.values()))
        if len(distinct) > 1 and not are_splits(distinct):
            return [found[name.rpartition("/")[0]] for name in names]
    return [None] * len(names)


def _is_measurement(table: Cells, column: int) -> bool:
    """Tell a column of different numbers from one of ids, which are titled so or only count up."""
    cells = list(filter(None, table.columns[column]))
    if not all(map(NUMBER.fullmatch, cells)) or re.search(
        r"(^|_)(u?id|index|no|unnamed_0)$", table.title(column)
    ):
        return False
    return not all(map(str.isdecimal, cells)) or any(int(a) > int(b) for a, b in pairwise(cells))


def _is_binary(cells: set[str]) -> bool:
    return any({cell.lower() for cell in cells} <= pair for pair in BINARY_PAIRS)


def _label_columns(
    table: Cells, folders: RowLabels, taken: set[int | None], may_be_unique: bool
) -> list[int]:
    free = [n for n, cells in enumerate(table.columns) if n not in taken and any(cells)]
    free = [n for n in free if not is_image(next(filter(None, table.columns[n])))]
    values = {n: set(table.columns[n]) for n in free}
    candidates = [n for n in free if table.title(n) in LABEL_TITLES]
    if len(candidates) == 1 or "label" in map(table.title, candidates):
        return [max(candidates, key=lambda n: table.title(n) == "label")]
    if not candidates:
        # Ids do not repeat, and a constant tells nothing apart.
        count = len(table.lines)
        candidates = [
            n
            for n in free
            if len(values[n]) > 1 and (len(values[n]) < count or _is_measurement(table, n))
        ]
        if not candidates and may_be_unique:
            candidates = [
                n for n in free if not ID_TITLES.fullmatch(table.title(n)) or not table.titles
            ]
        binary = [n for n in free if _is_binary(values[n]) and table.title(n)]
        if len(binary) > 1 and set(candidates) <= set(binary):
            return binary
        if len(set(folders)) > 1:
            for n in candidates:
                if (
                    len(set(zip(folders, table.columns[n], strict=True)))
                    == len(values[n])
                    == len(set(folders))
                ):
                    return [n]
            is_list = not table.titles and len(table.columns) - len(taken - {None}) == 1
            if candidates and not is_list:
                raise _doubt(table, candidates, ", or the images' folders")
    if len(candidates) > 1:
        raise _doubt(table, candidates, "")
    return candidates


def _doubt(table: Cells, candidates: list[int], more: str) -> Doubt:
    example = table.titles[candidates[0]] if table.title(candidates[0]) else candidates[0] + 1
    return Doubt(
        f"The labels of {table.name} may be in column "
        f"{some([table.shown(n) for n in candidates], 8)}"
        f"{more}. Say which, as in --table.label {example}"
        + (" or --table.label folder." if more else ".")
    )


def _cleaned(table: Cells, column: int, chosen: ImageColumns) -> RowLabels:
    stated = chosen.unlabelled
    absent = UNLABELLED if stated is None else stated if isinstance(stated, list) else [stated]
    blanks = {"", *(str(value).lower() for value in absent)}
    # pandas writes 3.0 in a column of whole numbers that has a gap.
    spelled = {
        cell: re.sub(r"^(-?\d+)\.0$", r"\1", tidy(cell)) for cell in set(table.columns[column])
    }
    labels = {cell: None if label.lower() in blanks else label for cell, label in spelled.items()}
    used = sorted(set(filter(None, labels.values())))
    if stated is None and "-1" in used and not any(re.match(r"-(?!1$)", label) for label in used):
        raise Doubt(
            f"{table.name} has the label -1, which may mean that there is none. Give "
            "--table.unlabelled=-1 if so, and --table.unlabelled NA if it is a value like any "
            "other."
        )
    _require_one_spelling(table.name, used)
    return [labels[cell] for cell in table.columns[column]]


def _joined(table: Cells, columns: list[int], titles: list[str], chosen: ImageColumns) -> RowLabels:
    """Yes-or-no columns give the titles of those that say yes. Others give a vector of values."""
    cells = {cell for n in columns for cell in table.columns[n]}
    if not _is_binary(cells):
        rows = zip(*(_cleaned(table, n, chosen) for n in columns), strict=True)
        return ["|".join(map(str, row)) if all(row) else None for row in rows]
    are_ticks = {cell.lower() for cell in cells} <= ON | {""}
    return [
        "|".join(t for t, cell in zip(titles, row, strict=True) if cell.lower() in ON) or "|"
        if are_ticks or all(row)
        else None
        for row in zip(*(table.columns[n] for n in columns), strict=True)
    ]


def _require_one_spelling(path: Path, classes: list[str]) -> None:
    seen: dict[str, str] = {}
    for label in classes:
        # Single letters can differ in case on purpose, as in a set of handwriting.
        plain = unicodedata.normalize("NFKC", label).casefold().rstrip(".") if label[1:] else label
        if seen.setdefault(plain, label) != label:
            raise Doubt(
                f"{path} has the labels {seen[plain]!r} and {label!r}. Spell one class in one way."
            )
