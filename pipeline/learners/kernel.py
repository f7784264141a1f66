"""Ridge regression with an RBF kernel: alone as `kernel_ridge`, and paired with `logreg`.

The kernel is better with few images a class, and the logistic head with many. Their pair is the
default head, since it was the only one to keep up with the better of the two on every set tried.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from . import logistic
from .base import EVERY_FORMAT, Grid, Learner, LogitModel, Parameters, Problem
from .calibration import best_calibrated
from .logistic import LinearModel
from .ops import Ops, Tensor, weighted_sum

# The exact kernel is quadratic in the rows. Past this many, a sample of them stands in.
_LANDMARKS = 1500


@dataclass(frozen=True)
class KernelModel(LogitModel):
    """softmax(exp(-|(features - mean) / scale - landmarks|^2) @ dual + offset)."""

    mean: np.ndarray
    scale: np.ndarray
    landmarks: np.ndarray
    dual: np.ndarray
    offset: np.ndarray

    def forward_logits(self, ops: Ops, features: Tensor) -> Tensor:
        scale = self.scale.astype(np.float64)
        z = ops.affine(features, 1 / scale, -self.mean / scale)
        # -|z - landmark|^2 = 2 z . landmark - |landmark|^2 - |z|^2
        products = ops.dense(ops.apply("multiply", z, 2.0), self.landmarks.T, -self._squared_norms)
        squared_norm = ops.dense(ops.apply("multiply", z, z), np.ones((len(scale), 1)), np.zeros(1))
        similarities = ops.apply("exp", ops.apply("subtract", products, squared_norm))
        return ops.dense(similarities, self.dual, self.offset)

    @cached_property
    def _squared_norms(self) -> np.ndarray:
        return np.einsum("ij,ij->i", self.landmarks, self.landmarks, dtype=np.float64)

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


def _path(problem: Problem, gamma: float, alphas: Sequence[float]) -> Iterator[KernelModel]:
    """An uncalibrated model for each alpha. `gamma` is relative to the mean squared distance."""
    from sklearn.kernel_approximation import Nystroem
    from sklearn.kernel_ridge import KernelRidge
    from sklearn.linear_model import Ridge
    from sklearn.metrics.pairwise import rbf_kernel

    features, mean, scale = logistic.standardised(problem.features)
    width = np.sqrt(2 * float(features.var(axis=0).sum()) / gamma) or 1.0
    features /= width
    targets = np.eye(problem.n_classes, dtype=np.float32)[problem.labels]
    prior = np.average(targets, axis=0, weights=problem.weights)
    targets -= prior

    if len(features) <= _LANDMARKS:
        landmarks, kernel = features, rbf_kernel(features, gamma=1.0)
        solvers = (KernelRidge(alpha, kernel="precomputed") for alpha in alphas)
        duals = (s.fit(kernel, targets, problem.weights).dual_coef_ for s in solvers)
    else:
        sample = Nystroem(gamma=1.0, n_components=_LANDMARKS, random_state=problem.seed)
        mapped, landmarks = sample.fit_transform(features), sample.components_
        solvers = (Ridge(alpha, fit_intercept=False) for alpha in alphas)
        duals = (
            (s.fit(mapped, targets, problem.weights).coef_ @ sample.normalization_).T
            for s in solvers
        )
    for dual in duals:
        yield KernelModel(mean, scale * width, landmarks, dual, prior)


def _train(problem: Problem, parameters: Parameters) -> KernelModel:
    model = next(_path(problem, parameters["gamma"], [parameters["alpha"]]))
    temperature = parameters.get("temperature", 1.0)
    return replace(model, dual=model.dual / temperature, offset=model.offset / temperature)


def _search(learner: Learner, problem: Problem, grid: Grid) -> Parameters:
    candidates = [{"gamma": g, "alpha": a} for g in grid["gamma"] for a in grid["alpha"]]

    def scores(fit: Problem, features: np.ndarray) -> Iterator[np.ndarray]:
        for gamma in grid["gamma"]:
            yield from (model.logits(features) for model in _path(fit, gamma, grid["alpha"]))

    return best_calibrated(problem, candidates, scores)


_GRID = {"alpha": (3.0, 0.3, 0.03), "gamma": (0.5,)}
(_LOGREG,) = logistic.LEARNERS

LEARNERS = (
    Learner("kernel_ridge", _train, KernelModel.restore, _GRID, _search, formats=EVERY_FORMAT),
    Learner(
        "logreg_kernel",
        lambda problem, chosen: PairedModel(
            logistic.train(problem, chosen), _train(problem, chosen)
        ),
        PairedModel.restore,
        {**_LOGREG.grid, **_GRID},
        lambda *arguments: _LOGREG.searcher(*arguments) | _search(*arguments),
        formats=EVERY_FORMAT,
    ),
)
