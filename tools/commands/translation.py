"""These commands translate. Torch is imported on call."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from vit.console import log
from vit.inputs import ModelSource
from vit.lines import input_blocks
from vit.runtime.config import Device, InferencePrecision
from vit.text.translation.config import Search

from .models import load_translator


def translate(
    model: ModelSource,
    text: str | Iterable[str],
    beam: int = 4,
    length_penalty: float = 0.6,
    precision: InferencePrecision = "fp32",
    device: Device = "auto",
) -> str | list[str]:
    """Return a string for a string, or a list for a list. The options are `translate_file`'s."""
    return load_translator(model, precision, device).translate(text, beam, length_penalty)


def translate_file(
    model: ModelSource,
    data: str | Path | None = None,
    beam: int = 4,
    length_penalty: float = 0.6,
    n_best: int = 1,
    encoding: str = "utf-8",
    precision: InferencePrecision = "fp32",
    device: Device = "auto",
) -> Iterator[dict[str, Any]]:
    """Translate a file or standard input, line for line.

    Args:
        model: A run folder, model folder, checkpoint or Hub name.
        data: A text file, gzipped or not. By default, standard input.
        beam: Hypotheses followed at once. 1 is greedy.
        length_penalty: A higher one favours longer translations.
        n_best: Translations to rank, as JSON. The beam widens to hold them.
        encoding: Encoding of the text files that have no byte-order mark.
        precision: int8 is fastest on a CPU, and auto on a GPU. Both change a few translations.
        device: auto takes a GPU if there is one.
    """
    search = Search(beam, length_penalty, n_best)
    blocks = input_blocks(data, encoding)
    translator = load_translator(model, precision, device)
    if data in (None, "-") and sys.stdin.isatty():
        log(f"{translator.config.source} → {translator.config.target}. Ctrl-D ends.")

    def results() -> Iterator[dict[str, Any]]:
        for lines in blocks:
            for line, candidates in zip(lines, translator.search(lines, search), strict=True):
                top = [candidate._asdict() for candidate in candidates]
                yield {"source": line} | top[0] | ({"top": top} if n_best > 1 else {})

    return results()
