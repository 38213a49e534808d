"""This module reads text files and streams as lines. It imports no torch."""

import codecs
import gzip
import re
import sys
import unicodedata
import zlib
from collections.abc import Iterator
from functools import partial
from io import BufferedIOBase
from itertools import chain, islice
from pathlib import Path
from typing import cast

import webencodings

from .errors import UserError, require

MAX_LINE = 1_000_000  # characters
BLOCK_BYTES = 2**17
SURROGATE = re.compile("[\ud800-\udfff]")  # how Python keeps an argument's bytes that are no text
ADVICE = "Save it as UTF-8, or give --encoding, such as windows-1252, gb18030 or utf-16le."


def read_lines(path: Path, encoding: str = "utf-8", wrap: bool = False) -> Iterator[str]:
    """With `wrap`, a very long line is cut at a space, and not refused."""
    lines = chain.from_iterable(read_blocks(path, encoding, wrap=wrap))
    head = list(islice(lines, 2))
    require(
        len(head) != 1 or "\r" not in head[0].strip(),
        f"The lines of {path} end in CR alone. Save it with LF or CRLF.",
    )
    return chain(head, lines)


def read_blocks(
    path: Path, encoding: str = "utf-8", advice: str = ADVICE, wrap: bool = False
) -> Iterator[list[str]]:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield from blocks_of_lines(file, str(path), encoding, advice, wrap)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} is a damaged gzip file: {error}") from None


def input_blocks(name: str | Path | None, encoding: str) -> Iterator[list[str]]:
    """Read a file, or with no name, standard input."""
    if name in (None, "-"):
        return blocks_of_lines(cast(BufferedIOBase, sys.stdin.buffer), "The input", encoding)
    path = Path(str(name)).expanduser()
    require(path.exists() and not path.is_dir(), f"There is no file at {name}.")
    return read_blocks(path, encoding)


def blocks_of_lines(
    stream: BufferedIOBase, name: str, encoding: str, advice: str = ADVICE, wrap: bool = False
) -> Iterator[list[str]]:
    """Yield the lines that have arrived so far, again and again. Only LF or CRLF ends a line."""
    encoding = encoding.lower().replace("latin-", "latin")  # Python's name is not the Web's
    require(webencodings.lookup(encoding), f"There is no encoding called {encoding}. {ADVICE}")
    done, unfinished = 0, ""

    def place(text_before: str) -> str:
        return f"{name}, line {done + 1 + text_before.count(chr(10))}"

    first = stream.read1(BLOCK_BYTES)
    if len(first) < 3 and first.endswith(b"\n") and encoding == "utf-8":
        first = codecs.BOM_UTF8 + first  # or a pipe's answer would wait for a third byte
    chunks = chain([first], iter(partial(stream.read1, BLOCK_BYTES), b"") if first else ())
    try:
        for text in webencodings.iter_decode(chunks, encoding, "strict")[0]:
            if "\0" in text:
                raise UserError(f"{place(text[: text.index(chr(0))])} has a zero byte. {advice}")
            *lines, unfinished = (unfinished + text).split("\n")
            if wrap and len(unfinished) > MAX_LINE // 2:
                start, space, end = unfinished.rpartition(" ")
                lines, unfinished = ([*lines, start], end) if space else ([*lines, end], "")
            require(
                len(lines[0] if lines else unfinished) <= MAX_LINE,
                f"{place('')} has over {MAX_LINE:,} characters. Lines must end in LF or CRLF.",
            )
            if lines:
                done += len(lines)
                yield [line.removesuffix("\r") for line in lines]
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(error.encoding, "replace")
        raise UserError(f"{place(before)} cannot be read as {encoding}. {advice}") from None
    if unfinished:
        yield [unfinished]


def tidy(sentence: str) -> str:
    """Give text that reads the same one form, with composed accents and plain spaces."""
    # Files that were joined with `cat` have byte-order marks inside.
    return unicodedata.normalize("NFC", sentence.lstrip("\ufeff").strip()).replace("\xa0", " ")
