"""Blends of the members' probabilities: `mean`, `weighted` and `vote`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..tasks.metrics import SMALLEST_PROBABILITY
from .base import EVERY_FORMAT, ExportableModel, Learner, Parameters, Problem, by_member
from .ops import Ops, Tensor, members, weighted_sum

_NEGLIGIBLE_WEIGHT = 0.01


@dataclass(frozen=True)
class Blend(ExportableModel):
    """A weighted mean of the members' probabilities. `weights` has one for each member."""

    weights: np.ndarray
    n_classes: int

    def forward(self, ops: Ops, features: Tensor) -> Tensor:
        parts = members(ops, features, len(self.weights), self.n_classes)
        return weighted_sum(ops, parts, self.weights)

    def arrays(self) -> dict[str, np.ndarray]:
        return {"weights": self.weights, "n_classes": np.array([self.n_classes])}

    @classmethod
    def restore(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(arrays["weights"], int(arrays["n_classes"][0]))

    @classmethod
    def equal(cls, problem: Problem, parameters: Parameters) -> Self:
        return cls(np.full(problem.n_members, 1 / problem.n_members), problem.n_classes)


class Vote(Blend):
    """The share of the votes. The mean has half a vote, which breaks ties and avoids zeros."""

    def forward(self, ops: Ops, features: Tensor) -> Tensor:
        parts = members(ops, features, len(self.weights), self.n_classes)
        votes = [ops.one_hot_of_largest(part, self.n_classes) for part in parts]
        weights = np.r_[np.ones(len(votes)), self.weights / 2]
        return weighted_sum(ops, [*votes, *parts], weights / weights.sum())


def _fit_weights(problem: Problem, parameters: Parameters) -> Blend:
    """The weights, summing to one, under which the true labels are likeliest."""
    from scipy.optimize import minimize

    probabilities = by_member(problem.features, problem.n_members, problem.n_classes)
    on_truth = probabilities[np.arange(len(probabilities)), :, problem.labels].astype(np.float64)

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        # With the sum as a penalty, the optimum sums to one by itself.
        blended = on_truth @ weights + SMALLEST_PROBABILITY
        gradient = 1 - (on_truth / blended[:, None]).mean(axis=0)
        return weights.sum() - np.log(blended).mean(), gradient

    start = Blend.equal(problem, parameters).weights
    weights = minimize(loss_and_gradient, start, jac=True, bounds=[(0, 1)] * len(start)).x
    weights[weights < _NEGLIGIBLE_WEIGHT * weights.max()] = 0
    return Blend(weights / weights.sum() if weights.any() else start, problem.n_classes)


LEARNERS = (
    Learner("mean", Blend.equal, Blend.restore, only_combines=True, formats=EVERY_FORMAT),
    Learner("weighted", _fit_weights, Blend.restore, only_combines=True, formats=EVERY_FORMAT),
    Learner(
        "vote", Vote.equal, Vote.restore, only_combines=True, formats=EVERY_FORMAT, is_stepwise=True
    ),
)
