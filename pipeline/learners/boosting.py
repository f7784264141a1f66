"""`xgboost`. As a meta-learner its trees correct the members' mean.

Trees that start from nothing lose to the mean, most of all with many classes.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy.special import softmax

from .base import Grid, Learner, Parameters, Problem, by_member, combinations
from .metrics import log_probabilities

if TYPE_CHECKING:
    import xgboost

_PATIENCE = 8
_OPTIONS = ("colsample_bytree", "gamma", "max_bin", "min_child_weight", "reg_alpha", "subsample")


@dataclass(frozen=True)
class BoostedModel:
    booster: xgboost.Booster
    n_members: int
    n_classes: int

    def matrix(self, features: np.ndarray) -> xgboost.DMatrix:
        import xgboost

        start = np.zeros((len(features), self.n_classes))
        if self.n_members:
            mean = by_member(features, self.n_members, self.n_classes).mean(axis=1)
            start = log_probabilities(mean)
        return xgboost.DMatrix(features.astype(np.float32), base_margin=start, nthread=1)

    def predict_matrix(self, rows: xgboost.DMatrix) -> np.ndarray:
        return softmax(self.booster.predict(rows, output_margin=True).astype(np.float64), axis=1)

    def predict_proba(self, features: np.ndarray) -> np.ndarray:
        return self.predict_matrix(self.matrix(features))

    def arrays(self) -> dict[str, np.ndarray]:
        return {
            "booster_ubj": np.frombuffer(self.booster.save_raw("ubj"), dtype=np.uint8),
            "shape": np.array([self.n_members, self.n_classes]),
        }

    @classmethod
    def restore(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        import xgboost

        booster = xgboost.Booster(model_file=bytearray(arrays["booster_ubj"].tobytes()))
        return cls(booster, *arrays["shape"].tolist())


def _untrained(problem: Problem, parameters: Parameters) -> tuple[BoostedModel, xgboost.DMatrix]:
    import xgboost

    settings = {
        "objective": "multi:softprob",
        "num_class": problem.n_classes,
        "num_feature": problem.features.shape[1],
        "max_bin": 32,
        "nthread": 1,
        "seed": problem.seed,
        **{name: value for name, value in parameters.items() if name != "rounds"},
    }
    model = BoostedModel(xgboost.Booster(settings), problem.n_members, problem.n_classes)
    rows = model.matrix(problem.features)
    rows.set_info(label=problem.labels, weight=problem.weights)
    return model, rows


def _train(problem: Problem, parameters: Parameters) -> BoostedModel:
    model, rows = _untrained(problem, parameters)
    for round_ in range(parameters["rounds"]):
        model.booster.update(rows, round_)
    return model


def _validation_losses(problem: Problem, parameters: Parameters) -> list[float]:
    """The cross-validated loss after each round, until it stops falling."""
    trials = []
    for fit, held in problem.validation_splits():
        model, rows = _untrained(fit, parameters)
        trials.append((model, rows, held, model.matrix(held.features)))
    losses: list[float] = []
    for round_ in range(parameters["rounds"]):
        loss = 0.0
        for model, rows, held, held_rows in trials:
            model.booster.update(rows, round_)
            loss += held.loss(model.predict_matrix(held_rows))
        losses.append(loss)
        if round_ >= _PATIENCE and loss >= 0.995 * losses[-1 - _PATIENCE]:
            break
    return losses


def _search(learner: Learner, problem: Problem, grid: Grid) -> Parameters:
    """In the grid, `rounds` is the most to try."""
    curves = [(_validation_losses(problem, chosen), chosen) for chosen in combinations(grid)]
    losses, parameters = min(curves, key=lambda curve: min(curve[0]))
    return {**parameters, "rounds": int(np.argmin(losses)) + 1}


LEARNERS = (
    Learner(
        "xgboost",
        _train,
        BoostedModel.restore,
        {"max_depth": (1, 3), "learning_rate": (0.15,), "reg_lambda": (5.0,), "rounds": (100,)},
        _search,
        options=lambda: _OPTIONS,
        library="xgboost",
    ),
)
