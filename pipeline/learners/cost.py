"""Forecasts the time to fit a head, from a count of operations and this machine's speed."""

import timeit
from dataclasses import dataclass
from functools import cache

import numpy as np

from .base import ENOUGH_HELD_OUT
from .kernel_solver import MAX_LANDMARKS
from .logistic import MAX_SEARCH_CLASSES
from .logistic_solver import N_COMPONENTS, max_iterations
from .threads import one_blas_thread

# Typical of pretrained networks' features.
_SEARCH_ITERATIONS, _FIT_ITERATIONS = 26, 22
# Reading a matrix for a product takes as long as multiplying this many more rows by it.
_READING = 14
_PROBE_SIZE, _PROBE_SECONDS = 128, 0.06
# The other heads depend too much on the data for more than an order of magnitude.
_STEPS_PER_FEATURE_VALUE = {"knn": 600, "svm": 2_000, "tree": 3_000}
_STEPS_OF_THE_REST = 36_000


@dataclass(frozen=True)
class _Work:
    #: Multiply-adds in float32 matrix products.
    products: float = 0
    #: Everything else, in units of which the probe's eigendecomposition takes `_PROBE_SIZE` cubed.
    steps: float = 0

    def __add__(self, other: "_Work") -> "_Work":
        return _Work(self.products + other.products, self.steps + other.steps)


def head_seconds(name: str, n_rows: int, n_features: int, n_classes: int) -> float:
    """The CPU seconds of one fold's search and fit, with the default grid.

    `n_rows` is what that fold is fitted on. The linear and kernel heads are forecast to within
    about 30%, and the others only roughly.

    Example:
        >>> seconds = 5 * head_seconds("logreg_kernel", 800, 2560, 10)
    """
    shape = max(n_rows, 1), n_features, n_classes
    work = _standardising(*shape[:2])
    if name in ("logreg", "logreg_kernel"):
        work += _logistic(*shape)
    if name in ("kernel_ridge", "logreg_kernel"):
        work += _kernel(*shape)
    elif name != "logreg":
        per_value = _STEPS_PER_FEATURE_VALUE.get(name, _STEPS_OF_THE_REST)
        work += _Work(steps=per_value * n_rows * n_features)
    per_product, per_step = _machine_speed()
    return work.products * per_product + work.steps * per_step


def _standardising(n_rows: int, n_features: int) -> _Work:
    gram = 0.6 * n_rows**2 * n_features if n_rows <= n_features else 0
    return _Work(gram, 8 * n_rows * n_features)


def _logistic(n_rows: int, n_features: int, n_classes: int) -> _Work:
    def gram_size(rows: int) -> int:
        return rows**2 if rows <= n_features else 2 * rows * n_features

    def preconditioner(rows: int) -> _Work:
        return _Work(2 * N_COMPONENTS * gram_size(rows), 40_000 * rows + 1e7)

    def iterations(rows: int, outputs: int, count: int) -> _Work:
        products = (outputs + _READING) * (gram_size(rows) + 2 * N_COMPONENTS * rows)
        return _Work(count * products, count * (30 * outputs * rows + 5e5))

    searched = min(n_classes, MAX_SEARCH_CLASSES)
    rows = max(n_rows * searched // n_classes, 1)
    n_splits = min(3, -(-3 * ENOUGH_HELD_OUT // rows))
    work = _Work(steps=70_000 * rows)  # Splitting the rows.
    work += iterations(rows, n_splits * searched, _SEARCH_ITERATIONS)
    if searched < n_classes:
        work += _standardising(rows, n_features) + preconditioner(rows)
    count = min(_FIT_ITERATIONS, max_iterations(n_classes))
    work += preconditioner(n_rows) + iterations(n_rows, n_classes, count)
    return work + _Work(n_rows * n_features * n_classes)


def _kernel(n_rows: int, n_features: int, n_classes: int) -> _Work:
    rank, held_out = min(n_rows, MAX_LANDMARKS), min(n_rows, ENOUGH_HELD_OUT)
    products: float = rank * n_classes * (n_rows + 3 * held_out + rank)
    steps = 0.25 * rank**3 + rank * (150 * rank + 30 * n_rows + 4 * n_features)
    steps += 300 * min(held_out * n_classes, 2_000_000) + 1e7  # Calibration.
    if n_rows > n_features:
        products += n_rows * rank * n_features
    if n_rows > rank:
        products += 2.6 * n_rows * rank**2 + rank**3
        steps += 0.15 * rank**3
    return _Work(products, steps)


@cache
def _machine_speed() -> tuple[float, float]:
    """The seconds of a multiply-add and of a step. The best of several runs ignores other load."""
    x = np.random.default_rng(0).standard_normal((2, 256, 256), np.float32)
    symmetric = x[0, :_PROBE_SIZE] @ x[0, :_PROBE_SIZE].T
    probes = (lambda: x[0] @ x[1], lambda: np.linalg.eigh(symmetric))
    runs: list[list[float]] = []
    with one_blas_thread():
        while np.sum(runs) < _PROBE_SECONDS:
            runs.append([timeit.timeit(probe, number=1) for probe in probes])
    product, decomposition = np.min(runs, axis=0).tolist()
    return product / 256**3, decomposition / _PROBE_SIZE**3
