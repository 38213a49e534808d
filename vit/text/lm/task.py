"""Language modelling, as a task for the shared loop."""

import math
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


class LanguageModelling(TextTask):
    batch_unit = "sequences"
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
        states, labels = self._states(batch)[batch["counted"]], batch["labels"][batch["counted"]]
        loss, right = torch.zeros(2, device=labels.device)
        parts = states.split(TOKENS_SCORED_AT_ONCE), labels.split(TOKENS_SCORED_AT_ONCE)
        for part, answers in zip(*parts, strict=True):
            logits = self.model.logits(part).float()
            loss += F.cross_entropy(logits, answers, reduction="sum")
            right += (logits.argmax(dim=1) == answers).sum()
        totals = {"loss": loss, "right": right, "count": torch.tensor(len(labels))}
        if self.unigram_losses is not None:
            totals["unigram"] = self.unigram_losses[labels.cpu()].sum()
        return totals

    def compute_metrics(self, totals: Tensors) -> dict[str, Any]:
        count = int(totals["count"])
        require(count, "The held-out text has no token to score.")
        metrics = {"loss": float(totals["loss"]) / count}
        if self.model.config.is_masked:
            metrics["accuracy"] = 100 * float(totals["right"]) / count
        else:
            metrics["perplexity"] = math.exp(min(metrics["loss"], 700))
        if "unigram" in totals:
            metrics["unigram_loss"] = float(totals["unigram"]) / count
        return metrics | {"count": count}


def held_out(model: LanguageModel, text: PlainText, length: int | None = None) -> LMDataset:
    config, vocabulary = model.config, model.vocabulary
    ids, _ = text.ids(vocabulary, config.is_masked)
    return LMDataset(ids, vocabulary, config.is_masked, config.longest(length))


def evaluate(model: LanguageModel, data: str, evaluator: Evaluator, options: Any) -> dict[str, Any]:
    require(options.precision != "int8", "--precision int8 is not for language models.")
    model = model.optimize_for_inference(evaluator.world.device, options.precision)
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
        shape = replace(shape, vocabulary=len(vocabulary), context=shape.longest(config.length))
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
