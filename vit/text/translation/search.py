"""Beam search. Shapes: B sentences, K beams, S source tokens, V vocabulary.

A sentence's beams sit side by side on the token axis. Each step adds K tokens to its cache, and a
mask shows each beam its own ancestors. So the cache is never reordered, and the beams share the
source's keys and values.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from vit.core.cache import BlockCache, KVCache
from vit.data.samplers import token_cuts
from vit.errors import require
from vit.runtime.allocator import keeping_freed_memory
from vit.runtime.device import memory_advice

from .config import Search
from .model import EncoderDecoder
from .tokenizer import END, PAD, START

BEAM_TOKENS = {"cpu": 8192, "cuda": 32768}  # source tokens times beams, in one batch
GROUP = 64  # tokens, in the search for the likeliest


class Hypothesis(NamedTuple):
    score: float  # the log-probability over the length penalty
    ids: list[int]  # without END


@torch.inference_mode()
def beam_search(
    model: EncoderDecoder,
    sources: Sequence[list[int]],
    search: Search,
    longest: Sequence[int] | None = None,
    shortest: int = 1,
    beam_type: "type[Beams] | None" = None,
) -> list[list[Hypothesis]]:
    """Each source's best hypotheses, best first. A beam of 1 is greedy.

    They have from `shortest` tokens to one less than their source's `longest`, and then END.
    """
    limits = longest or [model.config.output_limit(len(source)) for source in sources]
    beams = (beam_type or Beams)(model, sources, max(limits) * search.beam)
    found: list[list[Hypothesis]] = [[] for _ in sources]

    def penalty(length: int) -> float:
        return ((5 + length) / 6) ** search.length_penalty

    def is_settled(sentence: int, best_open: float) -> bool:
        if len(found[sentence]) < search.n_best:
            return best_open == -torch.inf
        # A log-probability can only fall, and the penalty can at most grow to that of the limit.
        hope = best_open / penalty(limits[sentence])
        return search.beam == 1 or hope <= found[sentence][-1].score

    for length in range(1, max(limits) + 1):
        probs = beams.next_log_probs()
        probs[..., : END + (length <= shortest)] = -torch.inf  # the marks before END are no text
        if last := [row for row, n in enumerate(beams.sentences) if limits[n] == length]:
            probs[last, :, END + 1 :] = -torch.inf
        # Each beam ends at most once, so K of the best 2K go on.
        scores, parents, tokens = _best(probs, beams.scores, 2 * search.beam)
        ends = tokens == END
        for row, place in (ends & scores.isfinite())[:, : search.beam].nonzero().tolist():
            ids = beams.tokens[row, parents[row, place], 1:].tolist()
            best = found[beams.sentences[row]]
            best.append(Hypothesis(scores[row, place].item() / penalty(length), ids))
            best[:] = sorted(best, reverse=True)[: search.n_best]
        scores, places = scores.masked_fill(ends, -torch.inf).sort(descending=True, stable=True)
        places = places[:, : search.beam]
        beams.extend(scores[:, : search.beam], parents.gather(1, places), tokens.gather(1, places))
        beams.drop(list(map(is_settled, beams.sentences, scores[:, 0].tolist())))
        if not beams.sentences:
            break
    return found


class Beams:
    """The open hypotheses of the sentences that are not yet settled."""

    def __init__(self, model: EncoderDecoder, sources: Sequence[list[int]], capacity: int) -> None:
        self.model, device = model, model.device
        source = pad_sequence(list(map(torch.tensor, sources)), True, PAD).to(device)
        self.memory, self.seen = model.encode(source)
        self.source = source
        self.caches = [
            BlockCache(KVCache(capacity), KVCache(source.shape[1])) for _ in model.decoder
        ]
        self.sentences = list(range(len(sources)))  # the one in each row
        self.scores = torch.zeros(len(sources), 1, device=device)  # [B, K]
        self.tokens = torch.full((len(sources), 1, 1), START, device=device)  # [B, K, length]
        self.ancestors = torch.ones_like(self.tokens, dtype=torch.bool)  # [B, K, cached + K]

    def next_log_probs(self, added: Tensor | None = None) -> Tensor:  # [B, K, V]
        length = self.tokens.shape[2]
        states = self.model.decode(
            self.tokens[..., -1],
            slice(length - 1, length),
            self.ancestors[:, None],
            self.memory,
            self.seen,
            self.caches,
            added,
        )
        return self.model.logits(states).log_softmax(dim=-1, dtype=torch.float32)

    def extend(self, scores: Tensor, parents: Tensor, tokens: Tensor) -> None:  # all [B, K]
        rows = torch.arange(len(parents), device=parents.device)[:, None]
        itself = torch.eye(parents.shape[1], dtype=torch.bool, device=parents.device)
        self.scores = scores
        self.tokens = torch.cat([self.tokens[rows, parents], tokens[..., None]], dim=2)
        self.ancestors = torch.cat(
            [self.ancestors[rows, parents], itself.expand(len(rows), -1, -1)], dim=2
        )

    def drop(self, settled: list[bool]) -> None:
        """The last open rows move into the places of the settled ones, and the rest stay put."""
        if not any(settled):
            return
        rows = settled.count(False)
        holes = [row for row in range(rows) if settled[row]]
        fillers = [row for row in range(rows, len(settled)) if not settled[row]]
        moved = dict(zip(holes, fillers, strict=True))
        kept = [moved.get(row, row) for row in range(rows)]
        self.sentences = [self.sentences[row] for row in kept]
        self.scores, self.tokens = self.scores[kept], self.tokens[kept]
        self.ancestors, self.seen = self.ancestors[kept], self.seen[kept]
        moves = torch.tensor([holes, fillers], dtype=torch.long, device=self.seen.device)
        for cache in self.caches:
            for keys_and_values in filter(None, cache):
                keys_and_values.shrink(rows, *moves)


def search_in_batches(
    model: EncoderDecoder, sources: list[list[int]], search: Search, beam_type: type[Beams] = Beams
) -> list[list[Hypothesis]]:
    """Search sources of like length together, and return the results in the given order."""
    device, found = model.device, dict[int, list[Hypothesis]]()
    order = sorted(range(len(sources)), key=lambda n: len(sources[n]))
    # However short the source, each beam has a row of logits and room for 50 tokens.
    sizes = np.array([max(len(sources[n]), 16) for n in order])
    with memory_advice("Lower --beam."), keeping_freed_memory():
        for start, end in pairwise(token_cuts(sizes, BEAM_TOKENS[device.type] // search.beam)):
            batch = order[start:end]
            results = beam_search(model, [sources[n] for n in batch], search, beam_type=beam_type)
            found.update(zip(batch, results, strict=True))
    require(
        all(found.values()),
        "The model's scores are not finite: its training diverged, or fp16 overflowed.",
    )
    return [found[n] for n in range(len(sources))]


def _best(probs: Tensor, scores: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The scores, beams and tokens [B, count] of the best continuations of [B, K, V]."""
    size = probs.shape[2]
    whole = size - size % GROUP
    # The best `count` lie in the groups with the `count` highest peaks, which are quick to find.
    parts = probs[..., :whole].unflatten(2, (whole // GROUP, GROUP)), probs[..., None, whole:]
    peaks = torch.cat([part.amax(dim=3) for part in parts if part.numel()], dim=2)
    totals = (peaks + scores[..., None]).flatten(1)
    groups = totals.topk(min(count, totals.shape[1])).indices.repeat_interleave(GROUP, dim=1)
    within = torch.arange(groups.shape[1], device=groups.device) % GROUP
    beams, tokens = groups // peaks.shape[2], groups % peaks.shape[2] * GROUP + within
    tokens = tokens.where(tokens < size, PAD)  # which has no chance
    totals = probs.flatten(1).gather(1, beams * size + tokens) + scores.gather(1, beams)
    totals, places = totals.topk(min(count, totals.shape[1]))
    return totals, beams.gather(1, places), tokens.gather(1, places)
