"""What a learner is given, and what it gives back."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np

from stackfold.partition import assign_folds, fold_rows

# A search stops taking folds once it has this many held-out rows: more would not change it.
_ENOUGH_HELD_OUT = 2000


@dataclass(frozen=True)
class Problem:
    """Labelled rows. For a meta-learner, the features are each member's probabilities in turn."""

    features: np.ndarray
    labels: np.ndarray
    units: np.ndarray
    n_classes: int
    seed: int

    def take(self, rows: np.ndarray) -> Self:
        return replace(
            self, features=self.features[rows], labels=self.labels[rows], units=self.units[rows]
        )

    def validation_splits(self, n_folds: int) -> Iterator[tuple[Self, Self]]:
        """Pairs of rows to fit on and rows to score, drawn from this problem alone."""
        held_out = 0
        for fit, held in fold_rows(assign_folds(self.labels, self.units, n_folds, self.seed)):
            yield self.take(fit), self.take(held)
            held_out += len(held)
            if held_out >= _ENOUGH_HELD_OUT:
                return


class Model(Protocol):
    def predict_proba(self, features: np.ndarray) -> np.ndarray:
        """One column for every class, including those that the training rows lacked."""

    def arrays(self) -> dict[str, np.ndarray]:
        """All that is needed to restore the model."""


@dataclass(frozen=True)
class Fitted:
    model: Model
    #: What cross-validation chose.
    parameters: dict[str, Any]


@dataclass(frozen=True)
class Learner:
    name: str
    fit: Callable[[Problem], Fitted]
    restore: Callable[[Mapping[str, np.ndarray]], Model]


def by_member(features: np.ndarray, n_classes: int) -> np.ndarray:
    """Meta-features as (rows, members, classes)."""
    return features.reshape(len(features), features.shape[1] // n_classes, n_classes)
