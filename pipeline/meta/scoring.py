"""Scores the stack beside its members and the plain baselines."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stackfold import metrics
from stackfold.config import MetaSettings
from stackfold.meta.diagnosis import importance
from stackfold.meta.features import Evidence, OutOfFold
from stackfold.meta.model import Fitted, MetaModel, fit_meta
from stackfold.meta.uncertainty import interval, paired_p_value
from stackfold.partition import fold_rows
from stackfold.store.model import MetaRecord, TrainingSummary

# Under these metrics the decision rule gives up plain accuracy on purpose.
_BY_CLASS = ("balanced_accuracy", "macro_f1")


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
        part = Answers.of(fit_meta(oof.take(fit), settings).meta, oof.evidence.take(held))
        answers.probabilities[held], answers.labels[held] = part.probabilities, part.labels
    return answers


@dataclass(frozen=True)
class Scored:
    """Labelled images, with what the stack and its members made of them."""

    truth: np.ndarray
    units: np.ndarray
    answers: Answers
    evidence: Evidence


def summarise_training(oof: OutOfFold, fitted: Fitted, metric: str) -> TrainingSummary:
    weights = _row_weights(oof.labels, metric)
    hits = fitted.meta.choice.rule.decide(fitted.held_out) == oof.labels
    return TrainingSummary(
        class_sizes=np.bincount(oof.labels, minlength=len(oof.classes)).tolist(),
        stack=interval(hits, oof.units, weights),
        members={
            name: float(np.average(p.argmax(axis=1) == oof.labels, weights=weights))
            for name, p in oof.evidence.members.items()
        },
        importance=importance(fitted.meta, oof),
    )


def summarise(scored: Scored, record: MetaRecord, scored_on: str) -> dict[str, Any]:
    """The scores that `metrics.json` holds."""
    truth, answers, members = scored.truth, scored.answers, scored.evidence.members
    shares = np.array(record.training.class_sizes) / sum(record.training.class_sizes)
    mean = np.mean(list(members.values()), axis=0)
    matrix = metrics.confusion_matrix(truth, answers.labels, len(record.classes))
    return {
        "scored_on": scored_on,
        "learner": record.choice.learner,
        "n_images": len(truth),
        "stack": metrics.score(truth, answers.probabilities, answers.labels),
        "mean": metrics.score(truth, mean),
        "members": {name: metrics.score(truth, p) for name, p in members.items()},
        "largest_class": metrics.score(truth, np.tile(shares, (len(truth), 1))),
        "verdict": _verdict(scored, mean, record),
        "classes": list(record.classes),
        "per_class": metrics.per_class(matrix, record.classes),
        "confusion_matrix": matrix.tolist(),
    }


def _row_weights(labels: np.ndarray, metric: str) -> np.ndarray:
    return metrics.balancing_weights(labels) if metric in _BY_CLASS else np.ones(len(labels))


def _verdict(scored: Scored, mean: np.ndarray, record: MetaRecord) -> dict[str, Any]:
    """Intervals are (value, low, high)."""
    truth, units, settings = scored.truth, scored.units, record.settings
    weights, hits = _row_weights(truth, settings.metric), scored.answers.labels == truth
    members, rows = scored.evidence.members, np.arange(len(truth))

    def against(name: str, rival: np.ndarray) -> dict[str, Any]:
        gains = weights * (hits.astype(float) - (rival.argmax(axis=1) == truth))
        ours, theirs = (
            metrics.log_probabilities(p[rows, truth]) for p in (scored.answers.probabilities, rival)
        )
        return {
            "name": name,
            "gain": float(gains.mean()),
            "p_value": paired_p_value(gains, units),
            "log_loss_gain": float((ours - theirs).mean()),
            "log_loss_p_value": paired_p_value(np.round(ours - theirs, 5), units),
        }

    best = max(members, key=record.training.members.__getitem__)
    verdict = {
        "score": "balanced_accuracy" if settings.metric in _BY_CLASS else "accuracy",
        "interval": interval(hits, units, weights),
        "out_of_fold": record.training.stack,
        "against_best_member": against(best, members[best]),
        "against_mean": against("mean", mean),
    }
    if len(record.classes) == 2 and len(set(truth)) == 2:
        # Unless the user names it, the class to find is the rarer one.
        positive = record.choice.rule.positive
        if positive is None:
            positive = 1 - int(np.argmin(record.training.class_sizes[::-1]))
        verdict["positive"] = record.classes[positive]
        for name, side in (("sensitivity", truth == positive), ("specificity", truth != positive)):
            verdict[name] = interval(hits[side], units[side])
    return verdict
