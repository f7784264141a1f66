"""One answer for a group, such as a patient, from the probabilities of its images."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from ..learners.ops import NUMPY
from ..tasks import Task
from ..tasks.base import as_matrix
from ..tasks.rule import DecisionRule
from .decision import Goal

_CORRELATIONS = (1.0, 0.8, 0.6, 0.45, 0.3, 0.2, 0.1, 0.05, 0.0)
# A few groups with several labels are slips. More mean that the label is the image's own.
_LEAST_WITH_ONE_LABEL = 0.8


@dataclass(frozen=True)
class Groups:
    """Images by group, in the order in which the groups first appear."""

    #: Each image's group, and each group's first image.
    index: np.ndarray
    first: np.ndarray

    @classmethod
    def named(cls, names: Sequence[str]) -> Self:
        """Letter case does not count, and an image without a name stands alone."""
        numbers: dict[object, int] = {}
        keys = (name.casefold() or row for row, name in enumerate(names))
        index = np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)
        return cls(index, np.unique(index, return_index=True)[1])

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.index)

    def mean(self, values: np.ndarray) -> np.ndarray:
        """From (images, columns) to (groups, columns)."""
        sums = np.zeros((len(self.first), values.shape[1]))
        np.add.at(sums, self.index, values)
        return sums / self.sizes[:, None]

    def have_one_label(self, targets: np.ndarray) -> np.ndarray:
        differs = as_matrix(targets != targets[self.first][self.index]).any(axis=1)
        return np.bincount(self.index, differs) == 0


class Pooling(BaseModel):
    """Adds up the evidence of a group's images, as far as they do not repeat each other.

    n images with a correlation r are worth n / (1 + (n - 1) r) independent ones. The defaults take
    the mean of the logits.
    """

    model_config = ConfigDict(frozen=True)

    rule: DecisionRule
    correlation: float = 1.0
    #: Each class's logit before anything is seen, among images and among groups.
    image_prior: tuple[float, ...] = (0.0,)
    group_prior: tuple[float, ...] = (0.0,)

    def probabilities(self, task: Task, of_images: np.ndarray, groups: Groups) -> np.ndarray:
        """(groups, classes)."""
        worth = groups.sizes / (1 + (groups.sizes - 1) * self.correlation)
        evidence = groups.mean(task.logits(of_images)) - self.image_prior
        return NUMPY.apply(task.link, worth[:, None] * evidence + self.group_prior)

    @classmethod
    def fit(
        cls,
        goal: Goal,
        targets: np.ndarray,
        held_out: np.ndarray,
        groups: Groups,
        classes: Sequence[str],
        n_folds: int,
    ) -> Self:
        """Calibrated on the out-of-fold probabilities of the groups that have one label."""
        task, kept = goal.task, groups.have_one_label(targets)
        truth = targets[groups.first][kept]
        plain = cls(
            rule=task.plain_rule,
            image_prior=_prior(task, targets, len(classes)),
            group_prior=_prior(task, truth, len(classes)),
        )
        if not kept.any():
            return plain
        # As if one more group had been a guess, so that a few flawless ones do not make it certain.
        doubt = 1 / (len(truth) + 2)

        def loss(pooling: Self) -> float:
            found = pooling.probabilities(task, held_out, groups)[kept]
            guesses = -np.mean(
                [np.log(p + 1e-7).mean() for *_, p in task.questions(truth, found) if len(p)]
            )
            return (1 - doubt) * task.log_loss(truth, found) + doubt * float(guesses)

        best = min((plain.model_copy(update={"correlation": r}) for r in _CORRELATIONS), key=loss)
        found = best.probabilities(task, held_out, groups)[kept]
        return best.model_copy(update={"rule": goal.fit_rule(truth, found, classes, n_folds)})


def label_belongs_to_group(names: Sequence[str], targets: np.ndarray) -> bool:
    """Whether most images lie in groups, and nearly all of those have one label."""
    if 2 * sum(map(bool, names)) < len(targets):
        return False
    groups = Groups.named(names)
    has_one = groups.have_one_label(targets)[groups.sizes > 1]
    return bool(len(has_one) and has_one.mean() >= _LEAST_WITH_ONE_LABEL)


def _prior(task: Task, targets: np.ndarray, n_classes: int) -> tuple[float, ...]:
    return tuple(task.logits(task.shares(targets, n_classes, added=1)).tolist())
