"""Scores the stack beside its members and the plain baselines."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stackfold import metrics
from stackfold.config import MetaSettings
from stackfold.meta.features import Evidence, OutOfFold
from stackfold.meta.model import MetaModel, fit_meta
from stackfold.partition import fold_rows


@dataclass(frozen=True)
class Answers:
    probabilities: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(cls, meta: MetaModel, evidence: Evidence) -> "Answers":
        probabilities = meta.predict_proba(evidence)
        return cls(probabilities, meta.choice.rule.decide(probabilities))


def cross_validate(oof: OutOfFold, settings: MetaSettings) -> Answers:
    """Answer each fold with a second level that was chosen, tuned and fitted without it."""
    n_rows = len(oof.labels)
    answers = Answers(np.empty((n_rows, len(oof.classes))), np.empty(n_rows, dtype=np.int64))
    for fit, held in fold_rows(oof.folds):
        part = Answers.of(fit_meta(oof.take(fit), settings)[0], oof.evidence.take(held))
        answers.probabilities[held], answers.labels[held] = part.probabilities, part.labels
    return answers


def summarise(
    truth: np.ndarray,
    answers: Answers,
    evidence: Evidence,
    classes: tuple[str, ...],
    training_labels: np.ndarray,
) -> dict[str, Any]:
    """The scores that `metrics.json` holds."""
    shares = np.bincount(training_labels, minlength=len(classes)) / len(training_labels)
    matrix = metrics.confusion_matrix(truth, answers.labels, len(classes))
    return {
        "n_images": len(truth),
        "stack": metrics.score(truth, answers.probabilities, answers.labels),
        "mean": metrics.score(truth, np.mean(list(evidence.members.values()), axis=0)),
        "members": {name: metrics.score(truth, p) for name, p in evidence.members.items()},
        "largest_class": metrics.score(truth, np.tile(shares, (len(truth), 1))),
        "classes": list(classes),
        "per_class": metrics.per_class(matrix, classes),
        "confusion_matrix": matrix.tolist(),
    }
