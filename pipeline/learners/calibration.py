"""Temperature scaling: one number that makes scores as confident as they deserve to be."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax


def fit_temperature(
    scores: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None
) -> float:
    """The T for which softmax(scores / T) fits best. The scores must be held-out ones."""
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
