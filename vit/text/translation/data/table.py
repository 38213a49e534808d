"""Sentence pairs in a tab-separated file, as corpora and spreadsheets write it."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from vit.errors import require
from vit.lines import MAX_LINE, read_lines, tidy

from .columns import has_letters, is_header, likely_columns, named_columns

ROWS_SAMPLED = 1000
# The csv module would accept, and mangle, the quotation marks of a plain corpus.
CELL = re.compile(r'\t("(?:[^"]|"")*+"|[^\t"]*+)')
NEEDS_QUOTES = re.compile(r'["\t\n,;]')


def read_table(
    path: Path, languages: tuple[str, str], encoding: str
) -> Iterator[tuple[int, tuple[str, str] | None]]:
    """Each row's line and pair. A row with a tab too many has no pair: any cell may hold it."""
    rows = _rows(path, encoding)
    head = list(islice(rows, ROWS_SAMPLED))
    filled = [(line, cells) for line, cells in head if sum(map(bool, cells)) > 1]
    require(filled, f"{path} has no line with two sentences and a tab. Save it tab-separated.")
    width = Counter(len(cells) for _, cells in filled).most_common(1)[0][0]
    header_line, header = filled[0]
    columns = None
    if is_header(header, languages):
        head, width = [row for row in head if row[0] > header_line], len(header)
        columns, filled = named_columns(path, header, languages), filled[1:]
    columns = columns or likely_columns(path, [cells[:width] for _, cells in filled], languages)
    for line, cells in chain(head, rows):
        cells += [""] * (width - len(cells))
        yield line, None if any(cells[width:]) else (cells[columns[0]], cells[columns[1]])


def _rows(path: Path, encoding: str) -> Iterator[tuple[int, list[str]]]:
    if _is_quoted(path, encoding):
        for line, record in _records(path, encoding):
            cells = [c[1:-1] if c[:1] == '"' else c for c in CELL.findall(record)]
            yield line, [tidy(cell.replace('""', '"').replace("\n", " ")) for cell in cells]
    else:
        for line, text in enumerate(read_lines(path, encoding), 1):
            yield line, [tidy(cell) for cell in text.split("\t")]


def _records(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    """Lines, joined where a quoted cell runs on, with a tab before each cell."""
    lines = enumerate(read_lines(path, encoding), 1)
    for line, text in lines:
        parts, quotes, size = [text], text.count('"'), len(text)
        while quotes % 2 and size < MAX_LINE and (more := next(lines, None)):
            parts.append(more[1])
            quotes, size = quotes + more[1].count('"'), size + len(more[1]) + 1
        yield line, "\t" + "\n".join(parts)


def _is_quoted(path: Path, encoding: str) -> bool:
    """Whether its quotation marks are a spreadsheet's, and not part of the sentences.

    A spreadsheet quotes whole cells: either all that hold text, or those that need it.
    """
    needless = bare = False
    for _, record in _records(path, encoding):
        if bare and '"' not in record:
            continue
        cells = CELL.findall(record)
        if len(cells) + sum(map(len, cells)) < len(record):
            return False
        for cell in cells:
            if cell[:1] != '"':
                bare = bare or has_letters(cell)
            elif "\n" in cell and "\t" in cell:  # a speech that runs over several rows
                return False
            else:
                needless = needless or not NEEDS_QUOTES.search(cell[1:-1].strip())
    return not (needless and bare)
