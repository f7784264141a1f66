"""`tied`: logistic regression on log-probabilities, with one non-negative weight per member.

It has members + classes parameters where `logreg` has members x classes x classes, so a few
images per class are enough to fit it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from .base import Learner, Parameters, Problem, by_member
from .metrics import smoothed_log


@dataclass(frozen=True)
class TiedModel:
    weights: np.ndarray
    bias: np.ndarray

    def predict_proba(self, features: np.ndarray) -> np.ndarray:
        evidence = smoothed_log(by_member(features, len(self.weights), len(self.bias)))
        return softmax(self.weights @ evidence + self.bias, axis=1)

    def arrays(self) -> dict[str, np.ndarray]:
        return {"weights": self.weights, "bias": self.bias}

    @classmethod
    def restore(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(arrays["weights"], arrays["bias"])


def _fit(problem: Problem, parameters: Parameters) -> TiedModel:
    """`penalty` pulls the class biases to zero. The weights lean slightly towards equal."""
    n_rows, n_members, n_classes = len(problem.labels), problem.n_members, problem.n_classes
    members = by_member(problem.features, n_members, n_classes).swapaxes(0, 1)
    evidence = smoothed_log(members).astype(np.float64, order="C")
    truth = np.arange(n_rows), problem.labels
    start = np.r_[np.full(n_members, 1 / n_members), np.zeros(n_classes)]
    stiffness = np.r_[np.ones(n_members), np.full(n_classes, parameters["penalty"])]

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        logits = np.tensordot(values[:n_members], evidence, 1) + values[n_members:]
        error = softmax(logits, axis=1)
        misfit = -np.log(error[truth] + 1e-300).sum()
        error[truth] -= 1
        pull = stiffness * (values - start)
        gradient = np.r_[np.tensordot(evidence, error, 2), error.sum(axis=0)] + pull
        return (misfit + pull @ (values - start) / 2) / n_rows, gradient / n_rows

    bounds = [(0, None)] * n_members + [(None, None)] * n_classes
    best = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds).x
    return TiedModel(best[:n_members], best[n_members:])


LEARNERS = (
    Learner("tied", _fit, TiedModel.restore, {"penalty": (100.0, 10.0, 1.0)}, only_combines=True),
)
