"""This times a Transformer-XL's memory against a window for each token.

Run it on a trained model and a held-out text: python -m benchmarks.xl_evaluation MODEL TEXT
"""

import statistics
import time
from typing import Any

import torch
from jsonargparse import auto_cli

import vitmae
from vit.core.cache import BlockCache, KVCache
from vit.text.lm.dataset import PlainText

from .race import keep_freed_memory, publish

BATCH_SIZE = 16


@torch.no_grad()
def run(model: str, text: str, windows: int = 256, rounds: int = 5) -> dict[str, Any]:
    """Give the tokens scored a second. A window is as long as a segment with its memory.

    Args:
        model: A model with a memory.
        text: `vitmae.evaluate` scores all of it.
        windows: Tokens to score by a window of their own, in batches.
        rounds: Turns that each way takes.
    """
    keep_freed_memory()
    loaded, rates = vitmae.load_language_model(model, device="cpu"), []
    length = loaded.config.context + loaded.memory
    ids = torch.from_numpy(PlainText(text).ids(loaded.vocabulary, False)[0].astype(int))
    for _ in range(rounds):
        start = time.perf_counter()
        count = vitmae.evaluate(loaded, text, device="cpu")["count"]
        middle = time.perf_counter()
        for batch in ids.unfold(0, length, 1)[:windows].split(BATCH_SIZE):
            caches = [BlockCache(KVCache(length)) for _ in loaded.blocks]  # for one plain pass
            loaded.logits(loaded.states(batch, caches)[:, -1]).log_softmax(dim=1)
        rates.append((count / (middle - start), windows / (time.perf_counter() - middle)))
    leads = [ours / theirs for ours, theirs in rates]
    with_memory, by_window = (
        round(statistics.median(column)) for column in zip(*rates, strict=True)
    )
    lead = [round(summary(leads)) for summary in (statistics.median, min, max)]
    return {"window": length, "with_memory": with_memory, "by_window": by_window, "lead": lead}


if __name__ == "__main__":
    publish(auto_cli(run))
