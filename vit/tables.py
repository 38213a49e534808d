"""This module has what all readers of tables share: the user's choices, and rows of cells.

It imports no torch.
"""

import csv
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from .errors import UserError, require, some
from .inputs import is_path
from .lines import ADVICE, read_blocks

Row = tuple[int, list[str]]  # with the number of its last line

JSON_LINES = (".jsonl", ".ndjson")
MAX_COLUMNS = 10_000


@dataclass(kw_only=True)
class ImageColumns:
    """Columns of a table, by title or by number from 1

    Args:
        path: The column that names the images.
        label: The column of labels; or several, with commas; or `folder`, for the images' folders.
        split: The column that names each row's split, or `none`.
        group: A column, such as a patient's id, whose rows stay together when --val is a share.
        images: The folder in which the table's images lie.
        unlabelled: The labels that mean "no label". By default NA, None, null, ? and the like.
    """

    path: str | int | None = None
    label: str | int | None = None
    split: str | int | None = None
    group: str | int | None = None
    images: str | None = None
    unlabelled: list[str | int] | str | int | None = None


@dataclass(kw_only=True)
class PairColumns:
    """Columns of a table, by title or by number from 1

    Args:
        source: The column of the text to translate.
        target: The column of its translations.
    """

    source: str | int | None = None
    target: str | int | None = None


@dataclass(kw_only=True)
class Columns(ImageColumns, PairColumns):
    """Columns of a table, by title or by number from 1"""


class WithColumns(str):
    """This is a source's name, which carries the user's choice of columns to its reader."""

    columns: Any


def with_columns(source: Any, columns: Any) -> Any:
    if isinstance(columns, dict):
        unknown = sorted(columns.keys() - vars(Columns()).keys())
        require(not unknown, f"There is no setting table.{some(unknown)}.")
        columns = Columns(**columns)
    if columns is None or not is_path(source) or set(map(repr, vars(columns).values())) == {"None"}:
        return source
    named = WithColumns(os.fspath(source))
    named.columns = columns
    return named


def column_number(choice: str | int, titles: Sequence[str], width: int, flag: str) -> int:
    """Return the column, counted from 0, that the user means."""
    for spelled in (str.strip, plain_title):
        found = [n for n, title in enumerate(titles) if spelled(title) == spelled(str(choice))]
        require(len(found) < 2, f"Several columns are titled {choice}. Give {flag} a number.")
        if found and not isinstance(choice, int):
            return found[0]
    is_number = str(choice).isdecimal() and 1 <= int(choice) <= width
    known = f": {some(titles, 12)}" if titles else ", and no titles"
    require(is_number, f"{flag} is {choice}, and the table has {width} columns{known}.")
    return int(choice) - 1


def plain_title(title: str) -> str:
    return re.sub(r"[\W_]+", "_", title.casefold()).strip("_")


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def delimited_rows(
    path: Path, delimiter: str, encoding: str = "utf-8", advice: str = ADVICE
) -> Iterator[Row]:
    blocks = read_blocks(path, encoding, advice)
    # Excel for the Mac can end rows in CR alone.
    lines = (f"{part}\n" for block in blocks for line in block for part in line.split("\r"))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            require(len(cells) <= MAX_COLUMNS, f"{path} has over {MAX_COLUMNS:,} columns.")
            if not (reader.line_num == 1 and cells and re.fullmatch("sep=.?", cells[0])):  # Excel's
                yield reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise UserError(f"{path}, line {reader.line_num} cannot be read: {error}") from None


def json_rows(path: Path, encoding: str = "utf-8") -> Iterator[Row]:
    """Yield a header with the keys that any of the first objects has, and then a row for each."""
    lines = enumerate(chain.from_iterable(read_blocks(path, encoding)), 1)
    records = ((number, _record(path, number, line)) for number, line in lines if line.strip())
    head = list(islice(records, 1000))
    titles = list(dict.fromkeys(key for _, record in head for key in record))
    require(len(titles) <= MAX_COLUMNS, f"{path} has over {MAX_COLUMNS:,} keys.")
    yield 0, titles
    for number, record in chain(head, records):
        yield number, [record.get(title, "") for title in titles]


def _record(path: Path, number: int, line: str) -> dict[str, str]:
    """A nested object gives its own keys, as in {"translation": {"de": ..., "en": ...}}."""
    try:
        values = json.loads(line.lstrip("\ufeff"))
        nested = [inner for inner in values.values() if isinstance(inner, dict)]
        flat = {
            k: v for part in (*nested, values) for k, v in part.items() if not isinstance(v, dict)
        }
        record = {key: _cell(value) for key, value in flat.items()}
        "".join(record.values()).encode()  # JSON can spell half of a character
    except (ValueError, AttributeError, RecursionError):
        raise UserError(f"{path}, line {number} is not one JSON object.") from None
    return record


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return "|".join(map(_cell, value)) or "|"  # an empty set is a label, and a blank is none
    return "" if value is None else str(value).strip()


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running a name as a formula. Numbers stay numbers."""
    is_formula = cell[:1] in tuple("=+-@\t\r") and not re.fullmatch(
        r"[-+]?[\d.]+(e[-+]?\d+)?", cell
    )
    return f"'{cell}" if is_formula else cell
