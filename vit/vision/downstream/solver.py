"""This module fits a linear head exactly, with a ridge penalty that cross-validation chooses.

All folds are one problem for L-BFGS, so they share each pass over the features. The weights are
preconditioned by the features' covariance, and each penalty starts from the solution of the last.
Shapes: N rows, D width, O outputs, F folds.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from vit.data.randomness import permutation
from vit.vision.config import ClassifierConfig
from vit.vision.data.transforms import crop_mask
from vit.vision.heads import fold_standardisation

from .features import Features
from .objectives import Objective

FOLDS = 5
MANY_ROWS = 10_000  # past this, one fold is enough to choose by, and whole decades are fine enough
MAX_SELECTION_ROWS = 40_000  # beyond those that it takes to have 50 for each output
MAX_HELD_VALUES = 2**28  # larger features are read from their file in each pass
BIAS_PENALTY = 1e-5  # keeps the bias finite for a class that a fold lacks
SEARCH_ITERATIONS, FINAL_ITERATIONS = 30, 100

Rows = tuple[Tensor, Tensor, Tensor]  # standardised features [N, D], labels, and folds [N]


@dataclass
class Fit:
    weight: Tensor  # [O, D], for features as they are
    bias: Tensor
    penalty: float
    loss: float  # cross-validated


class Solver:
    def __init__(
        self, features: Features, objective: Objective, seed: int, device: torch.device
    ) -> None:
        self.features, self.objective, self.device = features, objective, device
        config = objective.config
        self.outputs = len(config.classes) * config.cells**2
        self.patches = config.encoder.patches if config.task == "segmentation" else 1
        self.is_large = len(features) * self.patches > MANY_ROWS
        self.folds, self.seed = torch.from_numpy(_folds(features, config, seed)).to(device), seed
        self.mean, self.std = features.statistics(device)
        self._held: list[Rows] | None = None
        if len(features) * self.patches * len(self.mean) <= MAX_HELD_VALUES:
            self._held = list(self._read(None))
        # A part of the rows shows the covariance well enough for a preconditioner.
        some = [x for x, _, _ in self._read(self._sample(8 * len(self.mean)))]
        gram = sum(x.T @ x for x in some) / sum(map(len, some))
        variances, self.axes = torch.linalg.eigh(torch.as_tensor(gram))
        self.variances = variances.clamp(min=0)

    def search(self, pause: Callable[[], object] = lambda: None) -> tuple[float, float, Tensor]:
        """Return the best penalty, its held-out loss, and weights [D + 1, O] to start from."""
        count = 1 if self.is_large else len(self.folds.unique())
        sample = self._sample(max(MAX_SELECTION_ROWS, 50 * self.outputs))
        rows = self._rows(sample)
        weights = torch.zeros(len(self.mean) + 1, count, self.outputs, device=self.device)
        best, misses = (np.inf, 0.0, weights), 0
        for penalty in np.logspace(*((0, -5, 11) if self.is_large else (2, -5, 15))).tolist():
            pause()
            weights = self._minimise(rows, weights, penalty, count, SEARCH_ITERATIONS)
            loss = self._held_out_loss(rows, weights)
            misses = (
                0
                if loss < best[0] * (1 - 1e-3) or (loss < best[0] and penalty > 0.1)
                else misses + 1
            )
            best = min(best, (loss, penalty, weights), key=lambda found: found[0])
            if misses == (1 if self.is_large else 2):
                break
        # The penalty stands for a prior, whose weight falls as the rows grow in number.
        share = 1 if sample is None else len(sample) / len(self.features.readable)
        return best[1] * share, best[0], best[2].mean(dim=1)

    def fit(self, pause: Callable[[], object] = lambda: None) -> Fit:
        """`pause` is called now and then, and may raise an exception to stop."""
        penalty, loss, start = self.search(pause)
        weights = self._minimise(self._rows(None), start[:, None], penalty, 0, FINAL_ITERATIONS)[
            :, 0
        ]
        return Fit(
            *fold_standardisation(weights[:-1].T, weights[-1], self.mean, self.std), penalty, loss
        )

    def _minimise(
        self,
        rows: Callable[[], Iterable[Rows]],
        start: Tensor,
        penalty: float,
        folds: int,
        iterations: int,
    ) -> Tensor:  # [D + 1, F, O]
        """Each of `folds` problems leaves out its own fold. With 0, one problem has all rows."""
        curvature, shape = self.objective.curvature, start.shape
        scales = (curvature * self.variances + penalty).rsqrt()
        basis = torch.block_diag(self.axes * scales, scales.new_tensor([[curvature**-0.5]]))
        ridge = torch.cat([torch.full_like(scales, penalty), scales.new_tensor([BIAS_PENALTY])])[
            :, None
        ]
        change = torch.zeros_like(start.flatten(1), requires_grad=True)
        numbers = (
            torch.arange(max(folds, 1), device=self.device)
            if folds
            else self.folds.new_tensor([-1])
        )

        def closure() -> Tensor:
            weights = start.flatten(1) + basis @ change.detach()
            (total, count), gradient = weights.new_zeros(2), torch.zeros_like(weights)
            for x, labels, fold in rows():
                outputs = torch.addmm(weights[-1], x, weights[:-1]).requires_grad_()
                is_used = fold[:, None] != numbers
                with torch.enable_grad():
                    loss = (self._losses(outputs, labels) * is_used).sum()
                    (errors,) = torch.autograd.grad(loss, outputs)
                gradient[:-1] += (errors.T @ x).T
                gradient[-1] += errors.sum(dim=0)
                total, count = total + loss.detach(), count + is_used.sum()
            count = count.clamp(min=1) / len(numbers)
            change.grad = basis.T @ (gradient / count + ridge * weights)
            return total / count + (ridge * weights.square()).sum() / 2

        tolerance = 1e-5 * len(numbers) * self.objective.config.cells**2 * (1 if folds else 0.1)
        options: dict[str, Any] = {
            "history_size": 10,
            "tolerance_change": tolerance,
            "line_search_fn": "strong_wolfe",
        }
        torch.optim.LBFGS([change], max_iter=iterations, **options).step(closure)
        return (start.flatten(1) + basis @ change.detach()).view(shape)

    def _held_out_loss(self, rows: Callable[[], Iterable[Rows]], weights: Tensor) -> float:
        total, count, flat = 0.0, 0, weights.flatten(1)
        for x, labels, fold in rows():
            is_held = fold[:, None] == torch.arange(weights.shape[1], device=self.device)
            total += (
                (self._losses(torch.addmm(flat[-1], x, flat[:-1]), labels) * is_held).sum().item()
            )
            count += int(is_held.sum())
        return total / max(count, 1)

    def _losses(self, outputs: Tensor, labels: Tensor) -> Tensor:  # [N, F O] -> [N, F]
        repeated = labels.repeat_interleave(outputs.shape[1] // self.outputs, dim=0)
        return self.objective.head_losses(outputs.view(-1, self.outputs), repeated).view(
            len(labels), -1
        )

    def _sample(self, rows: int) -> np.ndarray | None:
        """Choose images that have about this many rows. None stands for all."""
        readable, count = self.features.readable, max(rows // self.patches, 4 * FOLDS)
        return (
            readable[permutation(self.seed, "sample", 0, len(readable))[:count]]
            if count < len(readable)
            else None
        )

    def _rows(self, images: np.ndarray | None) -> Callable[[], Iterable[Rows]]:
        if images is None:
            return lambda: self._held or self._read(None)
        held = (
            list(self._read(images))
            if len(images) * self.patches * len(self.mean) <= MAX_HELD_VALUES
            else None
        )
        return lambda: held or self._read(images)

    def _read(self, images: np.ndarray | None) -> Iterator[Rows]:
        config, outputs = self.objective.config, FOLDS * self.outputs * self.patches
        for chunk in self.features.chunks(self.device, images, outputs):
            labels, folds = (
                chunk["labels"],
                self.folds[chunk["index"]].repeat_interleave(self.patches),
            )
            if config.task == "segmentation":  # a row is a patch, with the labels of its cells
                size, cells = [side * config.cells for side in config.encoder.grid], config.cells
                masks = torch.stack([crop_mask(mask.cpu().numpy(), None, size) for mask in labels])
                labels = rearrange(masks, "b (h y) (w x) -> (b h w) (y x)", y=cells, x=cells)
            x = chunk["features"].flatten(0, -2).float().sub_(self.mean).div_(self.std)
            yield x, labels.to(self.device), folds


def _folds(features: Features, config: ClassifierConfig, seed: int) -> np.ndarray:
    """Folds are stratified by class, and keep a group's images together."""
    count, groups = len(features), features.files.groups
    if groups is not None and len(np.unique(groups)) > 1:
        numbers = np.unique(groups, return_inverse=True)[1]
        return permutation(seed, "folds", 0, numbers.max() + 1)[numbers] % FOLDS
    if config.task == "segmentation":  # neighbouring files are often frames of one scene
        return np.arange(count) * min(FOLDS, count) // count
    order = permutation(seed, "folds", 0, count)
    if config.task == "classification":
        order = order[np.argsort(features.labels.values[order], kind="stable")]
    return order.argsort() % FOLDS
