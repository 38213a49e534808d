"""This module reads a table of images into columns of cells, however it was saved."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from vit.errors import UserError, require
from vit.lines import read_blocks
from vit.tables import (
    JSON_LINES,
    MAX_COLUMNS,
    Row,
    column_number,
    delimited_rows,
    json_rows,
    plain_title,
    suffix_of,
)

from .names import IMAGES

ROWS_SAMPLED = 50
DELIMITERS = "\t;,| "
ADVICE = "Save it as CSV UTF-8."
# In a `path label` list, the path may have spaces of its own.
LEADING_PATH = re.compile(rf"(.*?(?:{'|'.join(map(re.escape, IMAGES))}))(?:\s|$)", re.IGNORECASE)
LABEL_TITLES = ("label", "labels", "class", "class_name", "category", "target", "cls")
ID_TITLES = re.compile(r"(image|img|file|photo|picture)?_?(id|name|path|file)?s?")


@dataclass
class Cells:
    name: Path
    titles: list[str]  # empty if it has no header
    columns: list[list[str]]
    lines: list[int]

    def number(self, choice: str | int, flag: str) -> int:
        return column_number(choice, self.titles, len(self.columns), flag)

    def title(self, column: int) -> str:
        return plain_title(self.titles[column]) if self.titles else ""

    def shown(self, column: int, row: int = 0) -> str:
        """Name a column for a message, with an example of its cells."""
        example = next(filter(None, islice(self.columns[column], row, None)), "")
        return f"{self.titles[column] if self.title(column) else column + 1} ({example[:30]!r})"


def read_cells(path: Path, name: Path, stated_titles: set[str], has_header: bool = False) -> Cells:
    """Rows above the first that names an image are the header. `name` is for messages."""
    is_json = suffix_of(path) in JSON_LINES
    delimiter = "" if is_json else max(DELIMITERS, key=lambda known: _fitness(path, known))
    head = [row for row in islice(_rows(path, delimiter), ROWS_SAMPLED) if any(row[1])]
    require(head, f"{name} is empty.")
    first = next((n for n, (_, cells) in enumerate(head) if any(map(is_image, cells))), None)
    if first is None or is_json:  # the images go by ids
        titles = [plain_title(cell) for cell in head[0][1] if cell]
        has_header |= any(
            ID_TITLES.fullmatch(t) or t in stated_titles or t in LABEL_TITLES for t in titles
        )
        first = int(is_json or has_header)
    require(first < len(head), f"{name} has a header, and no rows.")
    above = [cells for _, cells in head[:first] if len(cells) > 1 or len(head[first][1]) == 1]
    header = above[-1] if above else []
    widths = Counter(len(cells) for _, cells in head[first:])
    width = len(header) or (min(widths) if delimiter == " " else len(head[first][1]))
    width = max(width, min(max(widths), 2))
    table = Cells(name, header + [""] * (width - len(header)) if header else [], [], [])
    rows = []
    for line, cells in _rows(path, delimiter):
        if line < head[first][0] or not any(cells) or cells == header:
            continue
        if len(cells) > width:
            if delimiter == " ":  # a label such as `golden retriever`
                cells[width - 1 :] = [" ".join(cells[width - 1 :])]
            require(
                not any(cells[width:]),
                f"{name}, line {line} has too many cells. A cell with {delimiter!r} needs quotes.",
            )
        rows.append(cells + [""] * (width - len(cells)))
        table.lines.append(line)
    table.columns = [[cells[n] for cells in rows] for n in range(width)]
    return table


def is_image(cell: str) -> bool:
    return cell.lower().endswith(IMAGES)


def _rows(path: Path, delimiter: str) -> Iterator[Row]:
    if delimiter != " ":
        return delimited_rows(path, delimiter, advice=ADVICE) if delimiter else json_rows(path)
    blocks = read_blocks(path, advice=ADVICE)
    return enumerate(
        (_words(part) for block in blocks for line in block for part in line.split("\r")), 1
    )


def _words(line: str) -> list[str]:
    found = LEADING_PATH.match(line := line.strip())
    words = [found[1], *line[found.end() :].split()] if found else line.split()
    return words[:MAX_COLUMNS]


def _fitness(path: Path, delimiter: str) -> tuple[int, bool, bool, int]:
    """The right delimiter frees the paths, and gives all rows the same number of cells."""
    try:
        rows = [cells for _, cells in islice(_rows(path, delimiter), ROWS_SAMPLED) if any(cells)]
    except UserError:
        return -1, False, False, 0
    with_paths = [cells for cells in rows if any(map(is_image, cells))]
    widths = {len(cells) for cells in with_paths or rows}
    is_split = max(widths, default=0) > 1
    return len(with_paths), is_split and delimiter != " ", len(widths) == 1 and is_split, is_split
