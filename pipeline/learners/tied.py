"""`tied`: logistic regression on log-probabilities, with one non-negative weight per member.

It has members + classes parameters where `logreg` has members x classes x classes, so a few
images per class are enough to fit it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from stackfold.learners.base import Fitted, Learner, Problem, by_member
from stackfold.metrics import log_loss, log_probabilities

_PENALTIES = (100.0, 10.0, 1.0)


@dataclass(frozen=True)
class TiedModel:
    weights: np.ndarray
    bias: np.ndarray

    def predict_proba(self, features: np.ndarray) -> np.ndarray:
        evidence = log_probabilities(by_member(features, len(self.bias)))
        return softmax(np.einsum("nmc,m->nc", evidence, self.weights) + self.bias, axis=1)

    def arrays(self) -> dict[str, np.ndarray]:
        return {"weights": self.weights, "bias": self.bias}

    @classmethod
    def restore(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(arrays["weights"], arrays["bias"])


def _fit(problem: Problem, penalty: float) -> TiedModel:
    """`penalty` pulls the class biases to zero. The weights lean slightly towards equal."""
    evidence = log_probabilities(by_member(problem.features, problem.n_classes)).astype(np.float64)
    n_rows, n_members, n_classes = evidence.shape
    truth = np.arange(n_rows), problem.labels
    start = np.r_[np.full(n_members, 1 / n_members), np.zeros(n_classes)]
    stiffness = np.r_[np.ones(n_members), np.full(n_classes, penalty)]

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        logits = np.einsum("nmc,m->nc", evidence, parameters[:n_members]) + parameters[n_members:]
        log_p = log_softmax(logits, axis=1)
        error = np.exp(log_p)
        error[truth] -= 1
        pull = stiffness * (parameters - start)
        loss = pull @ (parameters - start) / 2 - log_p[truth].sum()
        gradient = np.r_[np.einsum("nmc,nc->m", evidence, error), error.sum(axis=0)] + pull
        return loss / n_rows, gradient / n_rows

    bounds = [(0, None)] * n_members + [(None, None)] * n_classes
    best = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds).x
    return TiedModel(best[:n_members], best[n_members:])


def fit_tied(problem: Problem) -> Fitted:
    losses = np.zeros(len(_PENALTIES))
    for fit, held in problem.validation_splits(5):
        models = (_fit(fit, penalty) for penalty in _PENALTIES)
        losses += [log_loss(held.labels, model.predict_proba(held.features)) for model in models]
    penalty = _PENALTIES[int(losses.argmin())]
    return Fitted(_fit(problem, penalty), {"penalty": penalty})


LEARNERS = (Learner("tied", fit_tied, TiedModel.restore),)
