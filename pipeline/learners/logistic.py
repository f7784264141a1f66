"""Logistic regression on standardised features: the members' head, and the learner `logreg`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from .base import EVERY_FORMAT, Grid, Learner, LogitModel, Parameters, Problem
from .ops import Ops, Tensor
from .threads import no_warnings

_ABSENT_CLASS_LOGIT = -12.0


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


def standardised(features: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A scaled copy of the features, with the mean and the scale that were taken out."""
    features = features.astype(np.float32)
    mean, spread = features.mean(axis=0), features.std(axis=0)
    # Without a floor, a feature that is nearly always zero would dominate the one row it is not.
    scale = np.maximum(spread, max(0.25 * float(spread.mean()), 1e-6))
    features -= mean
    features /= scale
    return features, mean, scale


def train(problem: Problem, parameters: Parameters) -> LinearModel:
    return next(_path(problem, [parameters["C"]]))


def _path(problem: Problem, strengths: Sequence[float]) -> Iterator[LinearModel]:
    """A model for each C, each fit starting where the one before it ended."""
    from sklearn.linear_model import LogisticRegression

    features, mean, scale = standardised(problem.features)
    # The solution lies in the span of the rows, so with few rows a smaller problem gives it.
    basis = np.linalg.qr(features.T)[0] if len(features) < features.shape[1] else None
    if basis is not None:
        features = features @ basis

    present = np.unique(problem.labels)
    solver = LogisticRegression(warm_start=True, max_iter=300)
    for strength in strengths:
        kernel = np.zeros((len(mean), problem.n_classes))
        bias = np.full(problem.n_classes, _ABSENT_CLASS_LOGIT)
        bias[present] = 0
        if len(present) > 1:
            with no_warnings():
                solver.set_params(C=strength).fit(features, problem.labels, problem.weights)
            # With two classes, scikit-learn gives the logit of the second alone.
            columns = present[-len(solver.intercept_) :]
            coefficients = solver.coef_ if basis is None else solver.coef_ @ basis.T
            kernel[:, columns] = (coefficients / scale).T
            bias[columns] = solver.intercept_ - mean @ kernel[:, columns]
        yield LinearModel(kernel, bias)


def _search(learner: Learner, problem: Problem, grid: Grid) -> Parameters:
    strengths = sorted(grid["C"])
    losses = np.zeros(len(strengths))
    for fit, held in problem.validation_splits():
        curve: list[float] = []
        for model in _path(fit, strengths[: len(losses)]):
            curve.append(held.loss(model.predict_proba(held.features)))
            if curve[-1] > 1.3 * min(curve):  # Far past the best C, where fits are slowest.
                break
        losses = losses[: len(curve)] + curve
    return {"C": strengths[int(losses.argmin()) if losses.any() else -1]}


LEARNERS = (
    Learner(
        "logreg",
        train,
        LinearModel.restore,
        {"C": (1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)},
        _search,
        formats=EVERY_FORMAT,
    ),
)
