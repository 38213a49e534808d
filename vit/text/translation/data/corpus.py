"""A corpus is pairs of token ids, which are cached, memory-mapped and padded into batches."""

import json
import zlib
from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from vit.console import log
from vit.data.dataset import Batch, Indices
from vit.errors import require
from vit.files import cached
from vit.text.translation.tokenizer import END, PAD, START, Tokenizer, learn_tokenizer

from .pairs import Dropped, ParallelText

CACHE_VERSION = 2  # raise it when the same files would give other ids
PAIRS_AT_ONCE = 2000
PAIRS_BETWEEN_LINES = 500_000


class Corpus:
    """`ids` has each pair's source and then its target. `lengths` is [pairs, 2]."""

    def __init__(self, ids: NDArray[np.integer], lengths: NDArray[np.integer]) -> None:
        self.ids, self.lengths = ids, lengths.astype(np.int64)
        self.starts = self.lengths.cumsum().reshape(-1, 2) - self.lengths

    @classmethod
    def of(cls, pairs: Sequence[Sequence[list[int]]]) -> "Corpus":
        sides = list(chain.from_iterable(pairs))
        ids = np.fromiter(chain.from_iterable(sides), np.int32)
        return cls(ids, np.fromiter(map(len, sides), np.int64).reshape(-1, 2))

    def __len__(self) -> int:
        return len(self.lengths)

    def fingerprint(self) -> str:
        return f"{len(self)} pairs, {zlib.crc32(self.ids.data):08x}"

    def pair(self, sample: int) -> list[list[int]]:
        return [self._padded(np.array([sample]), side)[0].tolist() for side in (0, 1)]

    def load(self, indices: Indices) -> Batch:
        """`scored` has the places in the flattened `target` that have `labels`."""
        if len(indices):
            source, labels = (self._padded(indices.samples, side) for side in (0, 1))
        else:  # a step can have fewer pairs than there are ranks, and each rank must take part
            source, labels = np.array([[END]]), np.array([[PAD]])
        target = np.concatenate([np.full_like(labels[:, :1], START), labels[:, :-1]], axis=1)
        scored = np.flatnonzero(labels != PAD)
        arrays = {"source": source, "target": target, "scored": scored}
        arrays["labels"] = labels.ravel()[scored]
        return Batch({name: torch.from_numpy(array) for name, array in arrays.items()}, {})

    def _padded(self, samples: NDArray[np.int64], side: int) -> NDArray[np.int64]:
        lengths = self.lengths[samples, side, None]
        places = np.arange(lengths.max())
        ids = self.ids.take(self.starts[samples, side, None] + places, mode="clip")
        return np.where(places < lengths, ids, PAD).astype(np.int64)


def cached_tokenizer(text: ParallelText, size: int) -> Tokenizer:
    def make(path: Path) -> None:
        log(f"Learning a vocabulary from {text.name}")
        pairs = ((source, target) for _, source, target in text.pairs(Dropped()))
        path.write_bytes(learn_tokenizer(pairs, size).content)

    key = CACHE_VERSION, text.digest(), size
    tokenizer = Tokenizer(cached("vocabulary", key, make).read_bytes())
    if len(tokenizer) < size:
        log(f"The text yields a vocabulary of {len(tokenizer):,}, in place of {size:,}.")
    return tokenizer


def cached_corpus(text: ParallelText, tokenizer: Tokenizer, max_length: int) -> Corpus:
    id_type = np.min_scalar_type(len(tokenizer) - 1)

    def make(folder: Path) -> None:
        folder.mkdir()
        dropped, seen = Dropped(), 0
        pairs = text.pairs(dropped)
        with (folder / "ids").open("wb") as ids, (folder / "lengths").open("wb") as lengths:
            while block := list(islice(pairs, PAIRS_AT_ONCE)):
                part = encode_pairs(block, tokenizer, max_length, dropped)
                ids.write(part.ids.astype(id_type).data)
                lengths.write(part.lengths.astype(np.uint16).tobytes())
                if (seen := seen + len(block)) % PAIRS_BETWEEN_LINES == 0:
                    log(f"Encoded {seen:,} pairs")
            require(ids.tell(), f"{text.name} has no pair to train on. {dropped or ''}")
        (folder / "dropped.json").write_text(json.dumps(dropped))

    key = CACHE_VERSION, text.digest(), tokenizer.content, max_length
    folder = cached("corpus", key, make)
    lengths = np.fromfile(folder / "lengths", np.uint16).reshape(-1, 2)
    corpus = Corpus(np.memmap(folder / "ids", id_type, "r"), lengths)
    require(len(corpus.ids) == corpus.lengths.sum(), f"{folder} is damaged. Remove it.")
    log(f"{len(corpus):,} pairs of {len(corpus.ids):,} tokens, cached in {folder}")
    if dropped := Dropped(json.loads((folder / "dropped.json").read_bytes())):
        log(f"{text.name}: {dropped}")
    return corpus


def encode_pairs(
    pairs: Sequence[tuple[int, str, str]], tokenizer: Tokenizer, max_length: int, dropped: Dropped
) -> Corpus:
    sides = iter(tokenizer.encode([side for _, *pair in pairs for side in pair]))
    kept = []
    for (line, _, _), source, target in zip(pairs, sides, sides, strict=True):
        if max(len(source), len(target)) <= max_length:
            kept.append((source, target))
        else:
            dropped.add(f"over model.max_length, {max_length} tokens", line)
    return Corpus.of(kept)
