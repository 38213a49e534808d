"""The translator and the parser are trained and evaluated alike."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import torch
from torch import Tensor

from vit.data.dataset import Batch, Indices, Tensors
from vit.data.evaluator import Evaluator
from vit.data.samplers import Sampler, TokenBatchSampler
from vit.text.loss import token_loss
from vit.text.task import TextTask

from .data.corpus import Corpus
from .model import EncoderDecoder

Source = TypeVar("Source")
Output = TypeVar("Output")

SAMPLES = 5
SEARCHED_AT_ONCE = 256
SCORED_AT_ONCE = 32


class Seq2Seq(TextTask):
    max_micro_batch = 2**15
    model: EncoderDecoder
    data: Corpus
    smoothing = 0.0

    def forward(self, batch: Tensors) -> tuple[Tensor, int]:
        states = self.model(batch["source"], batch["target"]).flatten(0, 1)
        states, labels = states.index_select(0, batch["scored"]), batch["labels"]
        smoothing = self.smoothing if self.training else 0
        return token_loss(states, self.model.output_weight(), labels, smoothing), len(labels)

    def sampler(self, batch_size: int, seed: int) -> Sampler:
        return TokenBatchSampler(self.data.lengths, batch_size, seed)

    def held_out_loss(self, evaluator: Evaluator, corpus: Corpus) -> dict[str, Any]:
        if not len(corpus):
            return {}
        evaluator = replace(evaluator, batch_size=SCORED_AT_ONCE, workers=0)
        return self.compute_metrics(evaluator.totals(self.eval_step, corpus)[0])


class Numbered:
    """A batch of this dataset is the numbers of its samples."""

    def __init__(self, count: int) -> None:
        self.count = count

    def __len__(self) -> int:
        return self.count

    def load(self, indices: Indices) -> Batch:
        return Batch({"numbers": torch.from_numpy(indices.samples)}, {})

    def fingerprint(self) -> str:
        return f"{self.count} numbers"


def map_over_ranks(
    search: Callable[[list[Source]], list[Output]], sources: Sequence[Source], evaluator: Evaluator
) -> list[Output]:
    """Each rank searches its shard of the sources, and all ranks get all the outputs."""
    mine, evaluator = [], replace(evaluator, batch_size=SEARCHED_AT_ONCE, workers=0)
    for batch in evaluator.batches(Numbered(len(sources)), "Searching"):
        with evaluator.running():
            mine += search([sources[n] for n in batch["numbers"].tolist()])
    return [output for part in evaluator.world.gather(mine) for output in part]


def shown_samples(count: int) -> list[int]:
    return sorted({count * (2 * n + 1) // (2 * SAMPLES) for n in range(SAMPLES)})
