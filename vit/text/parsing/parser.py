"""A parser is a model with its vocabulary: from words to trees."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from itertools import chain, islice
from typing import Any

import torch

from vit.errors import require
from vit.lines import SURROGATE, tidy
from vit.store.stored import Stored
from vit.text.translation.config import Search
from vit.text.translation.search import search_in_batches
from vit.text.translation.tokenized import TokenizedModel
from vit.text.translation.tokenizer import END, Tokenizer, stored_tokenizer

from .config import KIND, ParserConfig
from .model import FIRST_ACTION, TreeBeams, TreeModel
from .trees import ANY_TAG, Bracket, Tree, words_of

WORD_START = "▁"  # SentencePiece's
MAX_PIECES = 16  # of one word
LENGTH_PENALTY = 0.3  # the paper's


class Parser(TokenizedModel[TreeModel]):
    """A parser turns sentences into trees."""

    def __init__(self, model: TreeModel, tokenizer: Tokenizer) -> None:
        super().__init__(model, tokenizer)
        self.config = model.config
        self.actions = dict(enumerate(self.config.actions, FIRST_ACTION))
        self.action_ids = {action: number for number, action in self.actions.items()}

    @classmethod
    def untrained(cls, config: ParserConfig, tokenizer: Tokenizer) -> "Parser":
        size = FIRST_ACTION + len(config.actions) + len(tokenizer)
        model, pieces = (
            TreeModel(replace(config, vocabulary=size)),
            tokenizer.pieces(range(len(tokenizer))),
        )
        model.starts_word[model.first_piece :] = torch.tensor([p[0] == WORD_START for p in pieces])
        model.starts_word[END] = True
        return cls(model, tokenizer)

    @classmethod
    def from_stored(cls, stored: Stored) -> "Parser":
        require(stored.config.get("kind") == KIND, f"{stored.name} is not a parser.")
        config = ParserConfig(**stored.config["parser"])
        tokenizer = stored_tokenizer(stored, config.vocabulary - FIRST_ACTION - len(config.actions))
        return cls(stored.build(lambda: TreeModel(config)), tokenizer)

    def description(self) -> dict[str, Any]:
        return {"kind": KIND, "parser": asdict(self.config)}

    def parse(self, lines: Iterable[str], beam: int = 4) -> list[str]:
        """Return a tree in brackets for each tokenised sentence. A blank line stays blank."""
        lines = list(lines)
        for number, line in enumerate(lines, 1):
            require(
                isinstance(line, str) and not SURROGATE.search(line), f"Line {number} is not text."
            )
        return list(map(str, self.trees(list(map(words_of, lines)), Search(beam, LENGTH_PENALTY))))

    def trees(self, sentences: Sequence[list[str]], search: Search) -> list[Tree]:
        """A sentence longer than any in training is parsed in parts, which share the root."""
        parts = [list(self._in_parts(pieces)) for pieces in self.pieces(sentences)]
        found = iter(search_in_batches(self.model, list(chain(*parts)), search, TreeBeams))
        return [
            self._tree(words, [n for best in islice(found, len(own)) for n in best[0].ids])
            for words, own in zip(sentences, parts, strict=True)
        ]

    def pieces(self, sentences: Sequence[list[str]]) -> list[list[list[int]]]:
        """Return the token ids of each word of each sentence."""
        words = list({word for sentence in sentences for word in sentence})
        spelled = self.tokenizer.encode([spelling(word) for word in words])
        known = {
            word: [self.model.first_piece + n for n in ids[:-1][:MAX_PIECES]]
            for word, ids in zip(words, spelled, strict=True)
        }
        return [[known[word] for word in sentence] for sentence in sentences]

    def target(self, tree: Tree) -> list[int] | None:
        """Return the linearised tree, or None if it has a label that the model lacks."""
        tagged = tree if self.config.tagging else tree._replace(tags=[ANY_TAG] * len(tree.tags))
        ids = [self.action_ids.get(action, 0) for action in tagged.depth_first()]
        return [*ids, END] if all(ids) else None

    def _in_parts(self, words: list[list[int]]) -> Iterator[list[int]]:
        part, limit = list[int](), self.config.longest_source - 1
        for pieces in words:
            if part and len(part) + len(pieces) > limit:
                yield [*part, END]
                part = []
            part += pieces[:limit]
        if part:
            yield [*part, END]

    def _tree(self, words: list[str], ids: list[int]) -> Tree:
        tree, stack = Tree(words, [], []), []
        for kind, label in map(self.actions.__getitem__, ids):
            if kind == "word":
                tree.tags.append(label)
            elif kind == "(":
                stack.append(len(tree.brackets))
                tree.brackets.append(Bracket(label, len(tree.tags), 0))
            else:
                number = stack.pop()
                tree.brackets[number] = tree.brackets[number]._replace(end=len(tree.tags))
        return tree


def spelling(word: str) -> str:
    """Return what the tokenizer gets: text of which it makes exactly one word."""
    return tidy(word).replace(" ", "_").replace(WORD_START, "_") or "_"
