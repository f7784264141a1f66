"""Temperature scaling: one number that makes scores as confident as they deserve to be."""

from collections.abc import Iterable, Sequence

import numpy as np

from ..tasks.metrics import SMALLEST_PROBABILITY, balancing_weights
from .base import Parameters

# One number needs no more scores than this, which is 2,000 rows of 1,000 classes.
_ENOUGH_SCORES = 2_000_000
_FLOOR = float(np.log(SMALLEST_PROBABILITY))


def fit_temperature(
    scores: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None
) -> float:
    """The T for which softmax(scores / T) fits best.

    Parameters:
        scores: (rows, classes) logits, from models that were fitted without these rows.
        labels, weights: (rows,).
    """
    return _calibrate(scores, labels, weights)[0]


def best_calibrated(
    candidates: Sequence[Parameters],
    scores: Iterable[np.ndarray],
    labels: np.ndarray,
    balanced: bool,
) -> Parameters:
    """The candidate with the lowest log-loss once calibrated, with its `temperature` added.

    `scores` has each candidate's held-out logits, as (rows, classes).
    """
    weights = balancing_weights(labels) if balanced else None
    temperatures, losses = zip(*(_calibrate(s, labels, weights) for s in scores), strict=True)
    best = int(np.argmin(losses))
    return {**candidates[best], "temperature": temperatures[best]}


def _calibrate(
    scores: np.ndarray, labels: np.ndarray, weights: np.ndarray | None
) -> tuple[float, float]:
    """The best temperature, and the log-loss under it."""
    from scipy.optimize import minimize_scalar

    if scores.size > _ENOUGH_SCORES:
        rows = np.random.default_rng(0).permutation(len(labels))[: _ENOUGH_SCORES // len(scores.T)]
        scores, labels = scores[rows], labels[rows]
        weights = None if weights is None else weights[rows]
    # As (classes, rows), which NumPy sums far faster when the classes are few.
    shifted = np.ascontiguousarray((scores - scores.max(axis=1, keepdims=True)).T, np.float32)
    truth = labels, np.arange(len(labels))
    # As if one more row had been a random guess, so that flawless scores do not drive T to zero.
    doubt = 1 / (len(labels) + 2)

    def losses(log_temperature: float) -> tuple[float, float]:
        """The log-loss of the true labels, and of random ones."""
        log_p = shifted * np.float32(np.exp(-log_temperature))
        np.maximum(log_p, 2 * _FLOOR, out=log_p)  # exp is slow where it underflows.
        log_p -= np.log(np.exp(log_p).sum(axis=0))
        np.maximum(log_p, _FLOOR, out=log_p)
        return -np.average(log_p[truth].astype(float), weights=weights), -float(log_p.mean())

    def objective(log_temperature: float) -> float:
        return float(np.dot(losses(log_temperature), (1 - doubt, doubt)))

    coarse = min(np.arange(-7.0, 5.0), key=objective)
    best = minimize_scalar(objective, bounds=(coarse - 1, coarse + 1), options={"xatol": 1e-3}).x
    return float(np.exp(best)), losses(best)[0]
