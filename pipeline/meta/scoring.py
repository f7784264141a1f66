"""Scores the stack beside its members and the plain baselines."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stackfold import learners, metrics
from stackfold.data.dataset import Split
from stackfold.learners.base import Model
from stackfold.meta.features import MetaFeatures


@dataclass(frozen=True)
class Evaluation:
    #: The rows that were scored, and the stack's probabilities for them.
    rows: Split
    probabilities: np.ndarray
    #: The content of `metrics.json`.
    metrics: dict[str, Any]


def score_stack(features: MetaFeatures, learner: str, model: Model) -> Evaluation:
    """Score on the test set or, where the run has none, by cross-validating the stack."""
    dataset = features.dataset
    n_classes = len(dataset.classes)
    if len(dataset.test):
        rows, stack = dataset.test, model.predict_proba(features.test)
        members = {name: member.test for name, member in features.members.items()}
    else:
        rows, stack = dataset.train, features.cross_validate(learners.get(learner))
        members = {name: member.oof for name, member in features.members.items()}

    class_shares = np.bincount(dataset.train.labels, minlength=n_classes) / len(dataset.train)
    matrix = metrics.confusion_matrix(rows.labels, stack.argmax(axis=1), n_classes)
    summary = {
        "scored_on": "test" if len(dataset.test) else "cross-validation",
        "n_images": len(rows),
        "learner": learner,
        "stack": metrics.score(rows.labels, stack),
        "mean": metrics.score(rows.labels, np.mean(list(members.values()), axis=0)),
        "members": {name: metrics.score(rows.labels, p) for name, p in members.items()},
        "largest_class": metrics.score(rows.labels, np.tile(class_shares, (len(rows), 1))),
        "classes": list(dataset.classes),
        "per_class": metrics.per_class(matrix, dataset.classes),
        "confusion_matrix": matrix.tolist(),
    }
    return Evaluation(rows, stack, summary)
