"""A classifier's scores on labelled images. Shapes: B batch, K classes."""

from collections import Counter
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from vit.data.dataset import Tensors
from vit.vision.sources.classes import label_of
from vit.vision.sources.index import ImageFiles

WORST_MISTAKES = 24


def judge(logits: Tensor, batch: Tensors) -> Tensors:  # [B, K] -> a [B] for each name
    logits, labels = logits.float(), batch["labels"]
    score, predicted = logits.softmax(dim=1).max(dim=1)
    best = logits.topk(min(5, logits.shape[1])).indices
    return {
        "index": batch["index"],
        "label": labels,
        "predicted": predicted,
        "score": score,
        "in_top5": (best == labels[:, None]).any(dim=1),
        "loss": F.cross_entropy(logits, labels, reduction="none"),
    }


def summarise(judged: Tensors, classes: list[str], files: ImageFiles) -> dict[str, Any]:
    """Percentages, then results by class, the confusion counts and the surest mistakes."""
    labels, predicted = judged["label"].tolist(), judged["predicted"].tolist()
    right = judged["label"] == judged["predicted"]
    pairs, counts = Counter(zip(labels, predicted, strict=True)), Counter(labels)
    # Keyed as in the data, because a model's own names can repeat: ImageNet has two cranes.
    folders = {
        label: label_of(files, index)
        for label, index in dict(zip(labels, judged["index"].tolist(), strict=True)).items()
    }
    worst = judged["score"].masked_fill(right, -1).argsort(descending=True, stable=True)
    return {
        "top1": 100 * right.double().mean().item(),
        "top5": 100 * judged["in_top5"].double().mean().item(),
        "loss": judged["loss"].double().mean().item(),
        "count": len(labels),
        "per_class": {
            folders[label]: {"top1": 100 * pairs[label, label] / count, "count": count}
            for label, count in sorted(counts.items())
        },
        "confusion": [[classes[a], classes[b], count] for (a, b), count in sorted(pairs.items())],
        "mistakes": [
            {
                "path": files.path(int(judged["index"][row])),
                "index": int(judged["index"][row]),
                "label": classes[labels[row]],
                "predicted": classes[predicted[row]],
                "score": judged["score"][row].item(),
            }
            for row in worst[: min(WORST_MISTAKES, int((~right).sum()))].tolist()
        ],
    }
