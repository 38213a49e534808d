"""This module reads sentence pairs from a TSV, CSV, JSON-lines or TMX file."""

import gzip
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from vit.errors import UserError, require, some
from vit.lines import MAX_LINE, read_lines, tidy
from vit.tables import JSON_LINES, PairColumns, Row, delimited_rows, json_rows, suffix_of
from vit.text.translation.languages import language_of

from .columns import Languages, choose_columns, has_letters, is_header

ROWS_SAMPLED = 1000
XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
# The csv module would accept, and mangle, the quotation marks of a plain corpus.
CELL = re.compile(r'\t("(?:[^"]|"")*+"|[^\t"]*+)')
NEEDS_QUOTES = re.compile(r'["\t\n,;]')


class PairTable:
    def __init__(
        self, path: Path, languages: Languages, encoding: str, chosen: PairColumns
    ) -> None:
        self.path, self.languages, self.encoding = path, languages, encoding
        head = islice(self._rows(), ROWS_SAMPLED)
        filled = [(line, cells) for line, cells in head if sum(map(bool, cells)) > 1]
        require(
            filled, f"{path} has no line with two sentences. Save it tab-separated, or as .csv."
        )
        self.width = Counter(len(cells) for _, cells in filled).most_common(1)[0][0]
        self.header_line, header = -1, []
        first, rows = filled[0][1], [cells for _, cells in filled]
        is_repeated = (
            len(rows) > 1 and first[:2] == rows[1][:2]
        )  # as are rows that start with codes
        if filled[0][0] == 0 or (is_header(first, languages, chosen) and not is_repeated):
            self.header_line, header, self.width = filled[0][0], rows.pop(0), len(first)
        require(rows, f"{path} has no pair in {' and '.join(languages)}.")
        rows = [(cells + [""] * self.width)[: self.width] for cells in rows]
        self.choice = choose_columns(path, header, rows, languages, chosen)

    def pairs(self) -> Iterator[tuple[int, tuple[str, str] | None]]:
        """Yield each row's line and pair. With a cell too many it has none: any may hold it."""
        source, target = self.choice.source, self.choice.target
        for line, cells in self._rows():
            if line > self.header_line:
                cells += [""] * (self.width - len(cells))
                yield line, None if any(cells[self.width :]) else (cells[source], cells[target])

    def _rows(self) -> Iterator[Row]:
        path, encoding, suffix = self.path, self.encoding, suffix_of(self.path)
        if suffix in (*JSON_LINES, ".json"):
            rows = json_rows(path, encoding)
        elif suffix == ".tmx":
            rows = _tmx_rows(path, self.languages)
        elif suffix == ".csv" and (delimiter := _delimiter(path, encoding)) != "\t":
            rows = delimited_rows(path, delimiter, encoding)
        else:
            return _tab_rows(path, encoding)
        return (
            (line, [tidy(re.sub(r"\s*\n\s*", " ", cell)) for cell in cells]) for line, cells in rows
        )


def _delimiter(path: Path, encoding: str) -> str:
    """The right one cuts nearly all rows into the same number of cells."""

    def agreeing_rows(delimiter: str) -> int:
        widths = Counter(
            len(cells)
            for _, cells in islice(delimited_rows(path, delimiter, encoding), ROWS_SAMPLED)
        )
        return max((count for width, count in widths.items() if width > 1), default=0)

    return max("\t;,", key=agreeing_rows)


def _tmx_rows(path: Path, languages: Languages) -> Iterator[Row]:
    """A row's number is that of its translation unit."""
    yield 0, list(languages)
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            number, body = 0, None
            for event, element in ElementTree.iterparse(file, ("start", "end")):
                tag = element.tag.rpartition("}")[2]
                if event == "start":
                    body = element if tag == "body" else body
                elif tag == "tu":
                    yield (
                        (number := number + 1),
                        [_segment(path, element, side) for side in languages],
                    )
                    (element if body is None else body).clear()
    except (
        ElementTree.ParseError,
        gzip.BadGzipFile,
        EOFError,
        zlib.error,
        LookupError,
        ValueError,
    ) as error:
        raise UserError(f"{path} cannot be read as TMX: {error}") from None


def _segment(path: Path, unit: Any, language: str) -> str:
    variants = {
        (v.get(XML_LANG) or v.get("lang", "")).casefold(): v for v in unit.findall("{*}tuv")
    }
    codes = [code for code in variants if code == language.casefold()]
    codes = codes or [code for code in variants if language_of(code) == language_of(language)]
    require(len(codes) < 2, f"{path} has both {some(codes)}. Name one as --source or --target.")
    segment = variants[codes[0]].find("{*}seg") if codes else None
    if segment is None:
        return ""
    # Other inline elements hold the formatting codes of the original document.
    inner = (
        ("".join(e.itertext()) if e.tag.endswith("hi") else "") + (e.tail or "") for e in segment
    )
    return (segment.text or "") + "".join(inner)


def _tab_rows(path: Path, encoding: str) -> Iterator[tuple[int, list[str]]]:
    if _is_quoted(path, encoding):
        for line, record in _records(path, encoding):
            cells = [c[1:-1] if c[:1] == '"' else c for c in CELL.findall(record)]
            yield line, [tidy(cell.replace('""', '"').replace("\n", " ")) for cell in cells]
    else:
        for line, text in enumerate(read_lines(path, encoding), 1):
            yield line, [tidy(cell) for cell in text.split("\t")]


def _records(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    """Yield the lines, joined where a quoted cell runs on, with a tab before each cell."""
    lines = enumerate(read_lines(path, encoding), 1)
    for line, text in lines:
        parts, quotes, size = [text], text.count('"'), len(text)
        while quotes % 2 and size < MAX_LINE and (more := next(lines, None)):
            parts.append(more[1])
            quotes, size = quotes + more[1].count('"'), size + len(more[1]) + 1
        yield line, "\t" + "\n".join(parts)


def _is_quoted(path: Path, encoding: str) -> bool:
    """Tell whether its quotation marks are a spreadsheet's, and not part of the sentences.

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
