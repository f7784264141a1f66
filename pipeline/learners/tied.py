"""`tied`: logistic regression on log-probabilities, with one non-negative weight per member.

It has members + classes parameters where `logreg` has members x classes x classes, so a few
images per class are enough to fit it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..tasks.metrics import SMOOTHING, smoothed_log
from .base import EVERY_FORMAT, ExportableModel, Learner, Parameters, Problem, by_member
from .ops import Ops, Tensor, members, weighted_sum

# The fit works through this many probabilities at a time, which stay in the CPU's cache.
_BLOCK_SIZE = 100_000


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


def _evidence(problem: Problem) -> np.ndarray:
    """(members, rows, classes): log-probabilities, less that of each row's own class."""
    probabilities = by_member(problem.features, problem.n_members, problem.n_classes)
    logs = smoothed_log(np.ascontiguousarray(probabilities.swapaxes(0, 1), np.float32))
    logs -= logs[:, np.arange(len(problem.labels)), problem.labels, None]
    return logs


def _fit(problem: Problem, parameters: Parameters) -> TiedModel:
    """`penalty` pulls the class biases to zero. The weights lean slightly towards equal."""
    from scipy.optimize import minimize

    n_rows, n_members, n_classes = len(problem.labels), problem.n_members, problem.n_classes
    evidence = problem.shared(_evidence)
    counts = np.bincount(problem.labels, minlength=n_classes)
    start = np.r_[np.full(n_members, 1 / n_members), np.zeros(n_classes)]
    stiffness = np.r_[np.ones(n_members), np.full(n_classes, parameters["penalty"])]
    # A weight moves every row, and a bias few. In these units both bend the loss about alike.
    units = (stiffness + np.r_[np.full(n_members, n_rows), counts / 4]) ** -0.5
    block_rows = _BLOCK_SIZE // n_classes + 1

    def loss_and_gradient(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        values = scaled * units
        weights, bias = np.split(values.astype(np.float32), [n_members])
        gradient = stiffness * (values - start)
        loss = gradient @ (values - start) / 2 - counts @ bias
        gradient[n_members:] -= counts
        for first in range(0, n_rows, block_rows):
            block = evidence[:, first : first + block_rows]
            logits = np.einsum("m,mrc->rc", weights, block) + bias
            largest = logits.max(axis=1, keepdims=True)
            logits -= largest
            shares = np.exp(np.maximum(logits, -30, out=logits), out=logits)
            totals = shares.sum(axis=1, keepdims=True)
            shares /= totals
            loss += np.sum(np.log(totals) + largest, dtype=np.float64)
            gradient += np.r_[block.reshape(n_members, -1) @ shares.ravel(), shares.sum(axis=0)]
        return loss, gradient * units

    bounds = [(0, None)] * n_members + [(None, None)] * n_classes
    options = {"gtol": 0.01, "ftol": 1e-5}  # The defaults would chase float32's rounding.
    found = minimize(loss_and_gradient, start / units, jac=True, bounds=bounds, options=options)
    return TiedModel(*np.split(found.x * units, [n_members]))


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
