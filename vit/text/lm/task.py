"""Language modelling, as a task for the shared loop."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from vit.console import log
from vit.data.dataset import Tensors
from vit.data.evaluator import Evaluator
from vit.errors import require
from vit.store.models import read_model
from vit.store.names import VOCABULARY
from vit.text.loss import token_loss
from vit.text.task import TextTask, kept_file
from vit.train.start import Result, train

from .config import LanguageConfig
from .convert import from_stored
from .dataset import LMDataset, PlainText
from .model import LanguageModel
from .settings import LanguageModellingConfig
from .vocabulary import Vocabulary

TOKENS_SCORED_AT_ONCE = 512
SCORED_PER_WARM_UP = 8


class LanguageModelling(TextTask):
    batch_unit = sample_unit = "sequences"
    purpose = "A language model was trained"
    baseline = "the tokens' frequencies alone"
    charts = {
        "Held-out perplexity": ["val_perplexity"],
        "Held-out accuracy at the hidden tokens, %": ["val_accuracy"],
    }
    model: LanguageModel

    def __init__(
        self,
        model: LanguageModel,
        data: LMDataset,
        val: LMDataset | None = None,
        *,
        counts: NDArray[np.int64] | None = None,
        origin: str | None = None,
    ) -> None:
        """`counts` has how often each token is predicted in training, for a unigram baseline."""
        super().__init__(model, data, val, origin=origin)
        self.unit = "hidden tokens" if model.config.is_masked else "tokens"
        self.unigram_losses = None
        if counts is not None:
            self.unigram_losses = -torch.from_numpy((counts + 1) / (counts + 1).sum()).log()

    def forward(self, batch: Tensors) -> tuple[Tensor, int]:
        model, labels = self.model, batch["labels"].flatten()
        states = model.head(self._states(batch).flatten(0, 1))
        return token_loss(states, model.embedding.weight, labels, bias=model.bias), len(labels)

    def _states(self, batch: Tensors) -> Tensor:  # [B, K, D]
        states = self.model.states(batch["tokens"])
        if not self.model.config.is_masked:
            return states
        return states.take_along_dim(batch["positions"][..., None], dim=1)

    def eval_step(self, batch: Tensors) -> Tensors:
        labels = batch["labels"][batch["counted"]]
        loss, right = torch.zeros(2, device=labels.device)
        for part, answers in self._counted(batch):
            logits = self.model.logits(part).float()
            loss += F.cross_entropy(logits, answers, reduction="sum")
            right += (logits.argmax(dim=1) == answers).sum()
        totals = {"loss": loss, "right": right, "count": torch.tensor(len(labels))}
        if self.unigram_losses is not None:
            totals["unigram"] = self.unigram_losses[labels.cpu()].sum()
        return totals

    def _counted(self, batch: Tensors) -> Iterator[tuple[Tensor, Tensor]]:  # [n, D], [n]
        """Yield the states and labels that count, few enough at a time to hold their logits."""
        is_masked, start = self.model.config.is_masked, 0
        for states in (
            [self._states(batch)] if is_masked else self.model.segment_states(batch["tokens"])
        ):
            columns = slice(start, start := start + states.shape[1])
            counted = batch["counted"][:, columns]
            parts = states[counted], batch["labels"][:, columns][counted]
            yield from zip(*(part.split(TOKENS_SCORED_AT_ONCE) for part in parts), strict=True)

    def compute_metrics(self, totals: Tensors) -> dict[str, Any]:
        count = int(totals["count"])
        require(count, "The held-out text has no token to score.")
        metrics = {"loss": float(totals["loss"]) / count}
        if self.model.config.is_masked:
            metrics["accuracy"] = 100 * float(totals["right"]) / count
        else:
            metrics["perplexity"] = math.exp(min(metrics["loss"], 700))
        if "unigram" in totals:
            metrics["unigram_loss"] = metrics["baseline_loss"] = float(totals["unigram"]) / count
            if "perplexity" in metrics:
                metrics["baseline_perplexity"] = math.exp(metrics["unigram_loss"])
        return metrics | {"count": count}


def held_out(model: LanguageModel, text: PlainText, length: int | None = None) -> LMDataset:
    config, vocabulary = model.config, model.vocabulary
    ids, _ = text.ids(vocabulary, config.is_masked)
    if not model.memory:
        return LMDataset(
            ids, vocabulary, config.is_masked, min(length or config.context, config.context)
        )
    # Each block reaches one memory further back. After that many tokens, a sequence gives exactly
    # what one pass over the whole text would, on any number of ranks.
    warm_up = config.depth * config.context * -(-model.memory // config.context)
    return LMDataset(ids, vocabulary, False, SCORED_PER_WARM_UP * warm_up, warm_up=warm_up)


def evaluate(model: LanguageModel, data: str, evaluator: Evaluator, options: Any) -> dict[str, Any]:
    require(options.precision != "int8", "--precision int8 is not for language models.")
    model = model.optimize_for_inference(evaluator.world.device, options.precision).with_memory(
        options.memory
    )
    require(
        not (model.memory and options.length),
        "With a memory, the text is one sequence: leave out --length.",
    )
    val = held_out(model, PlainText(data, options.encoding), options.length)
    return LanguageModelling(model, val, val).evaluate(evaluator)


def train_lm(config: LanguageModellingConfig) -> Result:
    """Start or resume the run that `config` describes."""
    return train(build_task, config)


def build_task(config: LanguageModellingConfig) -> LanguageModelling:
    text = PlainText(config.data, config.encoding)
    val = PlainText(config.val, config.encoding) if config.val else None
    if val and val.path.samefile(text.path):
        log("WARNING: --val is the training data itself, so its scores are not held-out ones.")
    stored = read_model(config.init) if config.init else None
    if stored:
        init = from_stored(stored)
        shape = config.model.language_model(init.config)
        model = LanguageModel(shape, init.vocabulary)
        model.load_state_dict(init.state_dict())
    else:
        shape = config.model.language_model()
        vocabulary = _vocabulary_for(config, text, shape)
        # Places past the length would never be trained.
        shape = replace(
            shape,
            vocabulary=len(vocabulary),
            context=min(shape.longest(config.length), shape.context),
        )
        model = LanguageModel(shape, vocabulary)
    ids, counts = text.ids(model.vocabulary, shape.is_masked)
    length = shape.longest(config.length)
    data = LMDataset(ids, model.vocabulary, shape.is_masked, length, config.train.seed)
    log(f"{data.total:,} tokens of {len(model.vocabulary):,} kinds, in sequences of {length:,}")
    if shape.is_masked:
        counts[list(model.vocabulary.special_tokens.values())] = 0  # they are never hidden
    origin = stored.fingerprint() if stored else None
    sequences = held_out(model, val, length) if val else None
    return LanguageModelling(model, data, sequences, counts=counts, origin=origin)


def _vocabulary_for(
    config: LanguageModellingConfig, text: PlainText, shape: LanguageConfig
) -> Vocabulary:
    kept = kept_file(config.out, VOCABULARY)
    return (
        Vocabulary(kept, config.out) if kept else text.vocabulary(shape.vocabulary, shape.is_masked)
    )
