"""`xgboost`. As a meta-learner its trees correct the members' mean.

Trees that start from nothing lose to the mean, most of all with many classes.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from .base import EVERY_FORMAT, ExportableModel, Grid, Learner, Parameters, Problem, combinations
from .ops import NUMPY, Ops, Tensor, clipped_log, mean, members

if TYPE_CHECKING:
    import xgboost

_PATIENCE = 8
_OPTIONS = ("colsample_bytree", "gamma", "max_bin", "min_child_weight", "reg_alpha", "subsample")


@dataclass(frozen=True)
class BoostedModel(ExportableModel):
    """softmax(the trees' leaves + the logarithm of the members' mean, if there are members)."""

    booster: xgboost.Booster
    n_members: int
    n_classes: int

    def forward(self, ops: Ops, features: Tensor) -> Tensor:
        logits = ops.trees(features, self.booster, self.n_classes)
        if self.n_members:
            logits = ops.apply("add", logits, self._log_mean(ops, features))
        return ops.apply("softmax", logits)

    def _log_mean(self, ops: Ops, features: Tensor) -> Tensor:
        return clipped_log(ops, mean(ops, members(ops, features, self.n_members, self.n_classes)))

    def matrix(self, features: np.ndarray) -> xgboost.DMatrix:
        """Rows to train or validate on. XGBoost keeps their predictions from round to round."""
        import xgboost

        start = np.zeros((len(features), self.n_classes))
        if self.n_members:
            start = self._log_mean(NUMPY, features)
        return xgboost.DMatrix(features.astype(np.float32), base_margin=start, nthread=1)

    def arrays(self) -> dict[str, np.ndarray]:
        return {
            "booster_ubj": np.frombuffer(self.booster.save_raw("ubj"), dtype=np.uint8),
            "shape": np.array([self.n_members, self.n_classes]),
        }

    @classmethod
    def restore(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        import xgboost

        booster = xgboost.Booster(
            {"nthread": 1}, model_file=bytearray(arrays["booster_ubj"].tobytes())
        )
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
            loss += held.loss(model.booster.predict(held_rows))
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
        formats=EVERY_FORMAT,
        is_stepwise=True,
    ),
)
