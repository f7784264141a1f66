"""The meta-features: the finished members' probabilities, side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from stackfold.data.dataset import Dataset
from stackfold.learners.base import Learner, Problem
from stackfold.partition import fold_rows
from stackfold.store.features import Predictions
from stackfold.store.run import Run


@dataclass(frozen=True)
class MetaFeatures:
    dataset: Dataset
    members: dict[str, Predictions]
    seed: int

    @classmethod
    def load(cls, run: Run, names: Sequence[str]) -> Self:
        dataset = run.dataset()
        members = {name: run.features(name).read(dataset) for name in names}
        return cls(dataset, members, run.config().seed)

    @property
    def problem(self) -> Problem:
        """The out-of-fold rows: all that a meta-learner ever sees."""
        train = self.dataset.train
        oof = np.hstack([member.oof for member in self.members.values()])
        return Problem(oof, train.labels, train.units, len(self.dataset.classes), self.seed)

    @property
    def test(self) -> np.ndarray:
        return np.hstack([member.test for member in self.members.values()])

    def cross_validate(self, learner: Learner) -> np.ndarray:
        """Each training row's probabilities, from a meta-learner tuned and fitted without it."""
        problem = self.problem
        probabilities = np.empty((len(problem.labels), problem.n_classes))
        for fit, held in fold_rows(self.dataset.train.folds):
            model = learner.fit(problem.take(fit)).model
            probabilities[held] = model.predict_proba(problem.features[held])
        return probabilities
