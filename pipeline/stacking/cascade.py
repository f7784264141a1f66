"""A cascade: cheap members answer where they are sure, and costly ones only run where they doubt.

It is a model like any other, from all members' probabilities to the final ones. So whatever scores,
calibrates or exports a stack does the same for a cascade, and only the predictor skips members.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from .. import learners
from ..learners.base import ExportableModel, Learner, Model
from ..learners.ops import NUMPY, Ops, Tensor, tempered, weighted_sum
from ..tasks import Task

#: Combines and calibrates the members of each early stage.
STAGE_LEARNER = "tied"


def doubt(ops: Ops, probabilities: Tensor, n_classes: int) -> Tensor:
    """The Gini impurity, as one column. It is 0 for a certain answer, in any task."""
    terms = ops.apply("multiply", probabilities, ops.affine(probabilities, -1.0, 1.0))
    return ops.dense(terms, np.ones((n_classes, 1)), np.zeros(1))


@dataclass(frozen=True)
class Stage:
    model: Model
    #: (parts, 2): where each part of the meta-features that it reads starts and stops.
    spans: np.ndarray

    def forward(self, ops: Ops, features: Tensor) -> Tensor:
        own = ops.concatenate([ops.columns(features, *span) for span in self.spans.tolist()])
        if isinstance(self.model, ExportableModel):
            return self.model.forward(ops, own)
        return self.model.predict_proba(own)


@dataclass(frozen=True)
class CascadeModel(ExportableModel):
    """The first early stage whose doubt is under its threshold answers, or else the last stage."""

    stages: Sequence[Stage]
    #: One for each stage but the last.
    thresholds: np.ndarray
    #: Calibrates the last stage, which is the whole stack.
    temperature: float
    task: Task

    def forward(self, ops: Ops, features: Tensor) -> Tensor:
        *early, last = (stage.forward(ops, features) for stage in self.stages)
        return self._pick(ops, early, [*early, tempered(ops, last, self.temperature, self.task)])

    def of_answering_stage(self, ops: Ops, features: Tensor, values: Sequence[Tensor]) -> Tensor:
        """Of each stage's (images, columns) values, the rows for which that stage answers."""
        return self._pick(ops, [stage.forward(ops, features) for stage in self.stages[:-1]], values)

    def passes_on(self, index: int, features: np.ndarray) -> np.ndarray:
        """Whether an early stage leaves each image to the next. It reads only its own members."""
        return self._choice(NUMPY, index, self.stages[index].forward(NUMPY, features))[:, 0] == 1

    def arrays(self) -> dict[str, np.ndarray]:
        arrays = {"thresholds": self.thresholds, "temperature": np.array([self.temperature])}
        for index, stage in enumerate(self.stages):
            arrays[f"spans{index}"] = stage.spans
            arrays |= {f"{index}/{name}": a for name, a in stage.model.arrays().items()}
        return arrays

    @classmethod
    def restore(cls, arrays: Mapping[str, np.ndarray], last: Learner, task: Task) -> Self:
        early, stages = [learners.get(STAGE_LEARNER, task)] * len(arrays["thresholds"]), []
        for index, learner in enumerate([*early, last]):
            start = f"{index}/"
            own = {n.removeprefix(start): a for n, a in arrays.items() if n.startswith(start)}
            stages.append(Stage(learner.restore(own), arrays[f"spans{index}"]))
        return cls(stages, arrays["thresholds"], float(arrays["temperature"][0]), task)

    def _pick(self, ops: Ops, opinions: Sequence[Tensor], values: Sequence[Tensor]) -> Tensor:
        picked = values[-1]
        for index in reversed(range(len(opinions))):
            choice = self._choice(ops, index, opinions[index])
            parts = (
                ops.apply("multiply", part, ops.columns(choice, column, column + 1))
                for column, part in enumerate((picked, values[index]))
            )
            picked = weighted_sum(ops, parts, (1, 1))
        return picked

    def _choice(self, ops: Ops, index: int, probabilities: Tensor) -> Tensor:
        """(1, 0) to pass an image on, and (0, 1) to answer."""
        start, stop = self.stages[0].spans[0].tolist()  # One member's columns are the classes.
        found = doubt(ops, probabilities, stop - start)
        threshold = ops.affine(found, 0.0, float(self.thresholds[index]))
        return ops.one_hot_of_largest(ops.concatenate([found, threshold]), 2)
