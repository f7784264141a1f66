"""Temperature scaling: one number that makes scores as confident as they deserve to be."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from .base import Parameters, Problem
from .metrics import balancing_weights, log_loss
from .ops import NUMPY


def fit_temperature(
    scores: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None
) -> float:
    """The T for which softmax(scores / T) fits best. The scores must be held-out ones."""
    from scipy.optimize import minimize_scalar
    from scipy.special import log_softmax

    rows = np.arange(len(labels))
    # As if one more row had been a random guess, so that flawless scores do not drive T to zero.
    doubt = 1 / (len(labels) + 2)
    floor = np.log(1e-7)

    def loss(log_temperature: float) -> float:
        log_p = np.maximum(log_softmax(scores / np.exp(log_temperature), axis=1), floor)
        fit = np.average(log_p[rows, labels], weights=weights)
        return float(-(1 - doubt) * fit - doubt * log_p.mean())

    coarse = min(np.arange(-6.0, 5.0), key=loss)
    best = minimize_scalar(loss, bounds=(coarse - 1, coarse + 1), options={"xatol": 1e-3})
    return float(np.exp(best.x))


def best_calibrated(
    problem: Problem,
    candidates: Sequence[Parameters],
    scores: Callable[[Problem, np.ndarray], Iterable[np.ndarray]],
) -> Parameters:
    """The candidate with the lowest cross-validated log-loss once calibrated, and its temperature.

    `scores` fits each candidate in turn to a problem, and gives its logits for some features.
    """
    splits = [
        (held.labels, list(scores(fit, held.features))) for fit, held in problem.validation_splits()
    ]
    if not splits:
        return candidates[0]
    labels = np.concatenate([labels for labels, _ in splits])
    weights = balancing_weights(labels) if problem.balanced else None
    results = []
    for index, parameters in enumerate(candidates):
        logits = np.vstack([by_candidate[index] for _, by_candidate in splits])
        temperature = fit_temperature(logits, labels, weights)
        loss = log_loss(labels, NUMPY.apply("softmax", logits / temperature), weights)
        results.append((loss, {**parameters, "temperature": temperature}))
    return min(results, key=lambda result: result[0])[1]
