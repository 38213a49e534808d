"""A model with its vocabulary: from text to text."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from heapq import nlargest
from itertools import islice
from typing import Any, NamedTuple

from vit.errors import require
from vit.lines import SURROGATE, tidy
from vit.store.stored import Stored

from .config import KIND, Search, TranslatorConfig
from .languages import UNSPACED, language_of
from .model import EncoderDecoder
from .pieces import in_pieces
from .search import Hypothesis, search_in_batches
from .tokenized import TokenizedModel
from .tokenizer import Tokenizer, stored_tokenizer


class Candidate(NamedTuple):
    translation: str
    score: float  # the log-probability over the length penalty, summed over a line's pieces


class Translator(TokenizedModel[EncoderDecoder]):
    """A translator turns text into text."""

    def __init__(self, model: EncoderDecoder, tokenizer: Tokenizer) -> None:
        super().__init__(model, tokenizer)
        self.config = model.config

    @classmethod
    def from_stored(cls, stored: Stored) -> "Translator":
        require(stored.config.get("kind") == KIND, f"{stored.name} is not a translator.")
        config = TranslatorConfig(**stored.config["translator"])
        tokenizer = stored_tokenizer(stored, config.vocabulary)
        return cls(stored.build(lambda: EncoderDecoder(config)), tokenizer)

    def description(self) -> dict[str, Any]:
        return {"kind": KIND, "translator": asdict(self.config)}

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
        found = iter(
            search_in_batches(self.model, [piece for line in pieces for piece in line], search)
        )
        return [self._joined(list(islice(found, len(line))), search.n_best) for line in pieces]

    def _encode(self, lines: list[str]) -> list[list[list[int]]]:
        limit = self.config.longest_source
        return [
            [ids] if line and len(ids) <= limit else list(in_pieces(line, self.tokenizer, limit))
            for line, ids in zip(lines, self.tokenizer.encode(lines), strict=True)
        ]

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
