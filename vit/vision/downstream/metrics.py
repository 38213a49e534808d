"""These functions compute scores from predictions. Shapes: N images, K classes or outputs."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

Z = 1.96  # for intervals of 95%
RESAMPLES = 100


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    centre = share + Z**2 / (2 * count)
    reach = Z * math.sqrt(share * (1 - share) / count + Z**2 / (4 * count**2))
    return (centre - reach) / (1 + Z**2 / count), (centre + reach) / (1 + Z**2 / count)


def bootstrap_interval(score: Callable[..., float], *rows: NDArray) -> tuple[float, float]:
    """Resample the images, and return the central 95% of `score`."""
    chance, count = np.random.default_rng(0), len(rows[0])
    # A large set's spread shows in a part of it, and shrinks with the root of the size.
    size = min(count, max(10**6 // rows[0][0].size, 1000))
    draws = (chance.integers(count, size=size) for _ in range(RESAMPLES))
    scores = np.array([score(*(part[drawn] for part in rows)) for drawn in draws])
    low, high = (np.quantile(scores, [0.025, 0.975]) - np.median(scores)) * math.sqrt(size / count)
    return score(*rows) + float(low), score(*rows) + float(high)


def f1_scores(hits: NDArray, predicted: NDArray, actual: NDArray) -> NDArray:  # counts [K]
    """Return the F1 of each class that occurs or is predicted."""
    occurs = predicted + actual > 0
    return 2 * hits[occurs] / (predicted + actual)[occurs]


def mean_auc(scores: NDArray, is_positive: NDArray) -> float | None:  # [N, K]
    """Return the mean ROC AUC over the columns that have both positives and negatives."""
    positives = is_positive.sum(axis=0)
    areas = [
        (rankdata(scores[:, k])[is_positive[:, k]].mean() - (positives[k] + 1) / 2)
        / (len(scores) - positives[k])
        for k in np.flatnonzero((positives > 0) & (positives < len(scores)))
    ]
    return float(np.mean(areas)) if areas else None


def average_precisions(scores: NDArray, is_positive: NDArray) -> dict[int, float]:  # [N, K]
    """Return the AP of each column that has positives."""
    found = {}
    for k in np.flatnonzero(is_positive.any(axis=0)).tolist():
        everything, positives = np.sort(-scores[:, k]), np.sort(-scores[is_positive[:, k], k])
        above = (np.searchsorted(part, positives, "right") for part in (positives, everything))
        found[k] = float(np.divide(*above).mean())
    return found


def mean_average_precision(scores: NDArray, is_positive: NDArray) -> float:
    return float(np.mean([*average_precisions(scores, is_positive).values()] or [0]))


def r2_score(predicted: NDArray, actual: NDArray) -> float:  # [N, K]
    errors, variances = ((predicted - actual) ** 2).mean(axis=0), actual.var(axis=0)
    return float(np.mean(np.where(variances > 0, 1 - errors / np.maximum(variances, 1e-30), 0)))


def ious(counts: NDArray) -> dict[int, float]:
    """`counts` [N, 3, K] has the pixels that are right, predicted and labelled as each class."""
    hits, predicted, actual = counts.sum(axis=0)
    union = predicted + actual - hits
    return {k: float(hits[k] / union[k]) for k in np.flatnonzero(union).tolist()}


def mean_iou(counts: NDArray) -> float:
    return float(np.mean([*ious(counts).values()] or [0]))
