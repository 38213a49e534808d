"""These classifiers of features need no training. Shapes: N known, Q asked about, D width."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor

NEIGHBOURS = 20
TEMPERATURE = 0.07
QUERIES_AT_ONCE = 4096
RIDGE_PENALTY = 0.1  # a sample, on standardised features


def knn_predict(
    queries: Tensor,  # [Q, D]
    known: Iterable[tuple[Tensor, Tensor]],  # chunks of features [N, D] and labels [N]
    classes: int,
    skip_nearest: bool = False,  # for queries that are themselves among the known
) -> Tensor:  # [Q]
    """The nearest by cosine vote, each weighted by exp(similarity / temperature)."""
    groups = F.normalize(queries).split(QUERIES_AT_ONCE)
    best = [(group[:, :0], group[:, :0].long()) for group in groups]
    for features, labels in known:
        features = F.normalize(features)
        for index, group in enumerate(groups):
            near, which = _top(group @ features.T, labels.expand(len(group), -1), skip_nearest)
            near, which = (
                torch.cat([best[index][0], near], 1),
                torch.cat([best[index][1], which], 1),
            )
            best[index] = _top(near, which, skip_nearest)
    predicted = []
    for near, which in best:
        weights = (near / TEMPERATURE).exp()
        if skip_nearest:
            weights[:, 0] = 0
        predicted.append(
            near.new_zeros(len(near), classes).scatter_add_(1, which, weights).argmax(1)
        )
    return torch.cat(predicted)


def _top(similarity: Tensor, labels: Tensor, one_more: bool) -> tuple[Tensor, Tensor]:
    near, places = similarity.topk(min(NEIGHBOURS + one_more, similarity.shape[1]))
    return near, labels.gather(1, places)


def ridge_leave_one_out(features: Tensor, labels: Tensor, classes: int) -> Tensor:  # [N]
    """Predict each sample's class by a least-squares linear classifier fitted to all the others."""
    x, y = F.pad(features.double(), (0, 1), value=1), F.one_hot(labels, classes).double()
    penalty = RIDGE_PENALTY * len(x) * torch.eye(x.shape[1], device=x.device)
    solved = torch.linalg.solve(x.T @ x + penalty, x.T)  # [D + 1, N]
    leverage = (x * solved.T).sum(dim=1, keepdim=True)
    return (x @ (solved @ y) - leverage * y).argmax(dim=1)
