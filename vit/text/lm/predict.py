"""Text from a language model. Shapes: V vocabulary."""

from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

import torch
from torch import Tensor

from vit.console import log
from vit.core.cache import BlockCache, KVCache
from vit.errors import require
from vit.lines import MAX_LINE, SURROGATE

from .config import Sampling
from .model import LanguageModel
from .vocabulary import END, END_OF_TEXT, MASK, START


class Prediction(NamedTuple):
    token: str
    chance: float


def generate(model: LanguageModel, prompt: str, sampling: Sampling) -> Iterator[str]:
    """Yield what follows the prompt, piece by piece."""
    require(not model.config.is_masked, "This is a masked model: use `vitmae fill-mask`.")
    vocabulary, context = model.vocabulary, model.config.context
    ids = _encode(model, prompt or "\n", spare=1)
    count = sampling.max_tokens if model.memory else min(sampling.max_tokens, context - len(ids))
    stop, decode = vocabulary.special_tokens.get(END_OF_TEXT), vocabulary.stream()

    def pieces() -> Iterator[str]:
        written = 0
        for token in takewhile(lambda token: token != stop, continued(model, ids, count, sampling)):
            written += 1
            if piece := decode(token):
                yield piece
        if written == count < sampling.max_tokens:
            log(f"\nStopped at the end of the model's context, {context:,} tokens.")

    return pieces()


@torch.inference_mode()
def continued(
    model: LanguageModel, ids: list[int], count: int, sampling: Sampling
) -> Iterator[int]:
    context, seen = model.config.context, 0
    capacity = min(len(ids) + count, context + model.memory)
    caches = [BlockCache(KVCache(capacity)) for _ in model.blocks]
    random, known = torch.Generator(model.device), len(model.vocabulary)
    random.manual_seed(random.seed() if sampling.seed is None else sampling.seed)
    tokens = torch.tensor([ids], device=model.device)
    for _ in range(count):
        for segment in tokens.split(context, dim=1):
            for cache in caches if seen and seen % context == 0 else ():
                cache.past.keep_last(model.memory)
            states, seen = model.states(segment, caches), seen + segment.shape[1]
        logits = model.logits(states[:, -1])[0, :known].float()
        if sampling.temperature:
            token = sampling_probs(logits, sampling).multinomial(1, generator=random)
        else:
            token = logits.argmax()
        tokens = token.view(1, 1)
        yield int(token)


def sampling_probs(logits: Tensor, sampling: Sampling) -> Tensor:  # [V] -> [V]
    """Temperature first, then top-k, and then top-p among what is left."""
    scaled = (logits - logits.max()) / max(sampling.temperature, 1e-30)
    if sampling.top_k is None and sampling.top_p == 1:
        return scaled.softmax(dim=0)
    best, tokens = scaled.topk(min(sampling.top_k or len(scaled), len(scaled)))
    probs = best.softmax(dim=0)
    probs *= probs.cumsum(dim=0) - probs < sampling.top_p
    return torch.zeros_like(scaled).index_put_((tokens,), probs / probs.sum())


@torch.inference_mode()
def fill_mask(model: LanguageModel, text: str, top: int) -> list[Prediction]:
    """The likeliest tokens for the one mask in `text`, best first."""
    require(model.config.is_masked, "This is a causal model: use `vitmae generate`.")
    vocabulary, special_tokens = model.vocabulary, model.vocabulary.special_tokens
    ids = [special_tokens[START], *_encode(model, text, spare=2), special_tokens[END]]
    require(ids.count(special_tokens[MASK]) == 1, f"The text must have {MASK} once, in capitals.")
    states = model.states(torch.tensor([ids], device=model.device))[
        :, ids.index(special_tokens[MASK])
    ]
    probs = model.logits(states)[0].float().softmax(dim=0)[: len(vocabulary)]
    best, tokens = probs.topk(min(top, len(probs)))
    words = [vocabulary.decode([token]).strip() for token in tokens.tolist()]
    return list(map(Prediction, words, best.tolist()))


def _encode(model: LanguageModel, text: str, spare: int) -> list[int]:
    require(len(text) <= MAX_LINE, f"The text has over {MAX_LINE:,} characters.")
    require(not SURROGATE.search(text), "The text has bytes that are not characters.")
    ids, context = model.vocabulary.encode(text), model.config.context
    require(
        model.memory or len(ids) + spare <= context,
        f"The text has {len(ids):,} tokens, and the model's context of {context:,} has room for "
        f"{context - spare:,}. Shorten it.",
    )
    return ids
