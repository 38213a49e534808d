"""The translator's training step against Marian's: python -m benchmarks.translator_step --help"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from jsonargparse import auto_cli

from vit.data.samplers import TokenBatchSampler
from vit.runtime.config import Precision
from vit.runtime.device import autocast, pick_device, pick_precision
from vit.runtime.world import World
from vit.text.translation.config import TranslatorConfig
from vit.text.translation.data.corpus import Corpus
from vit.text.translation.model import EncoderDecoder
from vit.text.translation.task import Translation
from vit.text.translation.tokenizer import PAD
from vit.text.translation.translator import Translator
from vit.train.config import OptimConfig, TrainConfig
from vit.train.setup import set_up

from .marian import marian, random_corpus
from .race import OURS, Work, keep_freed_memory, publish, race

SMOOTHING = 0.1


def batches(corpus: Corpus, train: TrainConfig, count: int) -> list[dict[str, torch.Tensor]]:
    """Evenly spread from an epoch's shortest sentences to its longest."""
    sampler = TokenBatchSampler(corpus.lengths, train.batch_size, 0)
    steps = sorted(map(sampler.indices, range(int(sampler.steps_per_epoch))), key=len)
    chosen = [steps[len(steps) * (2 * n + 1) // (2 * count)] for n in range(count)]
    device = pick_device()
    return [
        {k: v.to(device) for k, v in corpus.load(indices).tensors.items()} for indices in chosen
    ]


def our_steps(config: TranslatorConfig, corpus: Corpus, train: TrainConfig, count: int) -> Work:
    task = Translation(Translator(EncoderDecoder(config), None), corpus, smoothing=SMOOTHING)
    sampler, world = task.sampler(train.batch_size, 0), World(pick_device())
    undo = ExitStack()  # the process ends with the race
    stepper, _ = set_up(task, sampler, train, OptimConfig(), 1, world, undo)
    work = batches(corpus, train, count)
    return lambda: [stepper.step([batch], 1, 1e-4) for batch in work]


def marian_steps(
    config: TranslatorConfig, corpus: Corpus, train: TrainConfig, count: int, tuned: bool
) -> Work:
    """Always with fused AdamW. `tuned` lends it our own tricks for a CPU."""
    device, work = pick_device(), batches(corpus, train, count)
    if tuned:
        keep_freed_memory()
    peer = marian(config, "eager" if tuned else "sdpa").to(device).train()
    optimizer = torch.optim.AdamW(peer.parameters(), 1e-4, fused=True)
    for batch in work:
        padded = torch.full_like(batch["target"], -100).flatten()
        batch["labels"] = padded.index_copy(0, batch["scored"], batch["labels"])

    def step(batch: dict[str, torch.Tensor]) -> None:
        source = batch["source"]
        with autocast(device, train.precision):
            logits = peer(source, source != PAD, batch["target"], use_cache=False).logits
            loss = F.cross_entropy(logits.flatten(0, 1), batch["labels"], label_smoothing=SMOOTHING)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return lambda: list(map(step, work))


def run(
    data: str | None = None,
    batch_size: int | None = None,
    precision: Precision = "auto",
    rounds: int = 5,
    steps: int = 2,
) -> dict[str, Any]:
    """Target tokens a second in training Transformer-base, with no data loading.

    Args:
        data: The prefix of an .en and a .de file, whose sentence lengths are used.
        batch_size: In tokens: 16,384 on a GPU and 4,096 on a CPU, by default.
        precision: For all contenders.
        rounds: Turns that each contender takes.
        steps: Batches in a turn, each of another sentence length.
    """
    device, config = pick_device(), TranslatorConfig()
    on_gpu = device.type == "cuda"
    size, precision = batch_size or (16384 if on_gpu else 4096), pick_precision(precision, device)
    train = TrainConfig(batch_size=size, micro_batch=size, precision=precision)
    given = config, random_corpus(data, config.vocabulary), train, steps
    builders: dict[str, Callable[[], Work]] = {
        OURS: partial(our_steps, *given),
        "transformers": partial(marian_steps, *given, False),
    }
    if not on_gpu:
        builders["transformers, tuned"] = partial(marian_steps, *given, True)
    tokens = sum(len(batch["labels"]) for batch in batches(*given[1:]))
    results = race(builders, tokens, device, rounds, repeats=5 if on_gpu else 1, warm_ups=1)
    return {"batch_size": size, "precision": precision} | results


if __name__ == "__main__":
    publish(auto_cli(run))
