"""Plain text is one stream of token ids, cut into sequences. Shapes: B batch, T tokens."""

import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from vit.console import log
from vit.data.dataset import Batch, Indices
from vit.data.randomness import uniform
from vit.errors import require
from vit.files import cached, digest_of
from vit.lines import read_lines

from .vocabulary import END, MASK, START, Vocabulary, learn_vocabulary

CACHE_VERSION = 1  # raise it when the same file would give other ids
CHARACTERS_AT_ONCE = 2**19
HIDDEN_SHARE = 0.15
MASKED, SWAPPED = 0.8, 0.1  # of the hidden tokens; the rest stay as they are

Ids = NDArray[np.integer]
Arrays = dict[str, NDArray[np.int64] | NDArray[np.bool_]]


class PlainText:
    def __init__(self, name: str | Path, encoding: str = "utf-8") -> None:
        self.path, self.encoding = Path(name).expanduser(), encoding
        require(self.path.is_file(), f"There is no text file at {name}.")
        require(any(map(str.strip, self.lines())), f"{name} has no text.")
        self._key = CACHE_VERSION, digest_of(self.path), encoding

    def lines(self) -> Iterator[str]:
        # Files that were joined with `cat` have byte-order marks inside.
        return (line.lstrip("\ufeff") for line in read_lines(self.path, self.encoding, wrap=True))

    def vocabulary(self, size: int, masked: bool) -> Vocabulary:
        def make(path: Path) -> None:
            log(f"Learning a vocabulary from {self.path}")
            path.write_bytes(learn_vocabulary(self.lines(), size, masked).content)

        return Vocabulary(cached("vocabulary", (self._key, size, masked), make).read_bytes())

    def ids(self, vocabulary: Vocabulary, masked: bool) -> tuple[Ids, NDArray[np.int64]]:
        """Return the stream, and how often each token is in it."""
        id_type = np.min_scalar_type(len(vocabulary) - 1)

        def make(folder: Path) -> None:
            folder.mkdir()
            counts = np.zeros(len(vocabulary), np.int64)
            with (folder / "ids").open("wb") as file:
                for texts in self._blocks(masked):
                    ids = np.concatenate(vocabulary.encode_all(texts)).astype(id_type)
                    counts += np.bincount(ids, minlength=len(counts))
                    file.write(ids.data)
            counts.tofile(folder / "counts")

        folder = cached("stream", (self._key, vocabulary.content, masked), make)
        ids, counts = np.memmap(folder / "ids", id_type, "r"), np.fromfile(folder / "counts", int)
        require(len(ids) == counts.sum(), f"{folder} is damaged. Remove it.")
        return ids, counts

    def _blocks(self, masked: bool) -> Iterator[list[str]]:
        """For a masked model, END follows each line. For a causal one, a line break does."""
        texts, size = [] if masked else ["\n"], 0  # so that the first token is predicted too
        for line in self.lines():
            if size > CHARACTERS_AT_ONCE:
                yield texts
                texts, size = [], 0
            if line.strip() or not masked:
                texts.append(line.strip() + END if masked else line + "\n")
                size += len(texts[-1])
        if texts:
            yield texts


class LMDataset:
    """A batch has `tokens` [B, T], and the `labels` [B, K] of K `positions` in each row.

    In training the cuts move with each epoch, and the stream's end joins its start. Held out, the
    last sequence overlaps the one before, and `counted` [B, K] lets each token count once.
    """

    def __init__(
        self,
        ids: Ids,
        vocabulary: Vocabulary,
        masked: bool,
        length: int,
        seed: int | None = None,
        warm_up: int = 0,
    ) -> None:
        """With no `seed`, the text is held out. `warm_up` earlier tokens then fill a memory."""
        self.ids, self.masked, self.seed = ids, masked, seed
        self.special_tokens, self.tokens_known = vocabulary.special_tokens, len(vocabulary)
        self.total = len(ids) if masked else len(ids) - 1  # tokens that can be predicted
        self.span = min(length - 2 if masked else length, self.total)  # of them, in a sequence
        self.warm_up = warm_up if self.span < self.total else 0

    def __len__(self) -> int:
        return -(-self.total // self.span)

    def fingerprint(self) -> str:
        return f"{self.total} tokens by {self.span}, {zlib.crc32(self.ids.data):08x}"

    def load(self, indices: Indices) -> Batch:
        wanted = indices.samples[:, None] * self.span
        length = self.span + self.warm_up
        if self.warm_up:  # segments then begin where those of one long sequence would
            starts = (wanted - self.warm_up).clip(min=0)
        elif self.seed is None:
            starts = wanted.clip(max=self.total - self.span)
        else:
            starts = wanted + (uniform(self.seed, "cut", indices.epochs, 0, 1) * self.span).astype(
                int
            )
        ids = self.ids.take(starts + np.arange(length + 1), mode="wrap").astype(np.int64)
        places = starts + np.arange(length)
        is_new = (wanted <= places) & (places < (wanted + self.span).clip(max=self.total))
        if self.masked:
            arrays = self._mlm_mask(ids[:, :-1], is_new, indices)
        else:
            positions = np.tile(np.arange(length), (len(indices), 1))
            arrays = {"tokens": ids[:, :-1], "positions": positions, "labels": ids[:, 1:]}
            arrays["counted"] = is_new
        return Batch({name: torch.from_numpy(array.copy()) for name, array in arrays.items()}, {})

    def _mlm_mask(
        self, ids: NDArray[np.int64], is_new: NDArray[np.bool_], indices: Indices
    ) -> Arrays:
        count, seed = max(round(HIDDEN_SHARE * self.span), 1), self.seed or 0
        is_special = np.isin(ids, list(self.special_tokens.values()))
        keys = uniform(seed, "hide", indices.epochs, indices.samples, self.span) + is_special
        chosen = np.arange(len(ids))[:, None], keys.argsort()[:, :count]
        choices, others = np.hsplit(
            uniform(seed, "fate", indices.epochs, indices.samples, 2 * count), 2
        )
        labels = ids[chosen]
        ids[chosen] = np.select(
            [choices < MASKED, choices < MASKED + SWAPPED],
            [self.special_tokens[MASK], (others * self.tokens_known).astype(np.int64)],
            labels,
        )
        ends = ((0, 0), (self.special_tokens[START], self.special_tokens[END]))
        return {
            "tokens": np.pad(ids, ((0, 0), (1, 1)), constant_values=ends),
            "positions": chosen[1] + 1,
            "labels": labels,
            "counted": (is_new & ~is_special)[chosen],
        }
