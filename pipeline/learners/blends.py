"""Blends of the members' probabilities: `mean`, `weighted` and `vote`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize

from .base import Learner, Parameters, Problem, by_member
from .metrics import SMALLEST_PROBABILITY

_NEGLIGIBLE_WEIGHT = 0.01


@dataclass(frozen=True)
class Blend:
    weights: np.ndarray
    n_classes: int

    def predict_proba(self, features: np.ndarray) -> np.ndarray:
        return self.weights @ by_member(features, len(self.weights), self.n_classes)

    def arrays(self) -> dict[str, np.ndarray]:
        return {"weights": self.weights, "n_classes": np.array([self.n_classes])}

    @classmethod
    def restore(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(arrays["weights"], int(arrays["n_classes"][0]))

    @classmethod
    def equal(cls, problem: Problem, parameters: Parameters) -> Self:
        return cls(np.full(problem.n_members, 1 / problem.n_members), problem.n_classes)


class Vote(Blend):
    def predict_proba(self, features: np.ndarray) -> np.ndarray:
        """The share of the votes. The mean has half a vote, which breaks ties and avoids zeros."""
        choices = by_member(features, len(self.weights), self.n_classes).argmax(axis=2)
        votes = super().predict_proba(features) / 2
        for choice in choices.T:
            votes[np.arange(len(votes)), choice] += 1
        return votes / votes.sum(axis=1, keepdims=True)


def _fit_weights(problem: Problem, parameters: Parameters) -> Blend:
    """The weights, summing to one, under which the true labels are likeliest."""
    members = by_member(problem.features, problem.n_members, problem.n_classes)
    on_truth = members[np.arange(len(members)), :, problem.labels].astype(np.float64)

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        # With the sum as a penalty, the optimum sums to one by itself.
        blended = on_truth @ weights + SMALLEST_PROBABILITY
        return weights.sum() - np.log(blended).mean(), 1 - (on_truth / blended[:, None]).mean(
            axis=0
        )

    start = Blend.equal(problem, parameters).weights
    weights = minimize(loss_and_gradient, start, jac=True, bounds=[(0, 1)] * len(start)).x
    weights[weights < _NEGLIGIBLE_WEIGHT * weights.max()] = 0
    return Blend(weights / weights.sum() if weights.any() else start, problem.n_classes)


LEARNERS = (
    Learner("mean", Blend.equal, Blend.restore, only_combines=True),
    Learner("weighted", _fit_weights, Blend.restore, only_combines=True),
    Learner("vote", Vote.equal, Vote.restore, only_combines=True),
)
