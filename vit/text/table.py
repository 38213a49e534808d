"""Sentence pairs in a tab-separated file, as corpora and spreadsheets write it."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from ..errors import require
from ..lines import MAX_LINE, read_lines, tidy
from .languages import CODES, language_of

ROWS_JUDGED = 1000
# The csv module would accept, and mangle, the quotation marks of a plain corpus.
CELL = re.compile(r'\t("(?:[^"]|"")*+"|[^\t"]*+)')
NEEDS_QUOTES = re.compile(r'["\t\n,;]')
ROLES = ("source", "src", "input", "original"), ("target", "tgt", "trg", "output", "translation")


def read_table(
    path: Path, languages: tuple[str, str], encoding: str
) -> Iterator[tuple[int, tuple[str, str] | None]]:
    """Each row's line and pair. A row with a tab too many has no pair: any cell may hold it."""
    rows = _rows(path, encoding)
    head = list(islice(rows, ROWS_JUDGED))
    filled = [(line, cells) for line, cells in head if sum(map(bool, cells)) > 1]
    require(filled, f"{path} has no line with two sentences and a tab between them.")
    width = Counter(len(cells) for _, cells in filled).most_common(1)[0][0]
    header_line, header = filled[0]
    if columns := _named_columns(header, languages):
        head, width = [row for row in head if row[0] > header_line], len(header)
    else:
        # Row numbers and scores are not sentences.
        texts = [n for n in range(width) if any(_has_letters(row[n : n + 1]) for _, row in filled)]
        varied = [n for n in texts if not _is_credit([row[n] for _, row in filled if row[n:]])]
        texts = varied if len(varied) > 1 else texts
        first, second = texts[:2] if len(texts) > 1 else (0, 1)
        columns = (second, first) if _named_backwards(path, languages) else (first, second)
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
                bare = bare or _has_letters([cell])
            elif "\n" in cell and "\t" in cell:  # a speech that runs over several rows
                return False
            else:
                needless = needless or not NEEDS_QUOTES.search(cell[1:-1].strip())
    return not (needless and bare)


def _has_letters(cells: list[str]) -> bool:
    return any(character.isalpha() for cell in cells for character in cell)


def _is_credit(cells: list[str]) -> bool:
    """A licence or the name of a source starts the same way in every row."""
    return len(cells) > 5 and len({cell[:5] for cell in cells}) == 1


def _named_columns(header: list[str], languages: tuple[str, str]) -> tuple[int, int] | None:
    """The columns that a header gives to the two languages, or else to the two roles."""
    names = [cell.casefold() if len(cell.split()) == 1 else "" for cell in header]
    for cells, (source, target) in (
        (names, [{language.casefold()} for language in languages]),
        (list(map(language_of, names)), [{language_of(language)} for language in languages]),
        (names, list(map(set, ROLES))),
    ):
        found = [[n for n, cell in enumerate(cells) if cell in side] for side in (source, target)]
        if len(found[0]) == len(found[1]) == 1 and found[0] != found[1]:
            return found[0][0], found[1][0]
    return None


def _named_backwards(path: Path, languages: tuple[str, str]) -> bool:
    """Whether the name has the target language first, as en-zh.tsv has for Chinese to English."""
    words = [CODES.get(word, word) for word in re.split(r"[\W_]+", path.name.casefold())]
    source, target = map(language_of, languages)
    return source in words and target in words and words.index(target) < words.index(source)
