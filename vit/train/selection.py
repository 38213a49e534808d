"""This module keeps the weights that did best on the held-out data, for `train.select`."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn

from vit.data.dataset import Tensors
from vit.errors import require
from vit.store.checkpoint import Checkpoint
from vit.store.keys import prefixed, under

LOWER_IS_BETTER = re.compile(r"loss|error|mse|perplexity")
HIGHER_IS_BETTER = re.compile(r"top\d|accuracy|f1|auc|^map|r2|iou|bleu|chrf")
PREFIX = "best/"


class Selection:
    def __init__(self, metric: str, model: nn.Module) -> None:
        direction, _, self.metric = metric.rpartition(":")
        name, self.model = self.metric.removeprefix("val_"), model
        usual = (
            "min"
            if LOWER_IS_BETTER.search(name)
            else "max"
            if HIGHER_IS_BETTER.search(name)
            else ""
        )
        require(
            (direction or usual) in ("min", "max"),
            f"Say which way {name} is better: train.select min:{name} or max:{name}.",
        )
        self.sign = -1 if (direction or usual) == "min" else 1
        self.step: int | None = None
        self.score = -math.inf
        self.weights: Tensors = {}

    def value_in(self, metrics: dict[str, Any]) -> float:
        numbers = {k.removeprefix("val_"): v for k, v in metrics.items() if isinstance(v, float)}
        name = self.metric.removeprefix("val_")
        require(name in numbers, f"train.select is {name}, and this run has {', '.join(numbers)}.")
        return numbers[name]

    def consider(self, step: int, metrics: dict[str, Any]) -> None:
        """Of equal scores the later wins: it has trained for longer."""
        if (score := self.sign * self.value_in(metrics)) >= self.score:
            self.step, self.score, self.weights = step, score, self._copy()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Within this, the model has the best weights so far."""
        latest = self._copy()
        self.model.load_state_dict(self.weights or latest)
        try:
            yield
        finally:
            self.model.load_state_dict(latest)

    def save_into(self, checkpoint: Checkpoint) -> None:
        if self.weights:
            checkpoint.record["best"] = [self.metric, self.step, self.score]
            checkpoint.tensors |= prefixed(PREFIX, self.weights)

    def restore(self, checkpoint: Checkpoint) -> None:
        if checkpoint.record.get("best", [None])[0] == self.metric:
            _, self.step, self.score = checkpoint.record["best"]
            self.weights = under(PREFIX, checkpoint.tensors)

    def _copy(self) -> Tensors:
        return {name: t.to("cpu", copy=True) for name, t in self.model.state_dict().items()}
