"""An objective is what differs between kinds of label: the loss, the scores and the picture.

Shapes: B batch, K classes or outputs, N held-out images.
"""

from abc import ABC, abstractmethod
from collections import Counter
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL.Image import Image
from torch import Tensor, nn

from vit.data.dataset import Tensors
from vit.errors import UserError
from vit.vision.config import ClassifierConfig
from vit.vision.pictures.charts import bar_chart, scatter_plot
from vit.vision.sources.classes import IGNORED, Labels, label_of
from vit.vision.sources.index import ImageFiles

from . import metrics

WORST_MISTAKES = 24
MAX_AUC_CLASSES = 1000  # AUC needs every class's score for every image
MAX_BARS = 30

Metrics = dict[str, Any]


class Objective(nn.Module, ABC):
    main: str  # the score that sums a model up. It has an interval and a baseline
    charts: dict[str, list[str]]
    head: str  # what is trained, in a sentence, for a number of outputs
    loss_title = "Cross-entropy, nats an image"
    curvature = 0.1  # of the loss in the outputs, roughly, for the probe's preconditioner
    weights: Tensor | None

    def __init__(self, config: ClassifierConfig, balanced_for: Labels | None = None) -> None:
        super().__init__()
        self.config = config
        weights = (
            None if balanced_for is None else torch.tensor(self.balancing(balanced_for)).float()
        )
        self.register_buffer("weights", weights, persistent=False)

    @abstractmethod
    def balancing(self, labels: Labels) -> np.ndarray:
        """Return the weights under which rare labels count as much as common ones."""

    @abstractmethod
    def losses(self, outputs: Tensor, labels: Tensor, smoothing: float = 0) -> Tensor:  # [B]
        """Return each image's loss."""

    def head_losses(self, outputs: Tensor, labels: Tensor) -> Tensor:  # [B]
        """Return the losses of the linear layer's own outputs, for the probe."""
        return self.losses(outputs, labels)

    def rows(self, outputs: Tensor, labels: Any) -> Tensors:
        """Return what `scores` needs of each image."""
        return {"outputs": outputs.float(), "label": labels}

    @abstractmethod
    def scores(self, rows: Tensors, files: ImageFiles) -> Metrics:
        """Return the scores of a whole dataset. `warning` is among them if the model collapsed."""

    def picture(self, rows: Tensors, scores: Metrics) -> Image | None:
        return None

    def with_interval(
        self, value: float, interval: tuple[float, float], baseline: float, unit: float = 100
    ) -> Metrics:
        names = self.main, f"{self.main}_low", f"{self.main}_high", f"baseline_{self.main}"
        return {
            name: unit * float(x)
            for name, x in zip(names, (value, *interval, baseline), strict=True)
        }

    def _bars(self, title: str, key: str, scores: Metrics) -> Image:
        worst = sorted(scores["per_class"].items(), key=lambda item: item[1][key])[:MAX_BARS]
        return bar_chart(title, [(name, found[key], None) for name, found in worst[::-1]])


class Classes(Objective):
    main = "top1"
    head = "A classifier of {} classes"
    charts = {
        "Held-out top-1 accuracy, %": ["val_top1"],
        "Held-out balanced top-1 accuracy, %": ["val_balanced_top1"],
        "Held-out F1, %": ["val_f1"],
        "Held-out AUC, %": ["val_auc"],
        "Held-out top-5 accuracy, %": ["val_top5"],
    }

    def balancing(self, labels: Labels) -> np.ndarray:
        return len(labels.values) / (
            len(labels.classes)
            * np.bincount(labels.values, minlength=len(labels.classes)).clip(min=1)
        )

    def losses(self, outputs: Tensor, labels: Tensor, smoothing: float = 0) -> Tensor:
        losses = F.cross_entropy(outputs, labels, reduction="none", label_smoothing=smoothing)
        return losses if self.weights is None else losses * self.weights[labels.clamp(min=0)]

    def rows(self, outputs: Tensor, labels: Any) -> Tensors:
        log_probs = outputs.float().log_softmax(dim=1)
        best = log_probs.topk(min(5, log_probs.shape[1]))
        return {
            "label": labels,
            "predicted": best.indices[:, 0],
            "score": best.values[:, 0].exp(),
            "in_top5": (best.indices == labels[:, None]).any(dim=1),
            "loss": F.nll_loss(log_probs, labels, reduction="none"),
        } | ({"log_probs": log_probs} if log_probs.shape[1] <= MAX_AUC_CLASSES else {})

    def scores(self, rows: Tensors, files: ImageFiles) -> Metrics:
        labels, predicted, classes = (
            rows["label"].numpy(),
            rows["predicted"].numpy(),
            self.config.classes,
        )
        is_right = labels == predicted
        hits, said, actual = (
            np.bincount(x, minlength=len(classes)) for x in (labels[is_right], predicted, labels)
        )
        present, top1 = np.flatnonzero(actual), is_right.mean()
        balanced = float((hits[present] / actual[present]).mean())
        scores = self.with_interval(
            top1, metrics.wilson_interval(top1, len(labels)), actual.max() / len(labels)
        )
        scores |= {
            "balanced_top1": 100 * balanced,
            "baseline_balanced_top1": 100 / len(present),
            "f1": 100 * float(metrics.f1_scores(hits, said, actual).mean()),
        }
        if "log_probs" in rows:
            auc = metrics.mean_auc(
                rows["log_probs"].numpy(), labels[:, None] == np.arange(len(classes))
            )
            scores |= {} if auc is None else {"auc": 100 * auc}
        scores |= {
            "top5": 100 * rows["in_top5"].double().mean().item(),
            "loss": rows["loss"].double().mean().item(),
            "count": len(labels),
        }
        if len(present) > 1 and said.max() > 0.9 * len(labels) and balanced < 1.2 / len(present):
            share, name = said.max() / len(labels), classes[said.argmax()]
            scores["warning"] = (
                f"The model has collapsed: it calls {share:.0%} of the images {name}."
            )
        # Keyed as in the data, because a model's own names can repeat: ImageNet has two cranes.
        example = dict(zip(labels.tolist(), rows["index"].tolist(), strict=True))
        scores["per_class"] = {
            label_of(files, example[k]): {
                "top1": 100 * int(hits[k]) / int(actual[k]),
                "count": int(actual[k]),
            }
            for k in present.tolist()
        }
        pairs = sorted(Counter(zip(labels.tolist(), predicted.tolist(), strict=True)).items())
        scores["confusion"] = [[classes[a], classes[b], count] for (a, b), count in pairs]
        surest = np.argsort(-rows["score"].numpy(), kind="stable")
        scores["mistakes"] = [
            {
                "path": files.path(index := int(rows["index"][row])),
                "index": index,
                "label": classes[labels[row]],
                "predicted": classes[predicted[row]],
                "score": rows["score"][row].item(),
            }
            for row in surest[~is_right[surest]][:WORST_MISTAKES].tolist()
        ]
        return scores

    def picture(self, rows: Tensors, scores: Metrics) -> Image:
        return self._bars("Held-out top-1 accuracy of each class, %", "top1", scores)


class LabelSets(Objective):
    main = "map"
    head = "A classifier of sets of {} labels"
    charts = {
        "Held-out mean average precision, %": ["val_map"],
        "Held-out F1, %": ["val_f1"],
        "Held-out AUC, %": ["val_auc"],
    }

    def balancing(self, labels: Labels) -> np.ndarray:
        positives = labels.values.sum(axis=0, dtype=np.int64)
        return np.maximum(len(labels.values) - positives, 1) / np.maximum(positives, 1)

    def losses(self, outputs: Tensor, labels: Tensor, smoothing: float = 0) -> Tensor:
        targets = labels * (1 - smoothing) + smoothing / 2 if smoothing else labels.float()
        losses = F.binary_cross_entropy_with_logits(
            outputs, targets, reduction="none", pos_weight=self.weights
        )
        return losses.sum(dim=1)

    def scores(self, rows: Tensors, files: ImageFiles) -> Metrics:
        logits, actual = rows["outputs"].numpy(), rows["label"].numpy() > 0
        said, score = logits > 0, metrics.mean_average_precision
        interval, baseline = (
            metrics.bootstrap_interval(score, logits, actual),
            score(0 * logits, actual),
        )
        scores = self.with_interval(score(logits, actual), interval, baseline)
        f1 = metrics.f1_scores((said & actual).sum(axis=0), said.sum(axis=0), actual.sum(axis=0))
        auc = metrics.mean_auc(logits, actual)
        scores |= {"f1": 100 * float(f1.mean()) if len(f1) else 0.0} | (
            {} if auc is None else {"auc": 100 * auc}
        )
        loss = F.binary_cross_entropy_with_logits(rows["outputs"], rows["label"].float())
        scores |= {"loss": loss.item() * logits.shape[1], "count": len(logits)}
        if (said == said[0]).all() and (actual != actual[0]).any():
            scores["warning"] = "The model has collapsed: it gives all images the same labels."
        scores["per_class"] = {
            self.config.classes[k]: {"ap": 100 * ap, "count": int(actual[:, k].sum())}
            for k, ap in metrics.average_precisions(logits, actual).items()
        }
        return scores

    def picture(self, rows: Tensors, scores: Metrics) -> Image | None:
        return (
            self._bars("Average precision of each label, %", "ap", scores)
            if scores["per_class"]
            else None
        )


class Numbers(Objective):
    main = "r2"
    head = "A regression head"
    loss_title = "Squared error, in variances of the labels"
    charts = {
        "Held-out R²": ["val_r2"],
        "Held-out RMSE, in the labels' units": ["val_rmse"],
        "Held-out mean absolute error, in the labels' units": ["val_absolute_error"],
    }
    curvature = 2.0
    mean: Tensor
    std: Tensor

    def __init__(self, config: ClassifierConfig, balanced_for: Labels | None = None) -> None:
        super().__init__(config, balanced_for)
        self.register_buffer("mean", torch.tensor(config.target_mean or 0.0), persistent=False)
        self.register_buffer("std", torch.tensor(config.target_std or 1.0), persistent=False)

    def balancing(self, labels: Labels) -> np.ndarray:
        raise UserError("--balance is for classes, label sets and masks, and not for a regression.")

    def losses(self, outputs: Tensor, labels: Tensor, smoothing: float = 0) -> Tensor:
        return ((outputs - labels) / self.std).square().sum(dim=1)

    def head_losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return (outputs - (labels - self.mean) / self.std).square().sum(dim=1)

    def scores(self, rows: Tensors, files: ImageFiles) -> Metrics:
        predicted, actual = rows["outputs"].double().numpy(), rows["label"].double().numpy()
        interval = metrics.bootstrap_interval(metrics.r2_score, predicted, actual)
        scores = self.with_interval(metrics.r2_score(predicted, actual), interval, 0, unit=1)
        errors = predicted - actual
        scores |= {
            "rmse": float(np.sqrt((errors**2).mean())),
            "baseline_rmse": float(np.sqrt(actual.var(axis=0).mean())),
        }
        loss = ((errors / self.std.cpu().numpy()) ** 2).sum(axis=1).mean()
        scores |= {
            "absolute_error": float(np.abs(errors).mean()),
            "loss": float(loss),
            "count": len(actual),
        }
        if (predicted.std(axis=0) < 0.05 * actual.std(axis=0)).all():
            scores["warning"] = "The model has collapsed: it gives all images nearly one value."
        return scores

    def picture(self, rows: Tensors, scores: Metrics) -> Image:
        actual, predicted = rows["label"][:, :1].numpy(), rows["outputs"][:, :1].numpy()
        title = f"{self.config.classes[0]}: R squared {metrics.r2_score(predicted, actual):.2f}"
        return scatter_plot(title, actual[:, 0].tolist(), predicted[:, 0].tolist())


class Masks(Objective):
    main = "miou"
    head = "A segmentation head for {} classes"
    loss_title = "Cross-entropy, nats a pixel"
    charts = {
        "Held-out mIoU, %": ["val_miou"],
        "Held-out pixel accuracy, %": ["val_pixel_accuracy"],
    }

    def balancing(self, labels: Labels) -> np.ndarray:
        """Take the root: the full inverse of pixel counts would flood a mask with rarities."""
        weights = 1 / np.sqrt(np.maximum(labels.values, 1))
        return weights * labels.values.sum() / (weights @ labels.values)

    def losses(self, outputs: Tensor, labels: Tensor, smoothing: float = 0) -> Tensor:
        losses = F.cross_entropy(
            outputs, labels.long(), self.weights, reduction="none", label_smoothing=smoothing
        )
        return losses.flatten(1).mean(dim=1)

    def head_losses(self, outputs: Tensor, labels: Tensor) -> Tensor:  # [B, cells² K], [B, cells²]
        # With the classes first, the softmax runs over long rows, which is several times as fast.
        logits = outputs.reshape(labels.numel(), -1).T.contiguous()[None]
        losses = F.cross_entropy(logits, labels.long().view(1, -1), self.weights, reduction="none")
        return losses.view_as(labels).sum(dim=1)

    def rows(self, outputs: Tensor, labels: Any) -> Tensors:
        counts, losses, classes = [], [], outputs.shape[1]
        for logits, mask in zip(outputs, labels, strict=True):
            predicted, is_known = predicted_mask(logits, mask.shape), mask != IGNORED
            said, actual = predicted[is_known], mask[is_known].long()
            counts.append(
                torch.stack(
                    [x.bincount(minlength=classes) for x in (said[said == actual], said, actual)]
                )
            )
            small = F.interpolate(mask[None, None].float(), logits.shape[1:], mode="nearest-exact")
            losses.append(
                F.cross_entropy(logits[None].float(), small[0].long(), reduction="none").mean()
            )
        return {"counts": torch.stack(counts), "loss": torch.stack(losses)}

    def scores(self, rows: Tensors, files: ImageFiles) -> Metrics:
        counts = rows["counts"].numpy()
        hits, said, actual = counts.sum(axis=0)
        total = max(actual.sum(), 1)
        baseline = actual.max() / total / max(np.count_nonzero(actual), 1)
        scores = self.with_interval(
            metrics.mean_iou(counts), metrics.bootstrap_interval(metrics.mean_iou, counts), baseline
        )
        scores |= {
            "pixel_accuracy": 100 * float(hits.sum() / total),
            "loss": rows["loss"].double().mean().item(),
            "count": len(counts),
        }
        if np.count_nonzero(said) == 1 < np.count_nonzero(actual):
            scores["warning"] = "The model has collapsed: it gives all pixels one class."
        scores["per_class"] = {
            self.config.classes[k]: {
                "iou": 100 * iou,
                "count": int(np.count_nonzero(counts[:, 2, k])),
            }
            for k, iou in metrics.ious(counts).items()
        }
        return scores

    def picture(self, rows: Tensors, scores: Metrics) -> Image | None:
        return self._bars("IoU of each class, %", "iou", scores) if scores["per_class"] else None


def predicted_mask(logits: Tensor, size: Any) -> Tensor:  # [K, h, w] -> [*size]
    """Enlarge a few classes at a time, so that memory follows the image and not its classes."""
    best, classes = None, torch.zeros(tuple(size), dtype=torch.long, device=logits.device)
    at_once = max(2**24 // classes.numel(), 1)
    for number, part in enumerate(logits.float().split(at_once)):
        values, found = F.interpolate(part[None], tuple(size), mode="bilinear")[0].max(dim=0)
        is_better = torch.ones_like(found, dtype=torch.bool) if best is None else values > best
        classes = (found + number * at_once).where(is_better, classes)
        best = values if best is None else values.maximum(best)
    return classes


OBJECTIVES: dict[str, type[Objective]] = {
    "classification": Classes,
    "multi_label": LabelSets,
    "regression": Numbers,
    "segmentation": Masks,
}
