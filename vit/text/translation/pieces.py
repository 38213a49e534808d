"""Cuts text that is too long for a model into pieces, at the most natural places."""

import re
from collections.abc import Iterator

from .tokenizer import END, Tokenizer

# Each matches up to where a piece may end. A full stop after one letter or a digit, or before a
# small letter, is taken for an abbreviation's; one that stands alone is from tokenised text.
CLOSERS = r"""["'”’»«“)\]」』）]*"""  # noqa: RUF001
SENTENCE_END = re.compile(
    rf"[。！？।؟]+[”’」』）]*|(?:[!?]|(?<!\b\w)(?<!\d)\.){CLOSERS}\s+(?![a-z\s])|\s[.!?]\s"  # noqa: RUF001
)
CLAUSE_END = re.compile(rf"[，；：、]|[,;:.!?]{CLOSERS}\s")  # noqa: RUF001
WORD_END = re.compile(r"\s")


def in_pieces(text: str, tokenizer: Tokenizer, limit: int) -> Iterator[list[int]]:
    """The ids of each piece, at most `limit` with END. Models learn on single sentences."""
    for sentence in _cut(text, SENTENCE_END):
        yield from _halved(sentence, tokenizer, limit)


def _halved(text: str, tokenizer: Tokenizer, limit: int) -> Iterator[list[int]]:
    (ids,) = tokenizer.encode([text])
    if len(ids) <= limit:
        yield ids
        return
    for boundary in (CLAUSE_END, WORD_END):
        # Within the middle, so that no piece is a scrap, and the halving ends soon.
        ends = [
            match.end() for match in boundary.finditer(text, len(text) // 5, 4 * len(text) // 5)
        ]
        if ends:
            middle = min(ends, key=lambda end: abs(2 * end - len(text)))
            break
    else:
        middle = len(text) // 2
    if not middle:  # one character, spelled in more bytes than the limit
        yield from ([*ids[:-1][n : n + limit - 1], END] for n in range(0, len(ids) - 1, limit - 1))
        return
    for half in filter(None, (text[:middle].strip(), text[middle:].strip())):
        yield from _halved(half, tokenizer, limit)


def _cut(text: str, boundary: re.Pattern[str]) -> list[str]:
    ends = [match.end() for match in boundary.finditer(text)]
    parts = (text[start:end].strip() for start, end in zip([0, *ends], [*ends, None], strict=True))
    return [part for part in parts if part]
