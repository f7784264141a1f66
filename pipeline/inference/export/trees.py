"""XGBoost's trees as comparisons and one matrix product, which every runtime has."""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from ...learners.ops import Ops, Tensor

if TYPE_CHECKING:
    import xgboost


class Comparing(Ops, Protocol):
    def is_below(self, x: Tensor, columns: np.ndarray, limits: np.ndarray) -> Tensor:
        """x[:, columns] < limits, as 0 and 1."""


class _Split(NamedTuple):
    """Whether a row lies on the way to a leaf is `sign * (row[column] < limit) + shift`."""

    column: int
    limit: float
    sign: float
    shift: float


_ALWAYS = _Split(0, 0.0, 0.0, 1.0)


def sum_of_leaves(ops: Comparing, x: Tensor, booster: xgboost.Booster, n_classes: int) -> Tensor:
    forest = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]
    paths, values = [], []
    for tree, label in zip(forest["trees"], forest["tree_info"], strict=True):
        for path, value in _leaves(tree, 0, []):
            paths.append(path)
            values.append(value * (np.arange(n_classes) == label))

    def passes(level: int) -> Tensor:
        splits = (path[level] if level < len(path) else _ALWAYS for path in paths)
        columns, limits, signs, shifts = map(np.array, zip(*splits, strict=True))
        return ops.affine(ops.is_below(x, columns, limits), signs, shifts)

    levels = map(passes, range(max(1, *map(len, paths))))
    reached = reduce(lambda a, b: ops.apply("multiply", a, b), levels)
    return ops.dense(reached, np.array(values), np.zeros(n_classes))


def _leaves(
    tree: dict[str, Any], node: int, path: list[_Split]
) -> Iterator[tuple[list[_Split], float]]:
    left, right = tree["left_children"][node], tree["right_children"][node]
    column, value = tree["split_indices"][node], float(tree["split_conditions"][node])
    if left < 0:
        yield path, value
    else:
        yield from _leaves(tree, left, [*path, _Split(column, value, 1.0, 0.0)])
        yield from _leaves(tree, right, [*path, _Split(column, value, -1.0, 1.0)])
