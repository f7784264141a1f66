"""A head that starts from what the classes are called, and learns from labels where that is wrong.

The names give a first guess, from the cosine of an image's embedding and each name's vector. A
kernel ridge regression is fitted to that guess's errors. How far the guess is trusted is chosen
like any other parameter, by leaving out one unit of the given rows at a time.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..tasks.metrics import balancing_weights
from . import get
from .base import Grid, LogitModel, Model, Parameters, Problem, combinations, positive_values
from .calibration import best_calibrated
from .kernel import KernelModel, solved, units_to_hold_out
from .kernel_solver import KernelSolver
from .ops import Ops, Tensor, weighted_sum

#: The head that the names replace, and that is fitted where they get no weight.
PLAIN_HEAD = "logreg_kernel"

# Turns cosines into logits. At this value, guesses are about as confident as they are right.
_SHARPNESS = 80.0
_WEIGHTS = (0.0, 0.25, 0.5, 1.0)
# For rows of a single unit, which leave nothing to choose by.
_UNTESTED = {"weight": 1.0, "temperature": 0.2}


@dataclass(frozen=True)
class Guess(LogitModel):
    """What the names alone say. The features begin with the image's embedding."""

    #: (classes, width), of unit length.
    vectors: np.ndarray
    #: The logits of a typical image, which are taken off. Some names suit any image.
    offsets: np.ndarray

    @classmethod
    def of(cls, vectors: np.ndarray) -> Self:
        """It answers for each image by itself."""
        return cls(vectors, np.zeros(len(vectors)))

    def centred(self, features: np.ndarray, weights: np.ndarray | None = None) -> Self:
        """With these images as the typical ones, so that no class is favoured among them."""
        logits = np.average(self.logits(features), axis=0, weights=weights)
        return replace(self, offsets=self.offsets + logits)

    def forward_logits(self, ops: Ops, features: Tensor) -> Tensor:
        n_classes, width = self.vectors.shape
        x = ops.columns(features, 0, width)
        squared_norm = ops.dense(ops.apply("multiply", x, x), np.ones((width, 1)), np.full(1, 1e-9))
        inverse_norm = ops.apply("exp", ops.affine(ops.apply("log", squared_norm), -0.5, 0.0))
        products = ops.dense(x, self.vectors.T, np.zeros(n_classes))
        cosines = ops.apply("multiply", products, inverse_norm)
        return ops.affine(cosines, _SHARPNESS, -self.offsets)


@dataclass(frozen=True)
class NamedModel(LogitModel):
    """softmax(trust * the guess's probabilities + the correction's logits)."""

    guess: Guess
    trust: float
    correction: KernelModel

    def forward_logits(self, ops: Ops, features: Tensor) -> Tensor:
        parts = self.guess.forward(ops, features), self.correction.forward_logits(ops, features)
        return weighted_sum(ops, parts, (self.trust, 1.0))

    def arrays(self) -> dict[str, np.ndarray]:
        return self.correction.arrays() | vars(self.guess) | {"trust": np.array([self.trust])}


def fit_with_names(problem: Problem, vectors: np.ndarray, search: Grid | None = None) -> Model:
    """`vectors` has a row for each class. A class may have no labelled row."""
    plain = get(PLAIN_HEAD)
    # Each class counts equally towards the typical image, and one without rows counts as zero.
    guess = Guess.of(vectors).centred(problem.features, balancing_weights(problem.labels))
    seen = len(np.unique(problem.labels)) / problem.n_classes
    guess = replace(guess, offsets=seen * guess.offsets)
    guessed = guess.predict_proba(problem.features)

    best = _search(problem, guessed, {**plain.grid, **(search or {})})
    if not best["weight"]:
        return plain.fit(problem, plain.search(problem, search))
    correction = solved(problem, _solver(problem, guessed, best), best)
    return NamedModel(guess, best["weight"] / best["temperature"], correction)


def restore(arrays: Mapping[str, np.ndarray]) -> Model:
    """The inverse of `arrays()`, for whichever model `fit_with_names` gave."""
    if "trust" not in arrays:
        return get(PLAIN_HEAD).restore(arrays)
    guess = Guess(arrays["vectors"], arrays["offsets"])
    return NamedModel(guess, float(arrays["trust"][0]), KernelModel.restore(arrays))


def _solver(problem: Problem, guessed: np.ndarray, parameters: Parameters) -> KernelSolver:
    solver = problem.shared(KernelSolver, parameters["gamma"])
    return solver.correcting(parameters["weight"] * guessed)


def _search(problem: Problem, guessed: np.ndarray, grid: Grid) -> Parameters:
    ridge = {name: positive_values(grid, name) for name in ("gamma", "alpha")}
    if np.bincount(problem.labels).max() == 1:
        # A row that is left out takes its class along, so a search would find labels useless.
        ridge["alpha"] = [float(np.median(ridge["alpha"]))]
    candidates = combinations({"weight": _WEIGHTS, **ridge})
    if not (blocks := units_to_hold_out(problem)):
        return candidates[0] | _UNTESTED
    rows = np.concatenate([block.ravel() for block in blocks])
    scores = (
        each["weight"] * guessed[rows]
        + _solver(problem, guessed, each).held_out(each["alpha"], blocks)
        for each in candidates
    )
    return best_calibrated(candidates, scores, problem.labels[rows], problem.balanced)
