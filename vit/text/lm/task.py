"""Language modelling, as a task for the shared loop."""

import math
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vit.console import log
from vit.data.dataset import Tensors
from vit.errors import require
from vit.store.models import read_model
from vit.store.names import VOCABULARY
from vit.text.loss import token_loss
from vit.text.task import TextTask, kept_file
from vit.train.loop import Result, train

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
    unigram_losses: Tensor | None = None  # [vocabulary], from the training text's counts

    def forward(self, batch: Tensors) -> tuple[Tensor, int]:
        model, labels = self.model, batch["labels"].flatten()
        states = model.head(self._states(batch).flatten(0, 1))
        return token_loss(states, model.embedding.weight, labels, bias=model.bias), len(labels)

    def _states(self, batch: Tensors) -> Tensor:  # [B, K, D]
        states = self.model.states(batch["tokens"])
        if not self.model.config.is_masked:
            return states
        return states.take_along_dim(batch["places"][..., None], dim=1)

    def description(self) -> dict[str, Any]:
        return self.model.description()

    def files(self) -> dict[str, bytes]:
        return {VOCABULARY: self.model.vocabulary.content}

    def blocks(self) -> list[nn.Module]:
        return list(self.model.blocks)

    def measure(self, batch: Tensors) -> Tensors:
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

    def summarise(self, totals: Tensors, dataset: Any) -> dict[str, Any]:
        count = int(totals["count"])
        require(count, "The held-out text has no token to score.")
        figures = {"loss": float(totals["loss"]) / count}
        if self.model.config.is_masked:
            figures["accuracy"] = 100 * float(totals["right"]) / count
        else:
            figures["perplexity"] = math.exp(min(figures["loss"], 700))
        if "unigram" in totals:
            figures["unigram_loss"] = float(totals["unigram"]) / count
        return figures | {"count": count}


def held_out(model: LanguageModel, text: PlainText, length: int | None = None) -> LMDataset:
    config, vocabulary = model.config, model.vocabulary
    ids, _ = text.ids(vocabulary, config.is_masked)
    return LMDataset(ids, vocabulary, config.is_masked, config.longest(length))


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
    task = LanguageModelling(model, data, held_out(model, val, length) if val else None)
    task.origin = stored.fingerprint() if stored else None
    if shape.is_masked:
        task.unit = "hidden tokens"
        counts[list(model.vocabulary.special_tokens.values())] = 0  # they are never hidden
    task.unigram_losses = -torch.from_numpy((counts + 1) / (counts + 1).sum()).log()
    return task


def _vocabulary_for(
    config: LanguageModellingConfig, text: PlainText, shape: LanguageConfig
) -> Vocabulary:
    kept = kept_file(config.out, VOCABULARY)
    return (
        Vocabulary(kept, config.out) if kept else text.vocabulary(shape.vocabulary, shape.is_masked)
    )
