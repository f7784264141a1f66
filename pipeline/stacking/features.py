"""The meta-features: the members' probabilities side by side, then any image features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..data.dataset import Dataset
from ..learners.base import Problem
from ..store.run import Run


@dataclass(frozen=True)
class MetaFeatures:
    """What the first level says about some images."""

    members: Mapping[str, np.ndarray]
    image_features: np.ndarray | None = None

    def matrix(self, names: Sequence[str], with_image_features: bool) -> np.ndarray:
        parts = [self.members[name] for name in names]
        if with_image_features and self.image_features is not None:
            parts.append(self.image_features)
        return np.hstack(parts)

    @classmethod
    def joined(cls, blocks: Sequence["MetaFeatures"]) -> "MetaFeatures":
        members = {name: np.vstack([b.members[name] for b in blocks]) for name in blocks[0].members}
        extras = [block.image_features for block in blocks if block.image_features is not None]
        return cls(members, np.vstack(extras) if extras else None)

    def take(self, rows: np.ndarray) -> "MetaFeatures":
        extra = None if self.image_features is None else self.image_features[rows]
        return MetaFeatures({name: p[rows] for name, p in self.members.items()}, extra)


@dataclass(frozen=True)
class OutOfFold:
    """All that a meta-learner ever sees. It holds nothing of the test set."""

    evidence: MetaFeatures
    labels: np.ndarray
    units: np.ndarray
    folds: np.ndarray
    classes: tuple[str, ...]
    seed: int

    def problem(self, names: Sequence[str], with_image_features: bool = False) -> Problem:
        features = self.evidence.matrix(names, with_image_features)
        return Problem(features, self.labels, self.units, len(self.classes), self.seed, len(names))

    def take(self, rows: np.ndarray) -> Self:
        columns = {name: getattr(self, name)[rows] for name in ("labels", "units", "folds")}
        return replace(self, evidence=self.evidence.take(rows), **columns)


def load(
    run: Run, dataset: Dataset, names: Sequence[str], white_level: float | None
) -> tuple[OutOfFold, MetaFeatures]:
    """The saved features of the training rows, and of the test rows."""
    members = {name: run.features(name).read(dataset) for name in names}
    extra = run.image_features(white_level)
    on_train, on_test = (None, None) if extra is None else np.split(extra, [len(dataset.train)])
    train = dataset.train
    evidence = MetaFeatures({name: member.oof for name, member in members.items()}, on_train)
    return (
        OutOfFold(
            evidence, train.labels, train.units, train.folds, dataset.classes, run.config().seed
        ),
        MetaFeatures({name: member.test for name, member in members.items()}, on_test),
    )
