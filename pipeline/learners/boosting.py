"""`xgboost`: boosted trees that correct the members' mean.

Trees that start from nothing lose to the mean, most of all with many classes.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy.special import softmax

from stackfold.learners.base import Fitted, Learner, Problem, by_member
from stackfold.metrics import log_loss, log_probabilities

if TYPE_CHECKING:
    import xgboost

_DEPTHS = (1, 3)
_MAX_ROUNDS = 150
_PATIENCE = 8


@dataclass(frozen=True)
class BoostedModel:
    booster: xgboost.Booster
    n_classes: int

    def predict_proba(self, features: np.ndarray) -> np.ndarray:
        return _probabilities(self.booster, _matrix(features, self.n_classes))

    def arrays(self) -> dict[str, np.ndarray]:
        return {
            "booster_ubj": np.frombuffer(self.booster.save_raw("ubj"), dtype=np.uint8),
            "n_classes": np.array([self.n_classes]),
        }

    @classmethod
    def restore(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        import xgboost

        booster = xgboost.Booster(model_file=bytearray(arrays["booster_ubj"].tobytes()))
        return cls(booster, int(arrays["n_classes"][0]))


def _matrix(features: np.ndarray, n_classes: int, labels: Any = None) -> xgboost.DMatrix:
    import xgboost

    start = log_probabilities(by_member(features, n_classes).mean(axis=1))
    return xgboost.DMatrix(features, labels, base_margin=start)


def _probabilities(booster: xgboost.Booster, rows: xgboost.DMatrix) -> np.ndarray:
    return softmax(booster.predict(rows, output_margin=True).astype(np.float64), axis=1)


def _start(problem: Problem, depth: int) -> tuple[xgboost.Booster, xgboost.DMatrix]:
    import xgboost

    rows = _matrix(problem.features, problem.n_classes, problem.labels)
    parameters = {
        "objective": "multi:softprob",
        "num_class": problem.n_classes,
        "max_depth": depth,
        "learning_rate": 0.1,
        "reg_lambda": 5.0,
        "max_bin": 32,
        "seed": problem.seed,
    }
    return xgboost.Booster(parameters, [rows]), rows


def _validation_losses(problem: Problem, depth: int) -> list[float]:
    """The cross-validated loss after each round, until it stops falling."""
    trials = [
        (*_start(fit, depth), _matrix(held.features, held.n_classes), held.labels)
        for fit, held in problem.validation_splits(3)
    ]
    losses: list[float] = []
    for round_ in range(_MAX_ROUNDS):
        loss = 0.0
        for booster, rows, held, labels in trials:
            booster.update(rows, round_)
            loss += log_loss(labels, _probabilities(booster, held))
        losses.append(loss)
        if round_ >= _PATIENCE and loss >= 0.998 * losses[-1 - _PATIENCE]:
            break
    return losses


def fit_xgboost(problem: Problem) -> Fitted:
    losses = {depth: _validation_losses(problem, depth) for depth in _DEPTHS}
    depth = min(losses, key=lambda depth: min(losses[depth]))
    rounds = int(np.argmin(losses[depth])) + 1
    booster, rows = _start(problem, depth)
    for round_ in range(rounds):
        booster.update(rows, round_)
    return Fitted(BoostedModel(booster, problem.n_classes), {"max_depth": depth, "rounds": rounds})


LEARNERS = (Learner("xgboost", fit_xgboost, BoostedModel.restore),)
