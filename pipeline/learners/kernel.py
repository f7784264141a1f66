"""Ridge regression with an RBF kernel: alone as `kernel_ridge`, and paired with `logreg`.

The kernel is better with few images a class, and the logistic head with many. Their pair is the
default head, since it was the only one to keep up with the better of the two on every set tried.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import softmax
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel

from . import logistic
from .base import Grid, Learner, Parameters, Problem
from .calibration import best_calibrated
from .logistic import LinearModel

# The exact kernel is quadratic in the rows. Past this many, a sample of them stands in.
_LANDMARKS = 1500


@dataclass(frozen=True)
class KernelModel:
    """softmax(exp(-|(features - mean) / scale - landmarks|^2) @ dual + offset)."""

    mean: np.ndarray
    scale: np.ndarray
    landmarks: np.ndarray
    dual: np.ndarray
    offset: np.ndarray

    def logits(self, features: np.ndarray) -> np.ndarray:
        scaled = (features.astype(np.float64) - self.mean) / self.scale
        return rbf_kernel(scaled, self.landmarks, gamma=1.0) @ self.dual + self.offset

    def predict_proba(self, features: np.ndarray) -> np.ndarray:
        return softmax(self.logits(features), axis=1)

    def arrays(self) -> dict[str, np.ndarray]:
        return dict(vars(self))

    @classmethod
    def restore(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(**{name: arrays[name] for name in cls.__dataclass_fields__})


@dataclass(frozen=True)
class PairedModel:
    linear: LinearModel
    kernel: KernelModel

    def logits(self, features: np.ndarray) -> np.ndarray:
        return (self.linear.logits(features) + self.kernel.logits(features)) / 2

    def predict_proba(self, features: np.ndarray) -> np.ndarray:
        return softmax(self.logits(features), axis=1)

    def arrays(self) -> dict[str, np.ndarray]:
        return self.linear.arrays() | self.kernel.arrays()

    @classmethod
    def restore(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(LinearModel.restore(arrays), KernelModel.restore(arrays))


def _path(problem: Problem, gamma: float, alphas: Sequence[float]) -> Iterator[KernelModel]:
    """An uncalibrated model for each alpha. `gamma` is relative to the mean squared distance."""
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
    Learner("kernel_ridge", _train, KernelModel.restore, _GRID, _search),
    Learner(
        "logreg_kernel",
        lambda problem, chosen: PairedModel(
            logistic.train(problem, chosen), _train(problem, chosen)
        ),
        PairedModel.restore,
        {**_LOGREG.grid, **_GRID},
        lambda *arguments: _LOGREG.searcher(*arguments) | _search(*arguments),
    ),
)
