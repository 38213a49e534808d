"""Linear probes of a frozen encoder. Shapes: B batch, D width, K classes, R learning rates."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vit.console import log
from vit.data.dataset import Indices, Tensors, require_mostly_readable
from vit.data.evaluator import Evaluator, combined, evaluating
from vit.data.randomness import permutation
from vit.errors import require
from vit.train.start import Result, train
from vit.train.task import Task
from vit.vision.config import ClassifierConfig
from vit.vision.data.dataset import ImageDataset
from vit.vision.heads import Classifier, fold_standardisation

from .classification import Classification, ClassifierSetUp
from .features import UNREADABLE, Features
from .neighbours import knn_predict
from .settings import ProbeConfig

PRIMING_IMAGES = 32
SELECTION_SHARE = 0.2
MAX_SELECTION_IMAGES = 20_000


class PaperProbe(Classification):
    seed = 0

    def prepare(self, evaluator: Evaluator, folder: Path) -> None:
        """Start the running statistics from real features: a short run never forgets 0 and 1."""
        super().prepare(evaluator, folder)
        norm, encoder = self.model.batch_norm, self.model.encoder
        assert norm and norm.running_mean is not None and norm.running_var is not None
        samples = np.resize(permutation(0, "statistics", 0, len(self.data)), PRIMING_IMAGES)
        images = (
            self.data.load(Indices.of(samples, seed=self.seed))
            .tensors["images"]
            .to(evaluator.world.device)
        )
        features = encoder.embed(images, self.model.config.pool)
        norm.running_var[:], norm.running_mean[:] = torch.var_mean(features, dim=0)

    def forward(self, batch: Tensors) -> tuple[Tensor, Tensor | int]:
        require(len(batch["labels"]) > 1, "BatchNorm needs an even batch, and 2 images a device.")
        return super().forward(batch)

    def extra_metrics(self, evaluator: Evaluator) -> dict[str, Any]:
        return {"protocol": "paper"}


class QuickProbe(Classification):
    """Trains two heads for each rate, all at once, on features that were encoded beforehand.

    One head of the two leaves out a part of the training images, and is scored on that part to
    choose the rate. The other learns from all of them, and is the one that is kept.
    """

    data: Features
    val: Features | None
    has_model_before_finish = False
    mean: Tensor
    std: Tensor
    selects: Tensor

    def __init__(
        self,
        model: Classifier,
        data: Features,
        val: Features | None,
        config: ProbeConfig,
        origin: str | None,
    ) -> None:
        super().__init__(model.requires_grad_(False), data, val, origin=origin)
        self.sweep, self.seed = config.sweep, config.train.seed
        self.rate = config.optim.peak(config.train.batch_size)
        classes, width = model.head.weight.shape
        self.weights = nn.ParameterList(torch.zeros(2 * classes, width) for _ in self.sweep)
        self.biases = nn.ParameterList(torch.zeros(2 * classes) for _ in self.sweep)
        count = min(max(round(SELECTION_SHARE * len(data)), 1), MAX_SELECTION_IMAGES)
        self.selection = np.sort(permutation(self.seed, "selection", 0, len(data))[:count])
        selects = torch.zeros(len(data), dtype=torch.bool)
        selects[self.selection.tolist()] = True
        self.register_buffer("selects", selects, persistent=False)

    def prepare(self, evaluator: Evaluator, folder: Path) -> None:
        super().prepare(evaluator, folder)
        key = [self.origin or self.seed, self.model.description()]
        with evaluating(self):
            for features in filter(None, (self.data, self.val)):
                features.encode(self.model, key, folder / "features", evaluator)
        require_mostly_readable(int((self.data.labels == UNREADABLE).sum()), self.data)
        self.mean, self.std = self.data.statistics(evaluator.world.device)

    def forward(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        labels = batch["labels"]
        both = torch.stack([labels.where(~self.selects[batch["index"]], UNREADABLE), labels], 1)
        losses = [
            F.cross_entropy(logits.flatten(0, 1), both.flatten(), reduction="sum")
            for logits in self._heads(batch)
        ]
        return torch.stack(losses).mean() / 2, (labels != UNREADABLE).sum()

    def _heads(self, batch: Tensors) -> list[Tensor]:  # R × [B, 2, K]
        x = self._standardised(batch)
        layers = zip(self.weights, self.biases, strict=True)
        return [F.linear(x, weight, bias).unflatten(1, (2, -1)) for weight, bias in layers]

    def _standardised(self, batch: Tensors) -> Tensor:  # [B, D]
        return (batch["features"] - self.mean) / self.std

    def compiled_modules(self) -> list[nn.Module]:
        return []

    def parameter_groups(self, weight_decay: float) -> list[dict[str, Any]]:
        return [
            {"params": [parameter], "lr_scale": factor, "weight_decay": decay}
            for layers, decay in ((self.weights, weight_decay), (self.biases, 0.0))
            for parameter, factor in zip(layers, self.sweep, strict=True)
        ]

    def finish(self, evaluator: Evaluator) -> None:
        best, selection_top1 = self._select(evaluator.world.device)
        weight, bias = self.weights[best].chunk(2)[1], self.biases[best].chunk(2)[1]
        weight, bias = fold_standardisation(weight, bias, self.mean, self.std)
        self.model.head.load_state_dict({"weight": weight, "bias": bias})
        self.chosen = {"chosen_lr": self.rate * self.sweep[best], "selection_top1": selection_top1}

    def extra_metrics(self, evaluator: Evaluator) -> dict[str, Any]:
        return {"protocol": "quick"} | self.chosen

    def logits(self, batch: Tensors) -> Tensor:
        return self.model.head(batch["features"].float())

    def try_evaluation(self, evaluator: Evaluator) -> dict[str, Any]:
        return {}  # `prepare` has read all of the images

    def evaluate(self, evaluator: Evaluator) -> dict[str, Any]:
        assert self.val
        device = evaluator.world.device
        totals = combined([self.eval_step(chunk) for chunk in self.val.chunks(device)])
        metrics = self.compute_metrics(totals) | {"knn_top1": self._knn(self.val, device)}
        unreadable = len(self.val) - len(totals["label"])
        return metrics | ({"unreadable": unreadable} if unreadable else {})

    def _select(self, device: torch.device) -> tuple[int, float]:
        """The best rate's place in the sweep, and its top-1 on the images that it left out."""
        right, count = torch.zeros(len(self.sweep), device=device), 0
        for chunk in self.data.chunks(device, self.selection):
            guesses = torch.stack([logits[:, 0].argmax(dim=1) for logits in self._heads(chunk)])
            right += (guesses == chunk["labels"]).sum(dim=1)
            count += len(chunk["labels"])
        return int(right.argmax()), 100 * right.max().item() / max(count, 1)

    def _knn(self, val: Features, device: torch.device) -> float:
        asked = [(self._standardised(chunk), chunk["labels"]) for chunk in val.chunks(device)]
        queries, labels = (torch.cat(parts) for parts in zip(*asked, strict=True))
        known = ((self._standardised(c), c["labels"]) for c in self.data.chunks(device))
        predicted = knn_predict(queries, known, len(self.model.config.classes))
        return 100 * (predicted == labels).double().mean().item()


def probe(config: ProbeConfig) -> Result:
    """Start or resume the probe that `config` describes."""
    return train(build_task, config)


def build_task(config: ProbeConfig) -> Task:
    parts = ClassifierSetUp(config, config.model, drop_path=0.0)
    encoder, by_the_paper = parts.encoder.requires_grad_(False), config.protocol == "paper"
    pool = config.model.pool or (parts.stored.config if parts.stored else {}).get("pool", "cls")
    # On one token, the order of norm and pooling is moot; other libraries expect the norm first.
    encoder.config.norm_after_pool &= pool == "mean"
    shape = ClassifierConfig(encoder.config, parts.labels.classes, pool, by_the_paper)
    model = Classifier(shape, encoder)
    crop = config.augment if by_the_paper else None
    images = ImageDataset(parts.files, encoder.config, crop, parts.labels)
    task: Task
    if by_the_paper:
        log("Protocol: the paper's. BatchNorm and a linear layer, on new crops in every epoch.")
        task = PaperProbe(model, images, parts.val, origin=parts.origin)
        task.seed = config.train.seed
    else:
        log("Protocol: quick, not the paper's. Each image is encoded once, with no augmentation.")
        width = encoder.config.width
        val = Features(parts.val, width) if parts.val else None
        task = QuickProbe(model, Features(images, width), val, config, parts.origin)
    return task
