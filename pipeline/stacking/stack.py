"""The fitted second level: a meta-learner, its calibration and its decision rule.

Prediction imports this module, so it must not import SciPy or scikit-learn.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from .. import learners
from ..learners.base import Learner, Model
from ..learners.ops import NUMPY, tempered
from .conformal import Conformal
from .features import MetaFeatures
from .records import MetaRecord

Arrays = Mapping[str, np.ndarray]

# Images x classes for which every fold's probabilities are held at once.
_BLOCK_CELLS = 500_000


@dataclass(frozen=True)
class Predictions:
    #: (images, classes).
    probabilities: np.ndarray
    #: Each image's index into the classes. Under a decision rule it need not be the likeliest.
    labels: np.ndarray

    @property
    def confidence(self) -> np.ndarray:
        """The probability of each image's label."""
        return self.probabilities[np.arange(len(self.labels)), self.labels]


@dataclass(frozen=True, eq=False)
class Stack:
    """Turns the members' probabilities into the stack's, and those into labels.

    Example:
        >>> stack = fit_stack(oof, MetaSettings()).stack
        >>> stack.predict(features).labels  # (images,)
        >>> stack.prediction_sets(features, coverage=0.9)  # (images, classes)
        >>> again = Stack.restore(stack.record, stack.arrays())
    """

    record: MetaRecord
    learner: Learner
    #: Fitted on all out-of-fold rows.
    model: Model
    conformal: Conformal
    #: For each fold, the arrays of the meta-learner that was fitted without it.
    fold_arrays: Mapping[int, Arrays]

    @property
    def classes(self) -> tuple[str, ...]:
        return self.record.classes

    def predict(self, features: MetaFeatures) -> Predictions:
        probabilities = self._probabilities(self.model, features)
        return Predictions(probabilities, self.record.rule.decide(probabilities))

    def prediction_sets(self, features: MetaFeatures, coverage: float) -> np.ndarray:
        """Whether each class is in each image's set, which holds the truth that often."""
        return self.prediction_sets_for(features, [coverage])[0]

    def prediction_sets_for(self, features: MetaFeatures, coverages: Sequence[float]) -> np.ndarray:
        """The (coverages, images, classes) sets, for little more than the cost of one coverage."""
        sets = np.empty((len(coverages), len(features), len(self.classes)), bool)
        step = max(1, _BLOCK_CELLS // len(self.classes))
        for start in range(0, len(features), step):
            block = features.take(slice(start, start + step))
            by_fold = {
                fold: self._probabilities(model, block.of_fold(fold))
                for fold, model in self._fold_models.items()
            }
            labelled = np.arange(len(block)), self.predict(block).labels
            for index, coverage in enumerate(coverages):
                found = self.conformal.sets(by_fold, coverage)
                # Otherwise a set of one class, which looks certain, could contradict the label.
                found[labelled] = found.any(axis=1)
                sets[index, start : start + step] = found
        return sets

    def arrays(self) -> dict[str, np.ndarray]:
        """With the record, all that `restore` needs."""
        parts = {
            "model": self.model.arrays(),
            "conformal": vars(self.conformal),
            **{f"fold{fold}": arrays for fold, arrays in self.fold_arrays.items()},
        }
        return {f"{part}.{name}": a for part, arrays in parts.items() for name, a in arrays.items()}

    @classmethod
    def restore(
        cls, record: MetaRecord, arrays: Arrays, own_learner: Learner | None = None
    ) -> Self:
        """`own_learner` stands in for one that is not in the registry."""

        def part(prefix: str) -> dict[str, np.ndarray]:
            return {n.removeprefix(prefix): a for n, a in arrays.items() if n.startswith(prefix)}

        learner = own_learner or learners.get(record.learner)
        learner.check()
        conformal = Conformal(**part("conformal."))
        folds = {fold: part(f"fold{fold}.") for fold in np.unique(conformal.folds).tolist()}
        return cls(record, learner, learner.restore(part("model.")), conformal, folds)

    @cached_property
    def _fold_models(self) -> dict[int, Model]:
        """Restored only when sets are asked for, since some learners are refitted to load."""
        return {fold: self.learner.restore(arrays) for fold, arrays in self.fold_arrays.items()}

    def _probabilities(self, model: Model, features: MetaFeatures) -> np.ndarray:
        matrix = features.matrix(self.record.inputs, self.record.image_features)
        return tempered(NUMPY, model.predict_proba(matrix), self.record.temperature)
