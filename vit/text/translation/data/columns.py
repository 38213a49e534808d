"""Which columns of a table hold the source and the target."""

import re
from pathlib import Path

from vit.errors import require
from vit.text.translation.languages import CODES, language_of

Languages = tuple[str, str]
Columns = tuple[int, int]

SOURCE = {"source", "src", "input", "original"}
TARGET = {"target", "tgt", "trg", "output", "translation"}
FILLERS = {"text", "sentence", "sentences", "sent", "segment", "phrase"}


def is_header(row: list[str], languages: Languages) -> bool:
    """Two of its cells name languages, or one names a role."""
    known = CODES.keys() | set(map(language_of, languages))
    has_role = any(set(_words(cell)) <= SOURCE | TARGET | FILLERS for cell in row)
    return has_role or sum(_language_in(cell) in known for cell in row) > 1


def named_columns(path: Path, header: list[str], languages: Languages) -> Columns | None:
    """Those that a header gives to the two languages, or else to the two roles."""
    titles, codes = [set(_words(cell)) for cell in header], list(map(_language_in, header))

    def find(names: list[set[str]], source: set[str], target: set[str]) -> Columns | None:
        first, second = (
            [n for n, name in enumerate(names) if name <= side] for side in (source, target)
        )
        return (first[0], second[0]) if len(first) == len(second) == 1 and first != second else None

    # The exact names come first, for zh-CN beside zh-TW.
    by_language = find(titles, *(set(_words(language)) for language in languages)) or find(
        [{code} for code in codes], *({language_of(language)} for language in languages)
    )
    if not by_language:
        _require_same_languages(f"The header of {path}", codes, languages)
    roles = [title - FILLERS or {"source"} for title in titles]
    return by_language or find(titles, SOURCE, TARGET) or find(roles, SOURCE, TARGET)


def likely_columns(path: Path, rows: list[list[str]], languages: Languages) -> Columns:
    """The first two that hold sentences, in the order that the file's name gives."""
    columns = [[row[n] for row in rows if row[n:]] for n in range(max(map(len, rows), default=0))]
    texts = [n for n, cells in enumerate(columns) if _holds_sentences(cells)]
    first, second = texts[:2] if len(texts) > 1 else (0, 1)
    return (second, first) if _is_named_backwards(path, languages) else (first, second)


def has_letters(cell: str) -> bool:
    return any(map(str.isalpha, cell))


def _holds_sentences(cells: list[str]) -> bool:
    # Ids and scores have digits and no spaces. Credits start alike, and topics repeat.
    wordy = sum(has_letters(cell) and not re.fullmatch(r"[!-~]*\d[!-~]*", cell) for cell in cells)
    starts_alike = len(cells) > 5 and len({cell[:5] for cell in cells[1:]}) == 1
    return wordy > len(cells) / 2 and not starts_alike and len(set(cells)) > len(cells) / 10


def _is_named_backwards(path: Path, languages: Languages) -> bool:
    """As en-zh.tsv is for Chinese to English. Tatoeba's deu.txt and cmn.txt have English first."""
    words = _words(path.name)
    codes = ["en"] * (len(words[0]) == 3 and words[0] in CODES and words[1:] == ["txt"])
    codes += [CODES.get(word, word) for word in words]
    source, target = map(language_of, languages)
    if source in codes and target in codes:
        return codes.index(target) < codes.index(source)
    if {source, target} <= CODES.keys():
        _require_same_languages(f"The name of {path}", codes, languages)
    return False


def _require_same_languages(what: str, codes: list[str], languages: Languages) -> None:
    named = sorted(CODES.keys() & codes)
    require(len(named) < 2, f"{what} has {' and '.join(named)}, not {' and '.join(languages)}.")


def _language_in(title: str) -> str:
    """`de` for de-AT, text_de or German (Austria). Empty if it says more than that."""
    plain = re.sub(r"\(.*\)", "", title)
    words = [word for word in _words(plain) if word not in SOURCE | TARGET | FILLERS]
    is_locale = re.fullmatch(r"[a-z]{2,3}[-_][A-Za-z]{2,4}", plain.strip())
    return language_of(words[0]) if len(words) == 1 or (words and is_locale) else ""


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.casefold()) or [""]
