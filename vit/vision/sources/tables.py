"""A CSV of image paths and labels, as spreadsheets save it."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import compress, islice, repeat
from pathlib import Path

from vit.console import log
from vit.errors import UserError, require
from vit.lines import read_blocks, tidy

from .index import ImageFiles
from .names import IMAGES, SPLITS

LABEL_COLUMNS = ("label", "labels", "class", "class_name", "category", "target", "cls")
ROWS_SAMPLED = 50
MISSING = ("", "#N/A", "N/A", "NaN", "nan", "NULL")
DELIMITERS = "\t;,|"

Row = tuple[int, list[str]]  # with the number of its last line


def read_table(path: Path, split: str | None = None) -> ImageFiles:
    """Paths are relative to the table. Rows above the first with a path are its header."""
    delimiter = max(DELIMITERS, key=lambda delimiter: _fitness(path, delimiter))
    head = [cells for _, cells in islice(_rows(path, delimiter), ROWS_SAMPLED)]
    first = next((n for n, cells in enumerate(head) if any(map(_is_image, cells))), None)
    if first is None:
        raise UserError(f"{path} has no column of image files, such as cats/1.jpg.")
    column = next(n for n, cell in enumerate(head[first]) if _is_image(cell))
    header = next((cells for cells in head[:first][::-1] if any(cells[column : column + 1])), [])
    titles = [re.sub(r"\W+", "_", title.lower()) for title in header]
    width = max(len(header) if sum(map(bool, header)) > 1 else len(head[first]), column + 1)

    rows = []
    for line, cells in islice(_rows(path, delimiter), first, None):
        cells += [""] * (width - len(cells))
        if not any(cells) or cells[: len(header)] == header != []:
            continue
        require(
            _is_image(cells[column]),
            f"{path}, line {line}: {cells[column][:80]!r} is not the name of an image file.",
        )
        require(
            not any(cells[width:]),
            f"{path}, line {line} has too many cells. A cell with {delimiter!r} needs quotes.",
        )
        rows.append(cells)
    columns = {n: [cells[n] for cells in rows] for n in range(width) if n != column}
    wanted = _rows_of_split(path, columns, split)
    names = [cells[column].replace("\\", "/").removeprefix("./") for cells in rows]
    candidates = _label_columns(titles, columns)
    labels = map(_label, candidates[0] if len(candidates) == 1 else [""] * len(rows))
    listed: dict[str, str | None] = {}
    for name, label in compress(zip(names, labels, strict=True), wanted):
        require(listed.setdefault(name, label) == label, f"{path} gives {name} two labels.")
    files = ImageFiles.of(path.parent, list(listed), list(listed.values()))
    require(
        any(Path(files.path(index)).exists() for index in files.spread(ROWS_SAMPLED)),
        f"{path} lists files that are not there, such as {files.path(0)}. "
        "Its paths must be absolute, or relative to its own folder.",
    )
    _require_one_spelling(path, files.classes)
    if len(candidates) > 1:
        log(f"Several columns of {path} may hold labels. To use one, title it `label`.")
        return files.labelled([None] * len(files))  # and the folders are no substitute
    return files


def _rows(path: Path, delimiter: str) -> Iterator[Row]:
    blocks = read_blocks(path, advice="Save it as CSV UTF-8.")
    # Excel for the Mac can end rows in CR alone.
    lines = (f"{part}\n" for block in blocks for line in block for part in line.split("\r"))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise UserError(f"{path}, line {reader.line_num} cannot be read: {error}") from None


def _fitness(path: Path, delimiter: str) -> tuple[int, bool, int]:
    """The right delimiter frees the paths, and gives all rows the same number of cells."""
    try:
        rows = [cells for _, cells in islice(_rows(path, delimiter), ROWS_SAMPLED)]
    except UserError:
        return -1, False, 0
    widths = [len(cells) for cells in rows if any(map(_is_image, cells))]
    return len(widths), len(set(widths)) == 1, min([*widths, 2])


def _is_image(cell: str) -> bool:
    return cell.lower().endswith(IMAGES)


def _rows_of_split(path: Path, columns: dict[int, list[str]], split: str | None) -> Iterable[bool]:
    """Takes the column that names splits out of `columns`."""
    for number, cells in columns.items():
        if (found := {cell.lower() for cell in set(cells)} - {""}) and found <= SPLITS:
            require(
                split in found if split else len(found) == 1,
                f"{path} has the splits {', '.join(sorted(found))}. "
                f"Name one, like {path / min(found)}.",
            )
            return [split in (None, cell.lower()) for cell in columns.pop(number)]
    require(not split, f"{path} has no column of splits, so it has no {split}.")
    return repeat(True)


def _label_columns(titles: list[str], columns: dict[int, list[str]]) -> list[list[str]]:
    """Those that may hold the labels."""
    for title in LABEL_COLUMNS:
        if title in titles and titles.index(title) in columns:
            return [columns[titles.index(title)]]
    # Ids do not repeat. In a table of a few rows, nor need labels.
    filled = [cells for cells in columns.values() if any(cells)]
    repeating = [cells for cells in filled if len(set(cells)) < len(cells)]
    return repeating or [cells for cells in filled if len(cells) < 4]


def _require_one_spelling(path: Path, classes: list[str]) -> None:
    seen: dict[str, str] = {}
    for label in classes:
        # Single letters can differ in case on purpose, as in a set of handwriting.
        plain = unicodedata.normalize("NFKC", label).casefold().rstrip(".") if label[1:] else label
        require(
            seen.setdefault(plain, label) == label,
            f"{path} has the labels {seen[plain]!r} and {label!r}. Spell one class in one way.",
        )


def _label(cell: str) -> str | None:
    # pandas writes 3.0 in a column of whole numbers that has a gap.
    return re.sub(r"^(\d+)\.0$", r"\1", tidy(cell)) if cell not in MISSING else None
