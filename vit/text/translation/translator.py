"""A model with its vocabulary: from text to text."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from heapq import nlargest
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch

from vit.data.dataset import Tensors
from vit.data.samplers import token_cuts
from vit.errors import UserError, require
from vit.lines import SURROGATE, tidy
from vit.runtime.allocator import keeping_freed_memory
from vit.runtime.config import InferencePrecision
from vit.runtime.device import memory_advice
from vit.store.names import TOKENIZER
from vit.store.stored import Stored

from .config import KIND, Search, TranslatorConfig
from .languages import UNSPACED, language_of
from .model import EncoderDecoder
from .pieces import in_pieces
from .search import Hypothesis, beam_search
from .tokenizer import Tokenizer

BEAM_TOKENS = {"cpu": 8192, "cuda": 32768}  # source tokens times beams, in one batch


class Candidate(NamedTuple):
    translation: str
    score: float  # the log-probability over the length penalty, summed over a line's pieces


class Translator:
    """A translator turns text into text. Its tensors are named as those of its `model`."""

    def __init__(self, model: EncoderDecoder, tokenizer: Tokenizer) -> None:
        self.model, self.tokenizer = model, tokenizer
        self.config = model.config

    @classmethod
    def from_stored(cls, stored: Stored) -> "Translator":
        require(stored.config.get("kind") == KIND, f"{stored.name} is not a translator.")
        require(TOKENIZER in stored.files, f"{stored.name} lacks its {TOKENIZER}.")
        config = TranslatorConfig(**stored.config["translator"])
        try:
            tokenizer = Tokenizer(stored.files[TOKENIZER])
        except (RuntimeError, ValueError):
            raise UserError(f"The {TOKENIZER} of {stored.name} is damaged.") from None
        require(len(tokenizer) == config.vocabulary, f"{stored.name} has another's {TOKENIZER}.")
        return cls(stored.build(lambda: EncoderDecoder(config)), tokenizer)

    def description(self) -> dict[str, Any]:
        return {"kind": KIND, "translator": asdict(self.config)}

    def files(self) -> dict[str, bytes]:
        return {TOKENIZER: self.tokenizer.content}

    def state_dict(self) -> Tensors:
        return self.model.state_dict()

    def optimize_for_inference(
        self, device: torch.device, precision: InferencePrecision
    ) -> "Translator":
        return Translator(self.model.optimize_for_inference(device, precision), self.tokenizer)

    def translate(
        self, text: str | Iterable[str], beam: int = 4, length_penalty: float = 0.6
    ) -> str | list[str]:
        """Return a string for a string, line for line, or a list for a list."""
        lines = text.split("\n") if isinstance(text, str) else list(text)
        best = [found[0].translation for found in self.search(lines, Search(beam, length_penalty))]
        return "\n".join(best) if isinstance(text, str) else best

    def n_best(
        self, sentence: str, n: int = 4, beam: int = 4, length_penalty: float = 0.6
    ) -> list[Candidate]:
        return self.search([sentence], Search(beam, length_penalty, n))[0]

    def search(self, lines: Sequence[str], search: Search) -> list[list[Candidate]]:
        """Return each line's best translations, best first.

        A blank line has one, which is blank.
        """
        for number, line in enumerate(lines):
            require(isinstance(line, str), f"Line {number + 1} is {line!r:.40}, and not a string.")
            require(not SURROGATE.search(line), f"Line {number + 1} has bytes that are not text.")
        pieces = self._encode([tidy(line) for line in lines])
        found = iter(self._in_batches([piece for line in pieces for piece in line], search))
        return [self._joined(list(islice(found, len(line))), search.n_best) for line in pieces]

    def _encode(self, lines: list[str]) -> list[list[list[int]]]:
        limit = self.config.longest_source
        return [
            [ids] if line and len(ids) <= limit else list(in_pieces(line, self.tokenizer, limit))
            for line, ids in zip(lines, self.tokenizer.encode(lines), strict=True)
        ]

    def _in_batches(self, sources: list[list[int]], search: Search) -> list[list[Hypothesis]]:
        device, found = self.model.device, dict[int, list[Hypothesis]]()
        order = sorted(range(len(sources)), key=lambda n: len(sources[n]))
        # However short the source, each beam has a row of logits and room for 50 tokens.
        sizes = np.array([max(len(sources[n]), 16) for n in order])
        with memory_advice("Lower --beam."), keeping_freed_memory():
            for start, end in pairwise(token_cuts(sizes, BEAM_TOKENS[device.type] // search.beam)):
                batch = order[start:end]
                results = beam_search(self.model, [sources[n] for n in batch], search)
                found.update(zip(batch, results, strict=True))
        require(
            all(found.values()),
            "The model's scores are not finite: its training diverged, or fp16 overflowed.",
        )
        return [found[n] for n in range(len(sources))]

    def _joined(self, pieces: list[list[Hypothesis]], count: int) -> list[Candidate]:
        space = "" if language_of(self.config.target) in UNSPACED else " "
        best = [Candidate("", 0.0)]
        for hypotheses in pieces:
            endings = [(self.tokenizer.decode(ids), score) for score, ids in hypotheses]
            longer = (
                Candidate(f"{text}{space}{ending}".strip(), score + more)
                for text, score in best
                for ending, more in endings
            )
            best = nlargest(count, longer, key=lambda candidate: candidate.score)
        return best
