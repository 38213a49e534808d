"""This module decides which columns of a table hold the source and the target.

They come from the user, from a header, or from being the only two that hold sentences.
"""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from vit.errors import require, some
from vit.tables import PairColumns, column_number
from vit.text.translation.languages import CODES, language_of

Languages = tuple[str, str]

SOURCE = {"source", "src", "input", "original"}
TARGET = {"target", "tgt", "trg", "output", "translation"}
FILLERS = {"text", "sentence", "sentences", "sent", "segment", "phrase", "word", "words"}
FLAGS = "Name them with --table.source and --table.target."


@dataclass(frozen=True)
class Choice:
    source: int
    target: int
    reason: str | None  # None if nothing says which of the two is the source

    def reversed(self, reason: str) -> "Choice":
        return Choice(self.target, self.source, reason)


def is_header(row: list[str], languages: Languages, chosen: PairColumns) -> bool:
    """Its cells name a role, two languages, or one language beside a single word."""
    known = CODES.keys() | set(map(language_of, languages))
    named = [cell for cell in row if _language_in(cell) in known]
    has_role = any(set(_words(cell)) <= SOURCE | TARGET | FILLERS for cell in row)
    is_beside_a_word = (
        len(row) == 2 and any(len(c) > 4 for c in named) and all(map(str.isalpha, row))
    )
    is_chosen = any(isinstance(title, str) and title in row for title in vars(chosen).values())
    return has_role or len(named) > 1 or is_beside_a_word or is_chosen


def choose_columns(
    path: Path, header: list[str], rows: list[list[str]], languages: Languages, chosen: PairColumns
) -> Choice:
    width = len(header or rows[0])
    if chosen.source is not None or chosen.target is not None:
        require(
            None not in (chosen.source, chosen.target),
            "Give both --table.source and --table.target.",
        )
        source, target = (
            column_number(getattr(chosen, side), header, width, f"--table.{side}")
            for side in ("source", "target")
        )
        require(source != target, "--table.source and --table.target name the same column.")
        return Choice(source, target, "as the flags say")
    if header and (named := _named_columns(path, header, languages)):
        by_header = Choice(*named, "as its header says")
        if any(_language_in(header[n]) for n in named):
            return by_header
        # Roles say which way the file goes, which need not be the way that is asked for.
        stated = _languages_in_rows(path, header, rows) or _languages_in_name(path)
        return _ordered(path, by_header, stated, languages, "as its languages say") or by_header
    columns = [[row[n] for row in rows if row[n:]] for n in range(width)]
    is_pair = width == 2 and all(any(map(has_letters, cells)) for cells in columns)
    texts = [0, 1] if is_pair else [n for n, cells in enumerate(columns) if _holds_sentences(cells)]
    shown = [
        f"{n + 1} ({next(filter(None, columns[n]), '')[:30]!r})" for n in texts or range(width)
    ]
    require(len(texts) == 2, f"In {path}, the pairs may be in the columns {some(shown)}. {FLAGS}")
    wanted, choice = list(map(language_of, languages)), Choice(texts[0], texts[1], None)
    in_rows = [
        language_of(cells[0]) for cells in columns if len(set(cells)) == 1 and len(cells[0]) < 9
    ]
    in_header = [_language_in(header[n]) for n in texts] if header else []
    for side, code in enumerate(in_header):
        if code in wanted:
            is_forward = wanted.index(code) == side
            return (
                replace(choice, reason="as its header says")
                if is_forward
                else choice.reversed("as its header says")
            )
    by_rows = _ordered(path, choice, in_rows, languages, "as its rows say")
    return (
        by_rows
        or _ordered(path, choice, _languages_in_name(path), languages, "as its name says")
        or choice
    )


def _ordered(
    path: Path, choice: Choice, codes: list[str], languages: Languages, reason: str
) -> Choice | None:
    """Return the choice in the order of `codes`, if both languages are among those."""
    source, target = map(language_of, languages)
    if "" in codes and len(codes) == 2 and {source, target} & set(codes):  # one side is stated
        codes = [code or (target if source in codes else source) for code in codes]
    if source in codes and target in codes:
        is_forward = codes.index(source) < codes.index(target)
        return replace(choice, reason=reason) if is_forward else choice.reversed(reason)
    if {source, target} <= CODES.keys():
        _require_same_languages(str(path), codes, languages)
    return None


def _languages_in_rows(path: Path, header: list[str], rows: list[list[str]]) -> list[str]:
    """Return the languages in columns such as `src_lang` and `tgt_lang`, the source's first."""
    found = []
    for role in (SOURCE, TARGET):
        titled = [
            n
            for n, t in enumerate(header)
            if role & set(_words(t)) and {"lang", "language"} & set(_words(t))
        ]
        codes = sorted({language_of(row[n]) for n in titled for row in rows})
        require(len(codes) < 2, f"{path} mixes the languages {some(codes)}. Keep one pair's rows.")
        found.append(codes[0] if codes else "")
    return found if any(found) else []


def has_letters(cell: str) -> bool:
    return any(map(str.isalpha, cell))


def _named_columns(path: Path, header: list[str], languages: Languages) -> tuple[int, int] | None:
    """Return those that a header gives to the two languages, or else to the two roles."""
    titles, codes = [set(_words(cell)) for cell in header], list(map(_language_in, header))

    def find(names: list[set[str]], source: set[str], target: set[str]) -> tuple[int, int] | None:
        first, second = (
            [n for n, name in enumerate(names) if name <= side] for side in (source, target)
        )
        return (first[0], second[0]) if len(first) == len(second) == 1 and first != second else None

    # The exact names come first, for zh-CN beside zh-TW.
    by_language = find(titles, *(set(_words(language)) for language in languages)) or find(
        [{code} for code in codes], *({language_of(language)} for language in languages)
    )
    if by_language:
        return by_language
    _require_same_languages(f"The header of {path}", codes, languages)
    # Beside `text`, a column called `source` may say where the text came from.
    roles = [title - FILLERS or {"source"} for title in titles]
    rivals = [cell for cell, role in zip(header, roles, strict=True) if role <= SOURCE | TARGET]
    require(len(rivals) < 3, f"In {path}, the pairs may be in the columns {some(rivals)}. {FLAGS}")
    return find(roles, SOURCE, TARGET)


def _holds_sentences(cells: list[str]) -> bool:
    # Ids and scores have digits and no spaces. Credits start alike, and topics and codes repeat.
    wordy = sum(has_letters(cell) and not re.fullmatch(r"[!-~]*\d[!-~]*", cell) for cell in cells)
    starts_alike = len(cells) > 2 and len({cell[:5] for cell in cells}) == 1
    return wordy > len(cells) / 2 and not starts_alike and len(set(cells)) > len(cells) / 10


def _languages_in_name(path: Path) -> list[str]:
    """Tatoeba's deu.txt and cmn.txt have English first."""
    words = _words(path.name)
    is_tatoebas = len(words[0]) == 3 and words[0] in CODES and words[1:] == ["txt"]
    return [CODES.get(word, word) for word in (["en", *words] if is_tatoebas else words)]


def _require_same_languages(what: str, codes: list[str], languages: Languages) -> None:
    named = sorted(CODES.keys() & codes)
    require(len(named) < 2, f"{what} has {' and '.join(named)}, not {' and '.join(languages)}.")


def _language_in(title: str) -> str:
    """Return `de` for de-AT, text_de or German (Austria).

    It is empty if the title says more than that.
    """
    plain = re.sub(r"\(.*\)", "", title)
    words = [word for word in _words(plain) if word not in SOURCE | TARGET | FILLERS]
    is_locale = re.fullmatch(r"[a-z]{2,3}[-_][A-Za-z]{2,4}", plain.strip())
    return language_of(words[0]) if len(words) == 1 or (words and is_locale) else ""


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.casefold()) or [""]
