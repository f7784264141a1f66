"""The meta-features: the members' probabilities side by side, then any image features."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from ..data.partition import assign_folds
from ..learners import ops
from ..learners.base import Problem
from ..tasks import SINGLE, Task

#: In place of a fold's number: the mean of all folds' models.
ALL_FOLDS = -1

_INNER_FOLDS = 5


@dataclass(frozen=True)
class MetaFeatures:
    """What the members say about some images.

    Example:
        >>> MetaFeatures({"mobilenetv2": np.array([[0.9, 0.1], [0.3, 0.7]])})
    """

    #: Each member's (images, classes) probabilities.
    members: Mapping[str, np.ndarray]
    #: (images, features) of colour, texture and size.
    image_features: np.ndarray | None = None
    #: The (folds, images, classes) probabilities of each fold's own model, which prediction sets
    #: need. Imported members and out-of-fold rows have none.
    by_fold: Mapping[str, np.ndarray] = field(default_factory=dict)
    #: Each image's squared distance to the nearest training image, by member. See `Neighbours`.
    distances: Mapping[str, np.ndarray] = field(default_factory=dict)
    #: The (images, dimensions) in which those are measured. Only a `Predictor` gives them.
    embeddings: Mapping[str, np.ndarray] = field(default_factory=dict)
    #: (images, measures) of light and colour in some members' pixels. See `drift.appearance`.
    appearance: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(next(iter(self.members.values())))

    def matrix(self, names: Sequence[str], with_image_features: bool) -> np.ndarray:
        parts = [self.members[name] for name in names]
        if with_image_features and self.image_features is not None:
            parts.append(self.image_features)
        return np.hstack(parts)

    def mean(self, names: Collection[str]) -> np.ndarray:
        """The plain mean of these members' probabilities."""
        return ops.mean(ops.NUMPY, [self.members[name] for name in names])

    def of_fold(self, fold: int) -> "MetaFeatures":
        """What one fold's models say, as far as that is known."""
        own = {} if fold == ALL_FOLDS else {name: p[fold] for name, p in self.by_fold.items()}
        return MetaFeatures({**self.members, **own}, self.image_features)

    def take(self, rows: np.ndarray | slice) -> "MetaFeatures":
        return MetaFeatures(
            {name: p[rows] for name, p in self.members.items()},
            None if self.image_features is None else self.image_features[rows],
            {name: p[:, rows] for name, p in self.by_fold.items()},
            {name: d[rows] for name, d in self.distances.items()},
            {name: e[rows] for name, e in self.embeddings.items()},
            {name: a[rows] for name, a in self.appearance.items()},
        )

    @classmethod
    def joined(cls, blocks: Sequence["MetaFeatures"]) -> "MetaFeatures":
        """The blocks' images, one block after another."""
        first = blocks[0]
        extras = [block.image_features for block in blocks if block.image_features is not None]
        return cls(
            {name: np.vstack([b.members[name] for b in blocks]) for name in first.members},
            np.vstack(extras) if extras else None,
            {name: np.concatenate([b.by_fold[name] for b in blocks], 1) for name in first.by_fold},
            {n: np.concatenate([b.distances[n] for b in blocks]) for n in first.distances},
            {n: np.vstack([b.embeddings[n] for b in blocks]) for n in first.embeddings},
            {n: np.vstack([b.appearance[n] for b in blocks]) for n in first.appearance},
        )


@dataclass(frozen=True)
class OutOfFold:
    """The training rows, each predicted by members that never saw it.

    This is all that a meta-learner learns from. It holds nothing of the test set.
    """

    features: MetaFeatures
    #: The task's targets.
    labels: np.ndarray
    #: Rows of one unit, such as a patient, are not independent.
    units: np.ndarray
    folds: np.ndarray
    classes: tuple[str, ...]
    seed: int
    task: Task = SINGLE
    #: The name of each row's group, if there are groups.
    groups: Sequence[str] = ()

    @property
    def n_folds(self) -> int:
        return len(np.unique(self.folds))

    @property
    def strata(self) -> np.ndarray:
        return self.task.strata(self.labels)

    @property
    def share_unseen(self) -> float:
        """Of the rows, those whose class lies in one fold, so that their members never saw it."""
        if self.task.has_several:
            return 0.0
        in_folds = np.unique(np.column_stack([self.labels, self.folds]), axis=0)[:, 0]
        return float(np.mean(np.bincount(in_folds)[self.labels] == 1))

    def problem(self, names: Sequence[str], with_image_features: bool = False) -> Problem:
        features = self.features.matrix(names, with_image_features)
        return Problem(features, self.labels, self.units, len(self.classes), self.seed, len(names))

    def take(self, rows: np.ndarray) -> Self:
        columns = {name: getattr(self, name)[rows] for name in ("labels", "units", "folds")}
        groups = [self.groups[row] for row in rows.tolist()] if self.groups else ()
        return replace(self, features=self.features.take(rows), groups=groups, **columns)

    def splittable(self) -> Self:
        """The same rows in several folds. One fold of a two-fold run has to be split anew."""
        if np.ptp(self.folds):
            return self
        # A lone unit can only be split image by image, and a lone image only from its copy.
        if len(self.units) == 1:
            return self.take(np.zeros(2, np.int64)).splittable()
        units = self.units if np.ptp(self.units) else np.arange(len(self.units))
        folds = assign_folds(self.strata, units, _INNER_FOLDS, self.seed)
        return replace(self, units=units, folds=folds)
