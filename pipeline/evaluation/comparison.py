"""Whether one model's labels are better than another's, by the paired test."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..stacking.decision import Goal
from ..stacking.intervals import count_groups
from .significance import SIGNIFICANCE, paired_p_value


@dataclass(frozen=True)
class LabelledImages:
    """Images to compare on, with an entry for each in every field."""

    digests: Sequence[str]
    labels: Sequence[str]
    units: np.ndarray


@dataclass(frozen=True)
class ModelComparison:
    """Our model against another, on the images for which both have an answer."""

    other: str
    #: The name of the score.
    score: str
    ours: float
    theirs: float
    p_value: float
    n_images: int
    n_groups: int
    #: The images that the other was trained on, or has no answer for.
    n_skipped: int
    #: The images that only ours gets right, and those that only the other does.
    n_fixed: int
    n_broken: int

    @property
    def gain(self) -> float:
        return self.ours - self.theirs

    @property
    def is_clear(self) -> bool:
        return self.p_value < SIGNIFICANCE


def compare_labels(
    images: LabelledImages,
    ours: Mapping[str, str],
    theirs: Mapping[str, str],
    other: str,
    goal: Goal,
    classes: Sequence[str],
) -> ModelComparison | None:
    """Labels are text, by the image's digest, so the sides may know different classes.

    Returns `None` if they share no image.
    """
    rows = [row for row, digest in enumerate(images.digests) if digest in ours and digest in theirs]
    if not rows:
        return None
    task, units = goal.task, images.units[rows]
    columns = [[images.labels[row] for row in rows]]
    columns += [[side[images.digests[row]] for row in rows] for side in (ours, theirs)]
    every = list(dict.fromkeys([*classes, *task.classes_in(x for c in columns for x in c)]))
    if len(every) > len(classes):  # A grade that we do not know has to find its place.
        every = list(task.ordered(every, ()))
    truth, *answers = (task.encode(column, every) for column in columns)
    first, second = (goal.credit_to_compare(truth, answer, every) for answer in answers)
    we_hit, they_hit = (task.hits(truth, answer) for answer in answers)
    return ModelComparison(
        other=other,
        score="mean of recall and specificity" if goal.recall else goal.headline,
        ours=first.value,
        theirs=second.value,
        p_value=paired_p_value(first, second, units),
        n_images=len(rows),
        n_groups=count_groups(units),
        n_skipped=len(images.digests) - len(rows),
        n_fixed=int((we_hit & ~they_hit).sum()),
        n_broken=int((they_hit & ~we_hit).sum()),
    )
