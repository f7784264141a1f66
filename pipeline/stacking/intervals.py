"""A 95% confidence interval for a share of hits, when images come in groups that err together.

It is a Bayesian bootstrap over whole groups. A few groups cannot show how bad or good the next one
may be, so the lower end adds an unseen group that is all misses, and the upper end one that is all
hits (Gaffke's bound). For independent images this is a beta interval, between Jeffreys' and
Clopper and Pearson's.
"""

from typing import NamedTuple

import numpy as np

from ..learners.metrics import balancing_weights

# About the least that keeps 95% where each group is all right or all wrong.
_UNSEEN_GROUPS = 0.75
_TAIL = 0.025


class Interval(NamedTuple):
    value: float
    low: float
    high: float


def interval(hits: np.ndarray, units: np.ndarray, classes: np.ndarray | None = None) -> Interval:
    """The share of `hits`, and its interval. With each row's class, all classes count equally."""
    strata = np.zeros(len(hits), np.int64) if classes is None else classes
    weights = np.ones(len(hits)) if classes is None else balancing_weights(classes)
    _, units = np.unique(units, return_inverse=True)
    sizes, scores = np.bincount(units, weights), np.bincount(units, weights * hits)
    # The unseen group weighs as much as an average image's, in the class where that is most.
    unseen_size = (np.bincount(strata, sizes[units]) / np.maximum(np.bincount(strata), 1)).max()

    # Equal groups share one draw, since a sum of exponential weights is a gamma weight.
    kinds, counts = np.unique(np.column_stack([scores, sizes]), axis=0, return_counts=True)
    rng, n_draws = np.random.default_rng(0), np.clip(4_000_000 // len(kinds), 1000, 10_000)
    unseen = unseen_size * rng.standard_gamma(_UNSEEN_GROUPS, n_draws)
    score, size = (rng.standard_gamma(counts, (n_draws, len(kinds))) @ kinds).T
    value = float(scores.sum() / sizes.sum())
    low = float(np.quantile(score / (size + unseen), _TAIL))
    high = float(np.quantile((score + unseen) / (size + unseen), 1 - _TAIL))
    return Interval(value, min(low, value), min(max(high, value), 1.0))


def count_groups(units: np.ndarray) -> int:
    return len(np.unique(units))
