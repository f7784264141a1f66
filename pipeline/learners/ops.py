"""The operations in which a model's maths is written once, for prediction and for export.

`NUMPY` computes them. The exporters implement the same protocol by adding nodes to a graph.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np

from ..tasks import Task
from ..tasks.metrics import SMALLEST_PROBABILITY

if TYPE_CHECKING:
    import xgboost

#: A matrix of the implementation's own type, with a row for each image.
Tensor = Any
Function = Literal["add", "subtract", "multiply", "maximum", "exp", "log", "sigmoid", "softmax"]


class Ops(Protocol):
    """Operations on matrices. None mixes rows, or changes its arguments.

    Example:
        >>> NUMPY.apply("softmax", NUMPY.dense(np.ones((1, 3)), np.ones((3, 2)), np.zeros(2)))
        array([[0.5, 0.5]])
    """

    def apply(self, function: Function, x: Tensor, *others: Tensor | float) -> Tensor:
        """An elementwise function with broadcasting, or the softmax of each row."""

    def affine(self, x: Tensor, scale: np.ndarray | float, shift: np.ndarray | float) -> Tensor:
        """x * scale + shift, where each is one number, or one for each column."""

    def dense(self, x: Tensor, kernel: np.ndarray, bias: np.ndarray) -> Tensor:
        """x @ kernel + bias."""

    def columns(self, x: Tensor, start: int, stop: int) -> Tensor:
        """x[:, start:stop]."""

    def concatenate(self, parts: Sequence[Tensor]) -> Tensor:
        """The parts side by side."""

    def reshape(self, x: Tensor, shape: tuple[int, ...]) -> Tensor:
        """The same values in another shape, which begins with -1. For a feature map's cells."""

    def log_sum_exp(self, x: Tensor) -> Tensor:
        """Over the second axis, which goes."""

    def smallest(self, x: Tensor) -> Tensor:
        """The smallest value of each row, as one column."""

    def one_hot_of_largest(self, x: Tensor, width: int) -> Tensor:
        """1 at the first largest value of each row, and 0 elsewhere. `width` is that of `x`."""

    def trees(self, x: Tensor, booster: xgboost.Booster, n_classes: int) -> Tensor:
        """For each class, the sum of the leaves that a row reaches."""


class _NumpyOps:
    """Computes in float64, so that a row's result does not depend on its batch."""

    def apply(self, function: Function, x: np.ndarray, *others: np.ndarray | float) -> np.ndarray:
        if function == "sigmoid":
            return np.exp(-np.logaddexp(0, -x, dtype=np.float64))
        if function != "softmax":
            return getattr(np, function)(x, *others, dtype=np.float64)
        result = np.subtract(x, x.max(axis=1, keepdims=True), dtype=np.float64)
        np.exp(result, out=result)
        result /= result.sum(axis=1, keepdims=True)
        return result

    def affine(
        self, x: np.ndarray, scale: np.ndarray | float, shift: np.ndarray | float
    ) -> np.ndarray:
        result = np.multiply(x, scale, dtype=np.float64)
        result += shift
        return result

    def dense(self, x: np.ndarray, kernel: np.ndarray, bias: np.ndarray) -> np.ndarray:
        x = np.asarray(x, np.float64)
        # In blocks: converting a large float32 kernel at once costs more than one row's product.
        step = max(len(x), 64)
        blocks = [x @ kernel[:, start : start + step] for start in range(0, len(bias), step)]
        return np.hstack(blocks) + bias

    def columns(self, x: np.ndarray, start: int, stop: int) -> np.ndarray:
        return x[:, start:stop]

    def concatenate(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        return np.hstack(parts)

    def reshape(self, x: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        return x.reshape(shape)

    def log_sum_exp(self, x: np.ndarray) -> np.ndarray:
        largest = x.max(axis=1)
        return largest + np.log(np.exp(x - largest[:, None], dtype=np.float64).sum(axis=1))

    def smallest(self, x: np.ndarray) -> np.ndarray:
        return x.min(axis=1, keepdims=True)

    def one_hot_of_largest(self, x: np.ndarray, width: int) -> np.ndarray:
        return (x.argmax(axis=1)[:, None] == np.arange(width)).astype(np.float64)

    def trees(self, x: np.ndarray, booster: xgboost.Booster, n_classes: int) -> np.ndarray:
        start = np.zeros((len(x), n_classes), np.float32)
        sums = booster.inplace_predict(
            x.astype(np.float32), predict_type="margin", base_margin=start
        )
        return sums.astype(np.float64)


NUMPY: Ops = _NumpyOps()


def members(ops: Ops, features: Tensor, n_members: int, n_classes: int) -> list[Tensor]:
    """Each member's probabilities, from meta-features that begin with them."""
    return [ops.columns(features, m * n_classes, (m + 1) * n_classes) for m in range(n_members)]


def weighted_sum(ops: Ops, parts: Iterable[Tensor], weights: Iterable[float]) -> Tensor:
    terms = (ops.apply("multiply", p, float(w)) for p, w in zip(parts, weights, strict=True))
    total = next(terms)
    for term in terms:
        total = ops.apply("add", total, term)
    return total


def mean(ops: Ops, parts: Sequence[Tensor]) -> Tensor:
    return weighted_sum(ops, parts, [1 / len(parts)] * len(parts))


def clipped_log(ops: Ops, probabilities: Tensor) -> Tensor:
    return ops.apply("log", ops.apply("maximum", probabilities, SMALLEST_PROBABILITY))


def tempered(ops: Ops, probabilities: Tensor, temperature: float, task: Task) -> Tensor:
    """Probabilities made flatter by a temperature above 1, or sharper by one below it."""
    if temperature == 1:
        return probabilities
    logits = clipped_log(ops, probabilities)
    if task.link == "sigmoid":
        logits = ops.apply(
            "subtract", logits, clipped_log(ops, ops.affine(probabilities, -1.0, 1.0))
        )
    return ops.apply(task.link, ops.apply("multiply", logits, 1 / temperature))
