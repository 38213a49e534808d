"""This probe trains by AdamW at several learning rates at once, in a time that its steps fix.

Shapes: B batch, D width, K classes, R rates.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vit.data.dataset import Tensors
from vit.data.evaluator import Evaluator
from vit.data.randomness import permutation
from vit.vision.heads import fold_standardisation
from vit.vision.sources.classes import IGNORED

from .probe import CachedProbe

SELECTION_SHARE = 0.2
MAX_SELECTION_IMAGES = 20_000


class SweptProbe(CachedProbe):
    """Each rate has two heads.

    One leaves out a part of the training images, and is scored on that part to choose the rate.
    The other learns from all of them, and is the one that is kept.
    """

    has_model_before_finish = False
    selects: Tensor

    def __init__(self, *parts: Any, sweep: Sequence[float], lr: float, **options: Any) -> None:
        super().__init__(*parts, **options)
        self.model.requires_grad_(False)
        self.sweep, self.lr = sweep, lr
        classes, width = self.model.head.weight.shape
        self.weights = nn.ParameterList(torch.zeros(2 * classes, width) for _ in sweep)
        self.biases = nn.ParameterList(torch.zeros(2 * classes) for _ in sweep)
        count = min(max(round(SELECTION_SHARE * len(self.data)), 1), MAX_SELECTION_IMAGES)
        self.selection = np.sort(permutation(self.seed, "selection", 0, len(self.data))[:count])
        selects = torch.zeros(len(self.data), dtype=torch.bool)
        selects[self.selection.tolist()] = True
        self.register_buffer("selects", selects, persistent=False)

    def prepare(self, evaluator: Evaluator, folder: Path) -> None:
        super().prepare(evaluator, folder)
        self.mean, self.std = self.data.statistics(evaluator.world.device)

    def forward(self, batch: Tensors) -> tuple[Tensor, int]:
        labels, weights = batch["labels"], self.objective.weights
        both = torch.stack([labels.where(~self.selects[batch["index"]], IGNORED), labels], 1)
        losses = [
            F.cross_entropy(logits.flatten(0, 1), both.flatten(), weights, reduction="sum")
            for logits in self._heads(batch)
        ]
        return torch.stack(losses).mean() / 2, len(labels)

    def parameter_groups(self, weight_decay: float) -> list[dict[str, Any]]:
        return [
            {"params": [parameter], "lr_scale": factor, "weight_decay": decay}
            for layers, decay in ((self.weights, weight_decay), (self.biases, 0.0))
            for parameter, factor in zip(layers, self.sweep, strict=True)
        ]

    def finish(self, evaluator: Evaluator) -> None:
        device, outputs = evaluator.world.device, 8 * sum(map(len, self.biases))
        right, count = torch.zeros(len(self.sweep), device=device), 0
        for chunk in self.data.chunks(device, self.selection, outputs):
            predicted = torch.stack([logits[:, 0].argmax(dim=1) for logits in self._heads(chunk)])
            right += (predicted == chunk["labels"]).sum(dim=1)
            count += len(chunk["labels"])
        best = int(right.argmax())
        weight, bias = self.weights[best].chunk(2)[1], self.biases[best].chunk(2)[1]
        weight, bias = fold_standardisation(weight, bias, self.mean, self.std)
        self.model.head.load_state_dict({"weight": weight, "bias": bias})
        top1 = 100 * right.max().item() / max(count, 1)
        self.chosen = {"chosen_lr": self.lr * self.sweep[best], "selection_top1": top1}

    def _heads(self, batch: Tensors) -> list[Tensor]:  # R × [B, 2, K]
        x, layers = (
            (batch["features"] - self.mean) / self.std,
            zip(self.weights, self.biases, strict=True),
        )
        return [F.linear(x, weight, bias).unflatten(1, (2, -1)) for weight, bias in layers]
