"""Ridge regression with an RBF kernel: alone as `kernel_ridge`, and paired with `logreg`.

The kernel is better with few images a class, and the logistic head with many. Their pair is the
default head, since it was the only one to keep up with the better of the two on every set tried.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from . import logistic
from .base import (
    ENOUGH_HELD_OUT,
    EVERY_FORMAT,
    Grid,
    Learner,
    LogitModel,
    Parameters,
    Problem,
    combinations,
    positive_values,
)
from .calibration import best_calibrated
from .gram import Standardised
from .kernel_solver import KernelSolver
from .logistic import LinearModel
from .ops import Ops, Tensor, weighted_sum


@dataclass(frozen=True)
class KernelModel(LogitModel):
    """softmax(exp(-|(features - mean) / scale - landmarks|^2) @ dual + offset)."""

    mean: np.ndarray
    scale: np.ndarray
    #: Most of a model's size, and so saved in float16, the precision of the cached features.
    landmarks: np.ndarray
    dual: np.ndarray
    offset: np.ndarray

    def forward_logits(self, ops: Ops, features: Tensor) -> Tensor:
        scale = self.scale.astype(np.float64)
        z = ops.affine(features, 1 / scale, -self.mean / scale)
        # -|z - landmark|^2 = 2 z . landmark - |landmark|^2 - |z|^2
        products = ops.dense(ops.apply("multiply", z, 2.0), *self._terms)
        squared_norm = ops.dense(ops.apply("multiply", z, z), np.ones((len(scale), 1)), np.zeros(1))
        similarities = ops.apply("exp", ops.apply("subtract", products, squared_norm))
        return ops.dense(similarities, self.dual, self.offset)

    @cached_property
    def _terms(self) -> tuple[np.ndarray, np.ndarray]:
        landmarks = self.landmarks.astype(np.float32, copy=False)
        return landmarks.T, -np.einsum("ij,ij->i", landmarks, landmarks, dtype=np.float64)

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @classmethod
    def restore(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(**{name: arrays[name] for name in cls.__dataclass_fields__})


@dataclass(frozen=True)
class PairedModel(LogitModel):
    """The softmax of the mean logits of a linear model and a kernel model."""

    linear: LinearModel
    kernel: KernelModel

    def forward_logits(self, ops: Ops, features: Tensor) -> Tensor:
        halves = [half.forward_logits(ops, features) for half in (self.linear, self.kernel)]
        return weighted_sum(ops, halves, (0.5, 0.5))

    def arrays(self) -> dict[str, np.ndarray]:
        return self.linear.arrays() | self.kernel.arrays()

    @classmethod
    def restore(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(LinearModel.restore(arrays), KernelModel.restore(arrays))


def _train(problem: Problem, parameters: Parameters) -> KernelModel:
    return solved(problem, problem.shared(KernelSolver, parameters["gamma"]), parameters)


def solved(problem: Problem, solver: KernelSolver, parameters: Parameters) -> KernelModel:
    rows, temperature = problem.of_features(Standardised), parameters.get("temperature", 1.0)
    return KernelModel(
        mean=rows.mean,
        scale=rows.scale * solver.width,
        landmarks=(rows.features[solver.landmarks] / solver.width).astype(np.float16),
        dual=solver.dual(parameters["alpha"]) / temperature,
        offset=solver.prior / temperature,
    )


def units_to_hold_out(problem: Problem) -> list[np.ndarray]:
    """The rows of enough units to judge by, as a (units, rows) array for each size of unit."""
    _, units, sizes = np.unique(problem.units, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        return []
    shuffled = np.random.default_rng(problem.seed).permutation(len(sizes))
    chosen = shuffled[: np.cumsum(sizes[shuffled]).searchsorted(ENOUGH_HELD_OUT) + 1]
    rows_by_unit, starts = np.argsort(units, kind="stable"), np.cumsum(sizes) - sizes
    return [
        rows_by_unit[starts[chosen[sizes[chosen] == size], None] + np.arange(size)]
        for size in np.unique(sizes[chosen])
    ]


def _search(learner: Learner, problem: Problem, grid: Grid) -> Parameters:
    """Choose by leaving out one unit at a time."""
    candidates = combinations({name: positive_values(grid, name) for name in ("gamma", "alpha")})
    if not (blocks := units_to_hold_out(problem)):
        return candidates[0]
    labels = np.concatenate([problem.labels[rows.ravel()] for rows in blocks])
    scores = (
        problem.shared(KernelSolver, each["gamma"]).held_out(each["alpha"], blocks)
        for each in candidates
    )
    return best_calibrated(candidates, scores, labels, problem.balanced)


def _train_pair(problem: Problem, parameters: Parameters) -> PairedModel:
    return PairedModel(logistic.train(problem, parameters), _train(problem, parameters))


def _search_pair(learner: Learner, problem: Problem, grid: Grid) -> Parameters:
    return logistic.search(learner, problem, grid) | _search(learner, problem, grid)


_GRID = {"alpha": (3.0, 0.3, 0.03), "gamma": (0.5,)}

LEARNERS = (
    Learner("kernel_ridge", _train, KernelModel.restore, _GRID, _search, formats=EVERY_FORMAT),
    Learner(
        "logreg_kernel",
        _train_pair,
        PairedModel.restore,
        logistic.GRID | _GRID,
        _search_pair,
        formats=EVERY_FORMAT,
    ),
)
