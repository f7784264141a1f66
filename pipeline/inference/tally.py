"""What `predict` says at the end: the counts, the doubts, and whether the images have drifted."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from ..report.layout import table
from ..stacking.drift import FEWEST_IMAGES, MEASURES, find_shifts
from ..stacking.records import MetaRecord
from ..tasks import Task
from ..tasks.multilabel import NONE
from .tables import Answer


@dataclass
class Tally:
    """Counts answers in memory that does not grow with them. `record` is that of any stack."""

    task: Task
    record: MetaRecord | None
    #: What one answer is for.
    noun: str
    size: int = 0
    _labels: Counter[str] = field(default_factory=Counter)
    _referred: Counter[str] = field(default_factory=Counter)
    _flags: Counter[str] = field(default_factory=Counter)
    #: Of the images: how many have each likeliest class, and the sum of each measure of drift.
    _likeliest: Counter[int] = field(default_factory=Counter)
    _sums: np.ndarray = field(default_factory=lambda: np.zeros(len(MEASURES)))

    def count(self, answer: Answer) -> None:
        self.size += 1
        names = self.task.parts(answer.label) or [NONE]
        self._labels.update(names)
        self._referred.update(names if answer.refer else ())
        held = answer.prediction_set
        flags = {
            "Referred to a person": answer.refer,
            "Without exactly one class in their set": None if held is None else len(held) != 1,
            "Unfamiliar": answer.unfamiliar,
        }
        self._flags.update({name: int(flag) for name, flag in flags.items() if flag is not None})

    def measured(self, answer: Answer) -> Answer:
        """Adds one image to the test for drift."""
        if answer.measures:
            self._likeliest[int(np.argmax(answer.probabilities))] += 1
            self._sums += answer.measures
        return answer

    def summary(self) -> str:
        width = 3 if self.record and self.record.acceptance else 2
        rows = [
            (name, f"{n:,}", f"{self._referred[name]:,}") for name, n in self._labels.most_common()
        ]
        lines = [table([row[:width] for row in [("label", f"{self.noun}s", "referred"), *rows]])]
        lines += [f"{name}: {n:,} ({n / self.size:.1%})" for name, n in self._flags.items()]
        if self.record:
            lines += [*self._decisions(self.record), *self._drift(self.record)]
        return "\n".join(lines)

    def _decisions(self, record: MetaRecord) -> list[str]:
        if not (record.acceptance and record.goal.recall and (positive := record.goal.positive)):
            return []
        check, reject = self._referred.total(), self._labels[positive] - self._referred[positive]
        return [f"Pass {self.size - check - reject:,}, check {check:,}, reject {reject:,}."]

    def _drift(self, record: MetaRecord) -> list[str]:
        if (n_images := self._likeliest.total()) < FEWEST_IMAGES:
            return []
        counts = np.array([self._likeliest[index] for index in range(len(record.classes))])
        if not (shifts := find_shifts(record.baselines, self._sums / n_images, counts)):
            return ["No drift from the training images was found."]
        return [
            f"These images have drifted from the training images: {', '.join(shifts)}. "
            "The model's scores may not hold. Label a few, and check with 'evaluate --data'."
        ]
