"""This module finds which column of a table names the images, and where those lie."""

import os
from collections import defaultdict
from itertools import takewhile
from pathlib import Path

from vit.errors import UserError, require, some
from vit.tables import ImageColumns

from .cells import ID_TITLES, ROWS_SAMPLED, Cells, is_image
from .folders import walk


def find_paths(table: Cells, chosen: ImageColumns) -> tuple[int, Path, list[str], str]:
    """Return the column, the root, each row's path below that root, and a note for the user."""
    root = Path(chosen.images).expanduser() if chosen.images else table.name.parent
    if chosen.images and not root.is_dir():
        root = table.name.parent / chosen.images
        require(root.is_dir(), f"--table.images is {chosen.images}, and there is no such folder.")
    columns = range(len(table.columns))
    named = [n for n in columns if any(map(is_image, _sample(table.columns[n])))]
    if chosen.path is not None:
        column = table.number(chosen.path, "--table.path")
    else:
        column = _only(table, named) if named else _column_of_ids(table, root)
    cells = [cell.replace("\\", "/").removeprefix("./") for cell in table.columns[column]]
    for line, cell in zip(table.lines, cells, strict=True):
        if not (is_image(cell) if column in named else cell):
            raise UserError(
                f"{table.name}, line {line}: {cell[:80]!r} is not the name of an image."
            )
    note = f"The images are in column {table.shown(column)}"
    if column in named and any(os.path.exists(root / cell) for cell in _sample(cells)):  # noqa: PTH110
        return column, root, cells, f"{note}."
    paths = _search(table, cells, root)
    return column, root, paths, f"{note}, and the first is {root / paths[0]}."


def _only(table: Cells, candidates: list[int]) -> int:
    """Of several columns, a title such as `image` settles it, and `mask` does not."""
    titled = [n for n in candidates if table.title(n) and ID_TITLES.fullmatch(table.title(n))]
    candidates = titled if len(titled) == 1 else candidates
    require(
        len(candidates) == 1,
        f"Several columns of {table.name} may name the images: "
        f"{some([table.shown(n) for n in candidates])}. Choose one with --table.path.",
    )
    return candidates[0]


def _column_of_ids(table: Cells, root: Path) -> int:
    stems = {_key(name.rpartition(".")[0]) for name in walk(root).images}
    candidates = [
        n
        for n, cells in enumerate(table.columns)
        if 2 * len(set(cells)) > len(cells)  # labels repeat, and may look like ids too
        and any(_key(cell.replace("\\", "/")) in stems for cell in _sample(cells))
    ]
    require(
        candidates,
        f"{table.name} has no column of image files, or of the ids of images in {root}. "
        "--table.images says where the images are.",
    )
    return _only(table, candidates)


def _search(table: Cells, cells: list[str], root: Path) -> list[str]:
    """Match each cell to the end of a file's path, with or without its suffix."""
    by_name, has_suffix = defaultdict(list), is_image(cells[0])

    for name in walk(root).images:
        by_name[_key(name if has_suffix else name.rpartition(".")[0])].append(name)

    def matches(cell: str) -> list[str]:
        """Keep those that share the most folders with it. It may be another machine's path."""
        folders = cell.split("/")[-2::-1]
        shared = {
            name: sum(takewhile(bool, map(str.__eq__, folders, name.split("/")[-2::-1])))
            for name in by_name.get(_key(cell), ())
        }
        return [name for name, count in shared.items() if count == max(shared.values())]

    found = list(map(matches, cells))
    require(
        any(found),
        f"{table.name} lists files that are not in {root}, such as {cells[0]}. "
        "--table.images says where the images are.",
    )
    if clash := next((names for names in found if len(names) > 1), None):
        # Kaggle's train.csv goes with train/ or train_images/, and test/ repeats the names.
        stem = table.name.name.partition(".")[0].lower()
        own = {
            f for name in clash if (f := name.partition("/")[0]).lower() in (stem, f"{stem}_images")
        }
        found = [[name for name in names if name.partition("/")[0] in own] for names in found]
        require(
            len(own) == 1 and all(len(names) < 2 for names in found),
            f"A row of {table.name} fits several files: {some(clash)}. --table.images says which "
            "folder is meant.",
        )
    return [names[0] if names else cell for cell, names in zip(cells, found, strict=True)]


def _key(path: str) -> str:
    base = path.rpartition("/")[2]
    return base.lstrip("0") or "0" if base.isdecimal() else base  # spreadsheets drop leading zeros


def _sample(cells: list[str]) -> list[str]:
    return cells[:: max(len(cells) // ROWS_SAMPLED, 1)]
