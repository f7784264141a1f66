"""`tied`: logistic regression on log-probabilities, with one non-negative weight per member.

It has members + classes parameters where `logreg` has members x classes x classes, so a few
images per class are enough to fit it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from .base import EVERY_FORMAT, ExportableModel, Learner, Parameters, Problem, by_member
from .metrics import SMOOTHING, smoothed_log
from .ops import NUMPY, Ops, Tensor, members, weighted_sum


@dataclass(frozen=True)
class TiedModel(ExportableModel):
    """softmax(sum of weights[member] * log(its probabilities) + bias[class])."""

    weights: np.ndarray
    bias: np.ndarray

    def forward(self, ops: Ops, features: Tensor) -> Tensor:
        n_classes = len(self.bias)
        logs = (
            ops.apply("log", ops.apply("add", part, SMOOTHING / n_classes))
            for part in members(ops, features, len(self.weights), n_classes)
        )
        logits = ops.affine(weighted_sum(ops, logs, self.weights), 1.0, self.bias)
        return ops.apply("softmax", logits)

    def arrays(self) -> dict[str, np.ndarray]:
        return {"weights": self.weights, "bias": self.bias}

    @classmethod
    def restore(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(arrays["weights"], arrays["bias"])


def _fit(problem: Problem, parameters: Parameters) -> TiedModel:
    """`penalty` pulls the class biases to zero. The weights lean slightly towards equal."""
    from scipy.optimize import minimize

    n_rows, n_members, n_classes = len(problem.labels), problem.n_members, problem.n_classes
    probabilities = by_member(problem.features, n_members, n_classes).swapaxes(0, 1)
    evidence = smoothed_log(probabilities).astype(np.float64, order="C")
    truth = np.arange(n_rows), problem.labels
    start = np.r_[np.full(n_members, 1 / n_members), np.zeros(n_classes)]
    stiffness = np.r_[np.ones(n_members), np.full(n_classes, parameters["penalty"])]

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        logits = np.tensordot(values[:n_members], evidence, 1) + values[n_members:]
        error = NUMPY.apply("softmax", logits)
        misfit = -np.log(error[truth] + 1e-300).sum()
        error[truth] -= 1
        pull = stiffness * (values - start)
        gradient = np.r_[np.tensordot(evidence, error, 2), error.sum(axis=0)] + pull
        return (misfit + pull @ (values - start) / 2) / n_rows, gradient / n_rows

    bounds = [(0, None)] * n_members + [(None, None)] * n_classes
    best = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds).x
    return TiedModel(best[:n_members], best[n_members:])


LEARNERS = (
    Learner(
        "tied",
        _fit,
        TiedModel.restore,
        {"penalty": (100.0, 10.0, 1.0)},
        only_combines=True,
        formats=EVERY_FORMAT,
    ),
)
