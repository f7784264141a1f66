"""Logistic regression on standardised features: the members' head, and the learner `logreg`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..tasks.metrics import log_probabilities
from .base import EVERY_FORMAT, Grid, Learner, LogitModel, Parameters, Problem, positive_values
from .gram import Standardised
from .logistic_solver import LogisticSolver, Preconditioner
from .ops import Ops, Tensor

#: With more classes than this, C is chosen on a sample of them, so the search's cost stops growing.
MAX_SEARCH_CLASSES = 100
_ABSENT_CLASS_LOGIT = -12.0
_FIT_TOLERANCE, _SEARCH_TOLERANCE = 3e-4, 3e-3


@dataclass(frozen=True)
class LinearModel(LogitModel):
    """softmax(features @ kernel + bias). The scaling is folded in, so it is also a Dense layer."""

    kernel: np.ndarray
    bias: np.ndarray

    def forward_logits(self, ops: Ops, features: Tensor) -> Tensor:
        return ops.dense(features, self.kernel, self.bias)

    def arrays(self) -> dict[str, np.ndarray]:
        return {"kernel": self.kernel, "bias": self.bias}

    @classmethod
    def restore(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(arrays["kernel"], arrays["bias"])


def _preconditioner(problem: Problem) -> Preconditioner:
    return Preconditioner(problem.of_features(Standardised))


def _solver(problem: Problem, is_fitted: np.ndarray) -> LogisticSolver:
    """A solver for the classes that occur. `is_fitted` is (splits, rows)."""
    labels = np.unique(problem.labels, return_inverse=True)[1]
    weights = is_fitted * (1.0 if problem.weights is None else problem.weights)
    return LogisticSolver(
        problem.of_features(Standardised), problem.of_features(_preconditioner), labels, weights
    )


def train(problem: Problem, parameters: Parameters) -> LinearModel:
    rows, present = problem.of_features(Standardised), np.unique(problem.labels)
    solver = _solver(problem, np.ones((1, len(problem.labels)), bool))
    solver.solve(parameters["C"], _FIT_TOLERANCE)

    weights = (solver.coefficients[0] @ rows.features) / rows.scale
    kernel = np.zeros((len(rows.mean), problem.n_classes), np.float32)
    kernel[:, present] = weights.T
    bias = np.full(problem.n_classes, _ABSENT_CLASS_LOGIT)
    bias[present] = solver.bias.ravel() - solver.bias.mean() - weights @ rows.mean.astype(float)
    return LinearModel(kernel, bias)


def search(learner: Learner, problem: Problem, grid: Grid) -> Parameters:
    """Walk downhill from the middle of the grid, since the loss has one minimum along C."""
    values = sorted(positive_values(grid, "C"))
    if len(values) == 1:
        return {"C": values[0]}
    present = np.unique(problem.labels)
    if len(present) > MAX_SEARCH_CLASSES:
        sample = np.random.default_rng(problem.seed).permutation(present)[:MAX_SEARCH_CLASSES]
        problem = problem.take(np.isin(problem.labels, sample))

    every_row = np.arange(len(problem.labels))
    is_fitted = np.array([np.isin(every_row, fit) for fit, _ in problem.validation_rows()])
    # A class that a split's training rows lack says nothing about C.
    is_scored = np.array([~fit & np.isin(problem.labels, problem.labels[fit]) for fit in is_fitted])
    best = len(values) // 2
    if not is_scored.any():
        return {"C": values[best]}
    weights = is_scored * (1.0 if problem.weights is None else problem.weights)
    solver = _solver(problem, is_fitted)

    def loss(index: int) -> float:
        solver.solve(values[index], _SEARCH_TOLERANCE)
        return float(-np.average(log_probabilities(solver.on_truth), weights=weights))

    start, lowest = best, loss(best)
    for way in (range(start + 1, len(values)), range(start - 1, -1, -1)):
        for index in way:
            if (found := loss(index)) >= lowest:
                break
            best, lowest = index, found
        if best != start:
            break
    return {"C": values[best]}


GRID: dict[str, tuple[float, ...]] = {
    "C": (1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
}

LEARNERS = (Learner("logreg", train, LinearModel.restore, GRID, search, formats=EVERY_FORMAT),)
