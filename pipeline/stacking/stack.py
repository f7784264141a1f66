"""The fitted second level: a meta-learner, its calibration and its decision rule.

Prediction imports this module, so it must not import SciPy or scikit-learn.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from .. import learners
from ..errors import StackfoldError
from ..learners.base import Learner, Model
from ..learners.ops import NUMPY, tempered
from ..tasks import SINGLE, Task
from .cascade import CascadeModel
from .conformal import Conformal
from .drift import measures_of
from .familiarity import FALSE_ALARMS
from .features import MetaFeatures
from .pooling import Groups, Pooling
from .records import MetaRecord

Arrays = Mapping[str, np.ndarray]

# Images x classes for which every fold's probabilities are held at once.
_BLOCK_CELLS = 500_000


@dataclass(frozen=True)
class Predictions:
    #: (images, classes).
    probabilities: np.ndarray
    #: In the form of the task's targets. Under a decision rule, not always the likeliest.
    labels: np.ndarray
    task: Task = SINGLE
    #: Whether each image is unlike the training images. `None` if the model cannot tell.
    unfamiliar: np.ndarray | None = None
    #: Whether a person should look at each image. `None` without `--accept`.
    refer: np.ndarray | None = None
    #: (images, classes) prediction sets, if they were asked for.
    sets: np.ndarray | None = None
    #: (images, measures) by which drift is found, if the model has baselines for them.
    measures: np.ndarray | None = None

    @property
    def confidence(self) -> np.ndarray:
        """The probability of each image's label."""
        return self.task.confidence(self.probabilities, self.labels)

    @classmethod
    def joined(cls, blocks: Sequence[Self]) -> Self:
        """The blocks' images, one block after another."""
        arrays = (name for name, value in vars(blocks[0]).items() if isinstance(value, np.ndarray))
        whole: dict[str, Any] = {n: np.concatenate([vars(b)[n] for b in blocks]) for n in arrays}
        return replace(blocks[0], **whole)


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
    #: `None` with several labels.
    conformal: Conformal | None
    #: For each fold, the arrays of the meta-learner that was fitted without it.
    fold_arrays: Mapping[int, Arrays]

    @property
    def classes(self) -> tuple[str, ...]:
        return self.record.classes

    @property
    def task(self) -> Task:
        return self.record.goal.task

    @property
    def stages(self) -> tuple[tuple[str, ...], ...]:
        """The members that run at each stage. Only a cascade has several."""
        return self.record.cascade.stages if self.record.cascade else (self.record.inputs,)

    def passes_on(self, stage: int, features: MetaFeatures) -> np.ndarray:
        """Whether each image needs the next stage, whose members may hold any probabilities."""
        assert isinstance(self.model, CascadeModel)
        return self.model.passes_on(stage, features.matrix(self.record.inputs, False))

    def predict(self, features: MetaFeatures, coverage: float | None = None) -> Predictions:
        """With a `coverage`, it adds prediction sets."""
        record, probabilities = self.record, self._probabilities(self.model, features)
        first = (*record.early_familiarity, record.familiarity)[0]
        measures = measures_of(features, self.stages[0][0], first)
        found = Predictions(
            probabilities,
            record.rule.decide(probabilities),
            self.task,
            self._unfamiliar(features),
            sets=self.prediction_sets(features, coverage) if coverage else None,
            measures=measures if record.baselines else None,
        )
        return self._with_referrals(found)

    def pool(self, of_images: np.ndarray, flags: np.ndarray | None, groups: Groups) -> Predictions:
        """One answer for each group, which is unfamiliar if most of its images have that flag."""
        pooling = self.record.pooling or Pooling(rule=self.record.rule)
        probabilities = pooling.probabilities(self.task, of_images, groups)
        unfamiliar = None if flags is None else groups.mean(flags[:, None]).ravel() > 0.5
        labels = pooling.rule.decide(probabilities)
        return self._with_referrals(Predictions(probabilities, labels, self.task, unfamiliar))

    def prediction_sets(self, features: MetaFeatures, coverage: float) -> np.ndarray:
        """Whether each class is in each image's set, which holds the truth that often.

        The set of an unfamiliar image is empty.
        """
        self.check_coverage(coverage)
        return self.prediction_sets_for(features, [coverage])[0]

    def prediction_sets_for(self, features: MetaFeatures, coverages: Sequence[float]) -> np.ndarray:
        """The (coverages, images, classes) sets, for little more than the cost of one coverage."""
        conformal = self._conformal()
        if self.record.familiarity:  # Those that are flagged in error use up some of the misses.
            coverages = [min(c + FALSE_ALARMS, (1 + c) / 2) for c in coverages]
        sets = np.empty((len(coverages), len(features), len(self.classes)), bool)
        step = max(1, _BLOCK_CELLS // len(self.classes))
        for start in range(0, len(features), step):
            block = features.take(slice(start, start + step))
            by_fold = {
                fold: self._probabilities(model, block.of_fold(fold))
                for fold, model in self._fold_models.items()
            }
            predictions = self.predict(block)
            labelled = np.arange(len(block)), predictions.labels
            for index, coverage in enumerate(coverages):
                found = conformal.sets(by_fold, coverage)
                # Otherwise a set of one class, which looks certain, could contradict the label.
                found[labelled] = found.any(axis=1)
                if predictions.unfamiliar is not None:
                    found[predictions.unfamiliar] = False
                sets[index, start : start + step] = found
        return sets

    def check_coverage(self, coverage: float) -> None:
        if not 0 < coverage < 1:
            raise StackfoldError("The coverage is a share between 0 and 1, such as 0.9.")
        self._conformal().check(coverage, self.classes)

    def arrays(self) -> dict[str, np.ndarray]:
        """With the record, all that `restore` needs."""
        parts = {
            "model": self.model.arrays(),
            "conformal": vars(self.conformal) if self.conformal else {},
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

        learner = own_learner or learners.get(record.learner, record.goal.task)
        learner.check()
        conformal = Conformal(**saved) if (saved := part("conformal.")) else None
        numbers = np.unique(conformal.folds).tolist() if conformal else []
        folds = {fold: part(f"fold{fold}.") for fold in numbers}
        return cls(record, learner, _restored(record, learner, part("model.")), conformal, folds)

    @cached_property
    def _fold_models(self) -> dict[int, Model]:
        """Restored only when sets are asked for, since some learners are refitted to load."""
        return {k: _restored(self.record, self.learner, a) for k, a in self.fold_arrays.items()}

    def _conformal(self) -> Conformal:
        if self.conformal is None:
            raise StackfoldError(
                "--coverage gives a set that holds an image's one true class, so it does not apply "
                "to multi-label data."
            )
        return self.conformal

    def _unfamiliar(self, features: MetaFeatures) -> np.ndarray | None:
        """In a cascade, the members that have run for an image are the ones that judge it."""
        record, distances = self.record, features.distances
        if not record.familiarity or (flags := record.familiarity.flags(distances)) is None:
            return None
        for stage, early in reversed([*enumerate(record.early_familiarity)]):
            is_far = early.score(NUMPY, distances) > early.threshold
            flags = np.where(self.passes_on(stage, features), flags, is_far)
        return flags

    def _with_referrals(self, found: Predictions) -> Predictions:
        if not (acceptance := self.record.acceptance):
            return found
        return replace(found, refer=acceptance.refers(found.confidence, found.unfamiliar))

    def _probabilities(self, model: Model, features: MetaFeatures) -> np.ndarray:
        matrix = features.matrix(self.record.inputs, self.record.image_features)
        return tempered(NUMPY, model.predict_proba(matrix), self.record.temperature, self.task)


def _restored(record: MetaRecord, learner: Learner, arrays: Arrays) -> Model:
    if record.cascade:
        return CascadeModel.restore(arrays, learner, record.goal.task)
    return learner.restore(arrays)
