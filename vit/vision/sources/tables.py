"""This module reads a table of images and labels.

A column's role comes from the user, from its title, or from being the only column that could have
it. Otherwise the reader names the candidates and the flag.
"""

import re
import unicodedata
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from vit.errors import UserError, require, some
from vit.lines import tidy
from vit.tables import ImageColumns, plain_title

from .cells import ID_TITLES, LABEL_TITLES, Cells, is_image, read_cells
from .index import ImageFiles
from .names import SPLITS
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
UNLABELLED = ("#n/a", "n/a", "na", "<na>", "nan", "null", "none", "?")
BINARY = {"0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}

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
    split_column = _split_column(table, chosen, column)
    group = None if chosen.group is None else table.number(chosen.group, "--table.group")
    rows, notes = _rows_of_split(table, split_column, split), [note]
    if split_column is not None:
        notes.append(
            f"Of {len(names):,} rows, {len(rows):,} are in this split, by column "
            f"{table.shown(split_column)}."
        )
    labels: RowLabels = [None] * len(names)
    doubt = None
    try:
        labels, note = _labels(table, chosen, names, {column, split_column, group})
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
    return replace(files, notes=notes, label_doubt=doubt)


def metadata_labels(path: Path, name: Path, chosen: ImageColumns) -> dict[str, str]:
    """Return the labels in a Hugging Face imagefolder's table, if it has any."""
    table = _cells(path, name, chosen)
    columns = [n for n in range(len(table.columns)) if table.title(n) == "file_name"]
    if not columns or str(chosen.label) == "folder":
        return {}
    names = [cell.replace("\\", "/").removeprefix("./") for cell in table.columns[columns[0]]]
    try:
        labels, _ = _labels(table, chosen, [], {columns[0]}, may_be_unique=False)
    except Doubt as doubt:
        raise UserError(str(doubt)) from None
    return {image: label for image, label in zip(names, labels, strict=True) if label}


def _cells(path: Path, name: Path, chosen: ImageColumns) -> Cells:
    stated = (chosen.path, chosen.label, chosen.split, chosen.group)
    titles = {plain_title(c) for c in stated if isinstance(c, str) and not c.isdecimal()}
    return read_cells(path, name, titles)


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
) -> tuple[RowLabels, str]:
    """Return each row's label, and a note that says where they come from."""
    folders = [name.rpartition("/")[0].rpartition("/")[2] or None for name in names]
    if chosen.label is None:
        columns = _label_columns(table, folders, taken, may_be_unique)
    elif chosen.label == "folder" and "folder" not in table.titles:
        columns = []
    else:
        is_one = isinstance(chosen.label, int) or chosen.label in table.titles
        choices: list[str | int] = [chosen.label] if is_one else [*str(chosen.label).split(",")]
        columns = [table.number(choice, "--table.label") for choice in choices]
    if not columns:
        is_flat = len(set(folders)) < 2
        note = "The table has no labels." if is_flat else "The labels are the images' folders."
        return [None] * len(table.lines) if is_flat else folders, note
    if len(columns) > 1:
        return _joined(
            table, columns, chosen
        ), f"The labels are in the columns {some([table.shown(n) for n in columns])}."
    return _cleaned(
        table, columns[0], chosen
    ), f"The labels are in column {table.shown(columns[0])}."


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
        candidates = [n for n in free if 1 < len(values[n]) < count]
        if not candidates and may_be_unique:
            candidates = [
                n for n in free if not ID_TITLES.fullmatch(table.title(n)) or not table.titles
            ]
        binary = [
            n for n in free if {v.lower() for v in values[n]} <= BINARY.keys() and table.title(n)
        ]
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


def _joined(table: Cells, columns: list[int], chosen: ImageColumns) -> RowLabels:
    """0/1 columns give the titles of those that are 1. Other columns give a vector of values."""
    rows = list(zip(*(_cleaned(table, n, chosen) for n in columns), strict=True))
    titles = [table.titles[n] if table.title(n) else str(n + 1) for n in columns]
    is_binary = {cell.lower() for row in rows for cell in row if cell} <= BINARY.keys()
    labels: RowLabels = []
    for row in rows:
        cells = list(filter(None, row))
        parts = (
            [t for t, c in zip(titles, cells, strict=False) if BINARY[c.lower()]]
            if is_binary
            else cells
        )
        labels.append("|".join(parts) or "|" if len(cells) == len(row) else None)
    return labels


def _require_one_spelling(path: Path, classes: list[str]) -> None:
    seen: dict[str, str] = {}
    for label in classes:
        # Single letters can differ in case on purpose, as in a set of handwriting.
        plain = unicodedata.normalize("NFKC", label).casefold().rstrip(".") if label[1:] else label
        if seen.setdefault(plain, label) != label:
            raise Doubt(
                f"{path} has the labels {seen[plain]!r} and {label!r}. Spell one class in one way."
            )
