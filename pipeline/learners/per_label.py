"""Makes any learner multi-label: it answers yes or no for each label on its own (binary relevance).

An image whose answer for a label is unknown is left out of that label's problem.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..tasks import UNKNOWN, Task
from .base import ExportableModel, Grid, Learner, Model, Parameters, Problem
from .logistic import LinearModel
from .ops import NUMPY, Ops, Tensor

#: Under this name, the parameters hold those of each label.
BY_LABEL = "by_label"


@dataclass(frozen=True)
class PerLabelModel(ExportableModel):
    """A two-class model for each label, whose second column is that label's probability."""

    parts: Sequence[Model]
    #: As in `Problem`, and the number of features that follow the members' probabilities.
    n_members: int = 0
    n_others: int = 0

    def forward(self, ops: Ops, features: Tensor) -> Tensor:
        columns = []
        for label, part in enumerate(self.parts):
            own = _features_of(ops, features, label, len(self.parts), self.n_members, self.n_others)
            if isinstance(part, ExportableModel):
                columns.append(ops.columns(part.forward(ops, own), 1, 2))
            else:
                columns.append(part.predict_proba(own)[:, 1:])
        return ops.concatenate(columns)

    def arrays(self) -> dict[str, np.ndarray]:
        return {
            "shape": np.array([len(self.parts), self.n_members, self.n_others]),
            **{
                f"{label}:{name}": array
                for label, part in enumerate(self.parts)
                for name, array in part.arrays().items()
            },
        }


def for_task(learner: Learner, task: Task) -> Learner:
    if not task.has_several:
        return learner
    return replace(
        learner,
        train=partial(_train, learner),
        restore=partial(_restore, learner),
        searcher=partial(_search, learner),
    )


def parts_of(model: Model) -> Sequence[Model]:
    return model.parts if isinstance(model, PerLabelModel) else [model]


def as_layer(head: Model) -> LinearModel:
    """A logistic head as the weights of one Dense layer, with a logit for each class."""
    parts = [LinearModel.restore(part.arrays()) for part in parts_of(head)]
    if not isinstance(head, PerLabelModel):
        return parts[0]
    kernel = np.hstack([np.diff(part.kernel) for part in parts])
    return LinearModel(kernel, np.concatenate([np.diff(part.bias) for part in parts]))


def as_head(layer: LinearModel, task: Task) -> Model:
    """The inverse of `as_layer`. A sigmoid is the softmax of its logit and zero."""
    if not task.has_several:
        return layer
    by_label = zip(layer.kernel.T, layer.bias, strict=True)
    return PerLabelModel([LinearModel(np.c_[0 * w, w], np.r_[0, b]) for w, b in by_label])


def _features_of(
    ops: Ops, features: Tensor, label: int, n_labels: int, n_members: int, n_others: int
) -> Tensor:
    """A meta-learner gets each member's no and yes for its own label, and any other features."""
    if not n_members:
        return features
    members, width = np.arange(n_members), n_members * n_labels
    picks = np.zeros((width + n_others, 2 * n_members + n_others))
    picks[members * n_labels + label, 2 * members] = -1
    picks[members * n_labels + label, 2 * members + 1] = 1
    picks[width:, 2 * n_members :] = np.eye(n_others)
    return ops.dense(features, picks, np.r_[np.tile([1.0, 0.0], n_members), np.zeros(n_others)])


def _shape(problem: Problem) -> tuple[int, int]:
    return problem.n_members, problem.features.shape[1] - problem.n_members * problem.n_classes


def _problems(problem: Problem) -> Iterator[Problem]:
    for label, answers in enumerate(problem.labels.T.astype(np.int64)):
        is_known = answers != UNKNOWN
        own = replace(
            problem,
            features=_features_of(
                NUMPY, problem.features, label, problem.n_classes, *_shape(problem)
            ),
            labels=answers * is_known,
            n_classes=2,
            twin=None if problem.n_members else problem,
        )
        # A label of which these rows tell nothing is taken as absent.
        yield own if is_known.all() or not is_known.any() else own.take(is_known)


def _search(learner: Learner, _: Learner, problem: Problem, grid: Grid) -> Parameters:
    return {BY_LABEL: [learner.searcher(learner, own, grid) for own in _problems(problem)]}


def _train(learner: Learner, problem: Problem, parameters: Parameters) -> PerLabelModel:
    by_label = parameters.get(BY_LABEL, [parameters] * problem.n_classes)
    return PerLabelModel(list(map(learner.train, _problems(problem), by_label)), *_shape(problem))


def _restore(learner: Learner, arrays: Mapping[str, np.ndarray]) -> PerLabelModel:
    n_labels, n_members, n_others = arrays["shape"].tolist()
    by_label: list[dict[str, np.ndarray]] = [{} for _ in range(n_labels)]
    for key, array in arrays.items():
        label, _, name = key.partition(":")
        if name:
            by_label[int(label)][name] = array
    return PerLabelModel(list(map(learner.restore, by_label)), n_members, n_others)
