"""A 95% confidence interval for a score, when images come in groups that err together.

It is a Bayesian bootstrap over whole groups. A few groups cannot show how bad or good the next one
may be, so the lower end adds an unseen group that is all misses, and the upper end one that is all
hits (Gaffke's bound). For independent images this is a beta interval, between Jeffreys' and
Clopper and Pearson's.
"""

from typing import NamedTuple

import numpy as np

from ..tasks.metrics import Credit, mean_ratio

# About the least that keeps 95% where each group is all right or all wrong.
_UNSEEN_GROUPS = 0.75
_TAIL = 0.025


class Interval(NamedTuple):
    value: float
    low: float
    high: float


def interval(hits: np.ndarray, units: np.ndarray) -> Interval:
    """The share of `hits`, and its interval."""
    return interval_of(Credit.of_mean(hits), units)


def interval_of(credit: Credit, units: np.ndarray, classes: np.ndarray | None = None) -> Interval:
    """Any score that has a `Credit`. Pass each image's class, if the credit balances those."""
    _, units = np.unique(units, return_inverse=True)
    by_unit = credit.by_unit(units)
    _, sizes = np.hsplit(by_unit, 2)
    # The unseen group weighs as much as an average image's, in the class where that is most.
    unseen_size = (sizes**2).sum(axis=0) / np.maximum(sizes.sum(axis=0), 1e-9)
    if classes is not None:
        by_class = np.bincount(classes, sizes[units, 0]) / np.maximum(np.bincount(classes), 1)
        unseen_size = by_class.max(keepdims=True)

    # Equal groups share one draw, since a sum of exponential weights is a gamma weight.
    kinds, counts = np.unique(by_unit, axis=0, return_counts=True)
    rng, n_draws = np.random.default_rng(0), np.clip(4_000_000 // len(kinds), 1000, 10_000)
    unseen = unseen_size * rng.standard_gamma(_UNSEEN_GROUPS, (n_draws, 1))
    score, size = np.hsplit(rng.standard_gamma(counts, (n_draws, len(kinds))) @ kinds, 2)
    low = float(np.quantile(mean_ratio(score, size + unseen), _TAIL))
    high = float(np.quantile(mean_ratio(score + unseen, size + unseen), 1 - _TAIL))
    return Interval(value := credit.value, min(low, value), min(max(high, value), 1.0))


def by_side(
    truth: np.ndarray, predicted: np.ndarray, units: np.ndarray, positive: int | None
) -> tuple[Interval | None, Interval | None]:
    """Sensitivity and specificity, if there are images of both sides to measure them on."""
    is_positive = truth == positive
    if is_positive.all() or not is_positive.any():
        return None, None
    hits = (predicted == positive) == is_positive
    return (
        interval(hits[is_positive], units[is_positive]),
        interval(hits[~is_positive], units[~is_positive]),
    )


def count_groups(units: np.ndarray) -> int:
    return len(np.unique(units))


def mean_group_size(units: np.ndarray) -> float:
    """Of the group that the average image lies in."""
    return float((np.bincount(units) ** 2).sum() / len(units))


def group_correlation(residuals: np.ndarray, units: np.ndarray) -> float:
    """From 0 to 1. With it as r, m images of a group are worth m / (1 + (m - 1) r) lone ones."""
    squares = (residuals**2).sum()
    products = (np.bincount(units, residuals) ** 2).sum() - squares
    return float(np.clip(products / ((mean_group_size(units) - 1) * squares + 1e-12), 0, 1))
