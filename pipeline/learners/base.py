"""What a learner is given, what it gives back, and how it is tuned."""

import importlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from ..data.partition import assign_folds, fold_rows
from ..errors import StackfoldError, first_line, unknown_name
from ..tasks.metrics import balancing_weights, log_loss
from .ops import NUMPY, Ops, Tensor
from .threads import one_blas_thread

T = TypeVar("T")
Parameters = dict[str, Any]
Grid = Mapping[str, Sequence[Any]]

#: The formats to which a model can be exported.
EVERY_FORMAT = ("onnx", "keras")

#: A search stops holding out rows once it has this many: more would not change its choice.
ENOUGH_HELD_OUT = 2000


@dataclass(frozen=True)
class Problem:
    """Labelled rows to learn from.

    Example:
        >>> Problem(features, labels, units=np.arange(len(labels)), n_classes=3, seed=0)
    """

    #: (rows, features).
    features: np.ndarray
    #: Each row's class, from 0 to `n_classes` - 1. Some classes may have no row. Only a learner
    #: from `per_label` takes multi-label targets.
    labels: np.ndarray
    #: Rows of one unit, such as a patient, stay on one side of every split.
    units: np.ndarray
    n_classes: int
    seed: int
    #: For a meta-learner, the features begin with this many members' probabilities in turn.
    n_members: int = 0
    #: Whether each class counts equally, however few rows it has.
    balanced: bool = False
    #: Another problem with the very same features.
    twin: "Problem | None" = field(default=None, repr=False, compare=False)
    _shared: dict[Any, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def weights(self) -> np.ndarray | None:
        return balancing_weights(self.labels) if self.balanced else None

    def loss(self, probabilities: np.ndarray) -> float:
        return log_loss(self.labels, probabilities, self.weights)

    def take(self, rows: np.ndarray) -> Self:
        columns = {name: getattr(self, name)[rows] for name in ("features", "labels", "units")}
        return replace(self, twin=None, **columns)

    def shared(self, compute: Callable[..., T], *arguments: Hashable) -> T:
        """`compute(self, *arguments)`, computed once for all searches and fits on these rows."""
        key = compute, arguments
        if key not in self._shared:
            self._shared[key] = compute(self, *arguments)
        return self._shared[key]

    def of_features(self, compute: Callable[["Problem"], T]) -> T:
        """Like `shared`, for what depends on no label, and so also serves a twin."""
        return (self.twin or self).shared(compute)

    def validation_rows(self, n_folds: int = 3) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Pairs of rows to fit on and rows to score, drawn from this problem alone."""
        held_out = 0
        # The rows of a single group can only be split image by image.
        units = self.units if np.ptp(self.units) else np.arange(len(self.units))
        for fit, held in fold_rows(assign_folds(self.labels, units, n_folds, self.seed)):
            yield fit, held
            held_out += len(held)
            if held_out >= ENOUGH_HELD_OUT:
                return

    def validation_splits(self, n_folds: int = 3) -> Iterator[tuple[Self, Self]]:
        """The problems that `validation_rows` make."""
        return ((self.take(fit), self.take(held)) for fit, held in self.validation_rows(n_folds))


def by_member(features: np.ndarray, n_members: int, n_classes: int) -> np.ndarray:
    """The members' probabilities among meta-features, as (rows, members, classes)."""
    return features[:, : n_members * n_classes].reshape(len(features), n_members, n_classes)


class Model(Protocol):
    def predict_proba(self, features: np.ndarray) -> np.ndarray:
        """One column for every class, including those that the training rows lacked."""

    def arrays(self) -> dict[str, np.ndarray]:
        """All that is needed to restore the model."""


class ExportableModel(ABC):
    """A model whose maths is written over `Ops`, and so serves prediction and export alike."""

    @abstractmethod
    def forward(self, ops: Ops, features: Tensor) -> Tensor:
        """From (rows, features) to (rows, classes) probabilities."""

    def predict_proba(self, features: np.ndarray) -> np.ndarray:
        return self.forward(NUMPY, features)


class LogitModel(ExportableModel):
    """The softmax of logits that are smooth in the features, as explanations need."""

    @abstractmethod
    def forward_logits(self, ops: Ops, features: Tensor) -> Tensor:
        """From (rows, features) to (rows, classes) logits."""

    def forward(self, ops: Ops, features: Tensor) -> Tensor:
        return ops.apply("softmax", self.forward_logits(ops, features))

    def logits(self, features: np.ndarray) -> np.ndarray:
        return self.forward_logits(NUMPY, features)


def combinations(grid: Grid) -> list[Parameters]:
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def positive_values(grid: Grid, name: str) -> list[float]:
    """A parameter's values, which must be numbers above zero."""
    values = [float(value) for value in grid[name]]
    if not values or not all(0 < value < np.inf for value in values):
        raise ValueError(f"{name} must be a finite number above zero.")
    return values


def grid_search(learner: "Learner", problem: Problem, grid: Grid) -> Parameters:
    """The combination with the lowest cross-validated log-loss."""
    candidates = combinations(grid)
    losses = np.zeros(len(candidates))
    for fit, held in problem.validation_splits() if grid else ():
        models = (learner.train(fit, parameters) for parameters in candidates)
        losses += [held.loss(model.predict_proba(held.features)) for model in models]
    return candidates[int(losses.argmin())]


@dataclass(frozen=True)
class Learner:
    """One way to turn features into class probabilities.

    Several threads may search and fit at once, inside `threads.one_blas_thread()`.

    `train` fits a model with given parameters, `restore` rebuilds one from its `arrays()`, and
    `searcher` chooses parameters from a grid. Callers use `search`, `fit` and `restore`.

    Example:
        >>> learner = stackfold.learners.get("logreg")
        >>> model = learner.fit(problem, learner.search(problem))
        >>> model.predict_proba(problem.features)  # (rows, classes)
    """

    name: str
    train: Callable[[Problem, Parameters], Model]
    restore: Callable[[Mapping[str, np.ndarray]], Model]
    #: The values to try for each parameter.
    grid: Grid = field(default_factory=dict)
    searcher: Callable[["Learner", Problem, Grid], Parameters] = grid_search
    #: The further parameters that a user's grid may name.
    options: Callable[[], Sequence[str]] = tuple
    #: Whether it only combines members' probabilities, and so cannot be a head.
    only_combines: bool = False
    #: A library that may fail to load, and is imported only when this learner is used.
    library: str | None = None
    #: To which of "onnx" and "keras" it exports. With any, its model is an `ExportableModel`.
    formats: tuple[str, ...] = ()
    #: Whether the least change in a feature can make its output jump, as with trees and votes.
    is_stepwise: bool = False

    def check(self, grid: Grid | None = None) -> None:
        """Refuse early what would fail later."""
        if self.library:
            try:
                importlib.import_module(self.library)
            except Exception as error:  # A missing native library raises whatever it likes.
                raise StackfoldError(
                    f"The learner {self.name} is not available, because {self.library} does not "
                    f"load ({first_line(error)}). On macOS, 'brew install libomp' usually mends it."
                ) from error
        for name in set(grid or {}) - set(self.grid):
            if name not in (options := self.options()):
                valid = {*self.grid, *options} or {"(it has none)"}
                raise StackfoldError(unknown_name(f"parameter of {self.name}", name, valid))

    def search(self, problem: Problem, grid: Grid | None = None) -> Parameters:
        """Choose parameters. `grid` replaces the values of those that it names."""
        self.check(grid)
        with self._running(f"The search grid of {self.name} does not work" if grid else ""):
            return self.searcher(self, problem, {**self.grid, **(grid or {})})

    def fit(self, problem: Problem, parameters: Parameters) -> Model:
        with self._running():
            return self.train(problem, parameters)

    @contextmanager
    def _running(self, failure: str = "") -> Iterator[None]:
        try:
            with one_blas_thread():
                yield
        except (ValueError, TypeError) as error:
            failure = failure or f"The learner {self.name} cannot be fitted to this data"
            raise StackfoldError(f"{failure}: {first_line(error)}") from error
