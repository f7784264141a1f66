"""Scores the stack beside its members and the plain baselines."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.partition import fold_rows
from ..learners import metrics
from ..settings.meta import MetaSettings
from ..stacking.decision import DecisionRule
from ..stacking.features import MetaFeatures, OutOfFold
from ..stacking.model import Fitted, MetaModel, fit_meta
from ..store.model import MetaRecord, TrainingSummary
from .diagnosis import importance
from .uncertainty import interval, paired_p_value

# Under these metrics the decision rule gives up plain accuracy on purpose.
_BY_CLASS = ("balanced_accuracy", "macro_f1")


@dataclass(frozen=True)
class Predictions:
    probabilities: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(cls, meta: MetaModel, evidence: MetaFeatures) -> "Predictions":
        probabilities = meta.predict_proba(evidence)
        return cls(probabilities, meta.choice.rule.decide(probabilities))


def cross_validate(oof: OutOfFold, settings: MetaSettings) -> Predictions:
    """Answer each fold with a second level that was chosen, tuned and fitted without it."""
    n_rows = len(oof.labels)
    answers = Predictions(np.empty((n_rows, len(oof.classes))), np.empty(n_rows, dtype=np.int64))
    for fit, held in fold_rows(oof.folds):
        part = Predictions.of(fit_meta(oof.take(fit), settings).meta, oof.evidence.take(held))
        answers.probabilities[held], answers.labels[held] = part.probabilities, part.labels
    return answers


@dataclass(frozen=True)
class Scored:
    """Labelled images, with what the stack and its members made of them."""

    truth: np.ndarray
    units: np.ndarray
    answers: Predictions
    evidence: MetaFeatures


def summarise_training(oof: OutOfFold, fitted: Fitted, settings: MetaSettings) -> TrainingSummary:
    def rule_for(held_out: np.ndarray) -> DecisionRule:
        rule = DecisionRule.for_metric(settings.metric, oof.labels, held_out)
        return rule.with_recall(settings, oof.classes, oof.labels, held_out)

    weights, members = _row_weights(oof.labels, settings.metric), oof.evidence.members
    rules = {name: rule_for(p) for name, p in members.items()}
    hits = fitted.meta.choice.rule.decide(fitted.held_out) == oof.labels
    return TrainingSummary(
        class_sizes=np.bincount(oof.labels, minlength=len(oof.classes)).tolist(),
        stack=interval(hits, oof.units, weights),
        members={
            name: float(np.average(rules[name].decide(p) == oof.labels, weights=weights))
            for name, p in members.items()
        },
        member_rules=rules,
        mean_rule=rule_for(np.mean(list(members.values()), axis=0)),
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

    def against(name: str, rival: np.ndarray, rule: DecisionRule) -> dict[str, Any]:
        gains = weights * (hits.astype(float) - (rule.decide(rival) == truth))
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
        "against_best_member": against(best, members[best], record.training.member_rules[best]),
        "against_mean": against("mean", mean, record.training.mean_rule),
        "members_used": list(record.choice.inputs),
    }
    if len(record.classes) == 2 and len(set(truth)) == 2:
        # Unless the user names it, the class to find is the rarer one.
        positive = 1 - int(np.argmin(record.training.class_sizes[::-1]))
        if settings.positive is not None:
            positive = record.classes.index(settings.positive)
        verdict["positive"] = record.classes[positive]
        for name, side in (("sensitivity", truth == positive), ("specificity", truth != positive)):
            verdict[name] = interval(hits[side], units[side])
    return verdict
