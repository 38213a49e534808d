"""Which columns of a table hold the source and the target."""

import re
from pathlib import Path

from ..errors import require
from .languages import CODES, language_of

ROLES = {"source", "src", "input", "original"}, {"target", "tgt", "trg", "output", "translation"}
FILLERS = {"text", "sentence", "sentences", "sent", "segment", "phrase", "lang", "language"}


def named_columns(
    path: Path, header: list[str], languages: tuple[str, str]
) -> tuple[int, int] | None:
    """Those that a header gives to the two languages, or else to the two roles."""
    titles = [set(_words(cell)) - FILLERS for cell in header]
    plain = [title - ROLES[0] - ROLES[1] for title in titles]
    codes = [{CODES.get(word, word) for word in title} for title in plain]
    exact = [set(_words(language)) for language in languages]  # such as zh-CN beside zh-TW
    for found in (
        [[n for n, title in enumerate(plain) if title == side] for side in exact],
        [[n for n, code in enumerate(codes) if code == {language_of(side)}] for side in languages],
        [[n for n, title in enumerate(titles) if title and title <= side] for side in ROLES],
    ):
        if len(found[0]) == len(found[1]) == 1 and found[0] != found[1]:
            return found[0][0], found[1][0]
    others = {word for code in codes if len(code) == 1 for word in code if word in CODES}
    require(
        len(others) < 2,
        f"The header of {path} names {' and '.join(sorted(others))}, "
        f"and not {' and '.join(languages)}.",
    )
    return None


def likely_columns(
    path: Path, rows: list[list[str]], languages: tuple[str, str]
) -> tuple[int, int]:
    """The first two that hold sentences, in the order that the file's name gives."""
    columns = [[row[n] for row in rows if row[n:]] for n in range(max(map(len, rows)))]
    texts = [n for n, cells in enumerate(columns) if _holds_sentences(cells)]
    first, second = texts[:2] if len(texts) > 1 else (0, 1)
    return (second, first) if _is_named_backwards(path, languages) else (first, second)


def has_letters(cell: str) -> bool:
    return any(map(str.isalpha, cell))


def _holds_sentences(cells: list[str]) -> bool:
    # Ids and scores have digits and no spaces, and a credit starts the same way in every row.
    wordy = sum(has_letters(cell) and not re.fullmatch(r"[!-~]*\d[!-~]*", cell) for cell in cells)
    is_credit = len(cells) > 5 and len({cell[:5] for cell in cells}) == 1
    return wordy > len(cells) / 2 and not is_credit


def _is_named_backwards(path: Path, languages: tuple[str, str]) -> bool:
    """As en-zh.tsv is for Chinese to English. Tatoeba's deu.txt and cmn.txt have English first."""
    words = _words(path.name)
    codes = ["en"] * (len(words[0]) == 3 and words[0] in CODES and words[1:] == ["txt"])
    codes += [CODES.get(word, word) for word in words]
    source, target = map(language_of, languages)
    return source in codes and target in codes and codes.index(target) < codes.index(source)


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.casefold()) or [""]
