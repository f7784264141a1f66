"""The learners' operations, as nodes of an ONNX graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ...graphs.builder import Graph
from ...learners.ops import Function
from .trees import sum_of_leaves

if TYPE_CHECKING:
    import xgboost

_NAMES = {"subtract": "Sub", "multiply": "Mul", "maximum": "Max"}


class OnnxOps(Graph):
    """A graph that implements `learners.ops.Ops` in float32. Its tensors are their names.

    Example:
        >>> graph = OnnxOps()
        >>> probabilities = model.forward(graph, "features")
    """

    def apply(self, function: Function, x: str, *others: str | float) -> str:
        return self.op(_NAMES.get(function, function.title()), x, *others)

    def affine(self, x: str, scale: np.ndarray | float, shift: np.ndarray | float) -> str:
        return self.op("Add", self.op("Mul", x, scale), shift)

    def dense(self, x: str, kernel: np.ndarray, bias: np.ndarray) -> str:
        return self.op("Gemm", x, kernel, bias)

    def columns(self, x: str, start: int, stop: int) -> str:
        return self.op("Slice", x, (start,), (stop,), (1,))

    def concatenate(self, parts: Sequence[str]) -> str:
        return self.op("Concat", *parts, axis=1)

    def reshape(self, x: str, shape: tuple[int, ...]) -> str:
        return self.op("Reshape", x, shape)

    def log_sum_exp(self, x: str) -> str:
        # Not every runtime has ReduceLogSumExp, or keeps it from overflowing.
        largest = self.op("ReduceMax", x, (1,))
        total = self.op("ReduceSum", self.op("Exp", self.op("Sub", x, largest)), (1,))
        return self.op("Squeeze", self.op("Add", largest, self.op("Log", total)), (1,))

    def smallest(self, x: str) -> str:
        return self.op("ReduceMin", x, (1,))

    def one_hot_of_largest(self, x: str, width: int) -> str:
        return self.cast(self.op("Equal", self.op("ArgMax", x, axis=1), range(width)), np.float32)

    def trees(self, x: str, booster: xgboost.Booster, n_classes: int) -> str:
        return sum_of_leaves(self, x, booster, n_classes)

    def is_below(self, x: str, columns: np.ndarray, limits: np.ndarray) -> str:
        return self.cast(self.op("Less", self.op("Gather", x, columns, axis=1), limits), np.float32)
