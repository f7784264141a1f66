"""The types that carry labelled images from a source to training."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from ..errors import count
from ..tasks import SINGLE, Task
from ..utils.hashing import fingerprint

TRAIN = "train"
VALIDATION = "validation"
TEST = "test"


@dataclass(frozen=True)
class Row:
    """An image as its source lists it. What the source does not give is empty."""

    id: str
    path: Path
    label: str = ""
    group: str = ""
    split: str = ""
    fold: str = ""
    #: The hash of the file's content, once it has been read.
    digest: str = ""
    #: Why the user's patterns leave it out.
    skipped: str = ""
    #: All else that the source says of it, by name: columns, folder levels and parts of its name.
    fields: Mapping[str, str] = field(default_factory=dict, compare=False)
    #: Whether `label` is a set of labels, as `tasks.multilabel.join` writes it.
    is_multilabel: bool = False
    #: Whether it got its first label in corrections.csv, and so is not drawn for the test set.
    is_added: bool = False


class Exclusion(NamedTuple):
    id: str
    reason: str


class Correction(NamedTuple):
    """An image's label in the data and in corrections.csv. Either is empty if it has none there."""

    id: str
    before: str
    after: str


@dataclass(frozen=True)
class Sample:
    """A readable, labelled image with its place in the split."""

    id: str
    label: str
    group: str
    split: str
    fold: int | None
    digest: str
    #: The number of its group. An image that stands alone has a number too, but no name.
    unit: int


@dataclass(frozen=True)
class Split:
    """The training or the test samples, as columns. `labels` are the task's targets."""

    ids: tuple[str, ...]
    digests: tuple[str, ...]
    labels: np.ndarray
    folds: np.ndarray
    units: np.ndarray
    #: The name of each sample's group, which is empty if it stands alone.
    groups: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.ids)


@dataclass(frozen=True)
class Dataset:
    classes: tuple[str, ...]
    samples: tuple[Sample, ...]
    task: Task = SINGLE

    @cached_property
    def train(self) -> Split:
        return self._columns(sample for sample in self.samples if sample.split == TRAIN)

    @cached_property
    def test(self) -> Split:
        return self._columns(sample for sample in self.samples if sample.split == TEST)

    @property
    def scored(self) -> Split:
        """The test set or, where there is none, the training set, which is cross-validated."""
        return self.test if len(self.test) else self.train

    @property
    def n_folds(self) -> int:
        return int(self.train.folds.max()) + 1

    @property
    def has_groups(self) -> bool:
        return any(sample.group for sample in self.samples)

    @cached_property
    def fingerprint(self) -> str:
        """Covers all that a member depends on. That leaves out the test labels."""
        train = self.train
        columns = [column.tolist() for column in (train.labels, train.folds, train.units)]
        task = [] if self.task == SINGLE else [self.task.name]
        return fingerprint([self.classes, train.digests, columns, self.test.digests, *task])

    def _columns(self, chosen: Iterable[Sample]) -> Split:
        samples = list(chosen)
        return Split(
            ids=tuple(sample.id for sample in samples),
            digests=tuple(sample.digest for sample in samples),
            labels=self.task.encode([sample.label for sample in samples], self.classes),
            folds=np.array([sample.fold or 0 for sample in samples], dtype=np.int64),
            units=np.array([sample.unit for sample in samples], dtype=np.int64),
            groups=tuple(sample.group for sample in samples),
        )


class Grouping(BaseModel):
    """Which images were tied into groups, and on what evidence."""

    model_config = ConfigDict(frozen=True)

    #: The user named the groups, they were looked for, or neither.
    source: Literal["given", "found", "none"]
    #: The images that share a group with another, the number of such groups, and the largest.
    n_tied: int
    n_groups: int
    largest: int
    evidence: tuple[str, ...]
    #: A sentence for each reason why images that seem related were not tied.
    given_up: tuple[str, ...] = ()
    #: The fields that are groups, and the pixels, the surest first. `None` if not looked for.
    fields: tuple[str, ...] | None = None
    #: False if most scored images lie in sets of one class that could not be kept whole, as with
    #: one clip for each class. `parted` then names those sets, and `parted_by` their field.
    has_true_score: bool = True
    parted: tuple[str, ...] = ()
    parted_by: str = ""
    #: All of that in one line, for the user.
    summary: str

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        """Describe a dataset that was saved without a `Grouping`, so its groups were given."""
        units = [sample.unit for sample in dataset.samples]
        if dataset.has_groups:
            return cls.describe("given", units, ["the given groups"])
        return cls.describe("none", units, ["copies"])

    @classmethod
    def describe(
        cls,
        source: Literal["given", "found", "none"],
        units: Sequence[int],
        evidence: Sequence[str],
        given_up: Sequence[str] = (),
        **facts: Any,
    ) -> Self:
        sizes = [size for size in Counter(units).values() if size > 1]
        if sizes:
            summary = (
                f"Tied {sum(sizes):,} of {count(len(units), 'image')} into "
                f"{count(len(sizes), 'group')} (the largest has {max(sizes):,}), "
                f"by {', '.join(evidence)}."
            )
        elif given_up:
            summary = "Found related images, but tied none."
        else:
            summary = {
                "given": "No two images share a group.",
                "found": "No two of these images seem related by a column, folder, name or pixels.",
                "none": "Every image is taken as independent.",
            }[source]
        return cls(
            source=source,
            n_tied=sum(sizes),
            n_groups=len(sizes),
            largest=max(sizes, default=1),
            evidence=tuple(evidence) if sizes else (),
            given_up=tuple(given_up),
            summary=" ".join([summary, *given_up]),
            **facts,
        )
