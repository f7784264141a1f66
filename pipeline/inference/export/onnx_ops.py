"""The learners' operations, as nodes of an ONNX graph."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...graphs.builder import Graph
from ...learners.ops import Function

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

    def smallest(self, x: str) -> str:
        return self.op("ReduceMin", x, (1,))

    def one_hot_of_largest(self, x: str, width: int) -> str:
        return self.op("Hardmax", x)

    def trees(self, x: str, booster: xgboost.Booster, n_classes: int) -> str:
        forest = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]
        table = defaultdict(list)
        for number, (tree, label) in enumerate(
            zip(forest["trees"], forest["tree_info"], strict=True)
        ):
            for node, left in enumerate(tree["left_children"]):
                value = float(tree["split_conditions"][node])  # In a leaf, its output.
                cells = {
                    "nodes_treeids": number,
                    "nodes_nodeids": node,
                    "nodes_modes": "LEAF" if left < 0 else "BRANCH_LT",
                    "nodes_featureids": 0 if left < 0 else tree["split_indices"][node],
                    "nodes_values": value,
                    "nodes_truenodeids": max(left, 0),
                    "nodes_falsenodeids": max(tree["right_children"][node], 0),
                }
                if left < 0:
                    cells |= {"target_treeids": number, "target_nodeids": node}
                    cells |= {"target_ids": label, "target_weights": value}
                for name, cell in cells.items():
                    table[name].append(cell)
        options: dict[str, Any] = {"domain": "ai.onnx.ml", "n_targets": n_classes, **table}
        return self.op("TreeEnsembleRegressor", x, **options)
