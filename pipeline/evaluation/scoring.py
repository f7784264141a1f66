"""Scores the stack beside its members and the plain baselines."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from .. import learners
from ..data.dataset import Grouping
from ..data.partition import fold_rows
from ..learners import metrics
from ..settings.meta import MetaSettings
from ..stacking.decision import scores_under
from ..stacking.features import MetaFeatures, OutOfFold
from ..stacking.fitting import choose, fit_rivals
from ..stacking.intervals import Interval, count_groups, interval
from ..stacking.records import MetaRecord, Rivals
from ..stacking.stack import Predictions, Stack
from .results import ClassScores, Comparison, ModelScores, Scores, Verdict, WithoutRelatives
from .significance import beats_chance_ranking, paired_p_value


@dataclass(frozen=True)
class LabelledFeatures:
    """Images to score, with what the members say of them."""

    #: Each image's index into the stack's classes.
    truth: np.ndarray
    #: Images of one unit, such as a patient, are not independent.
    units: np.ndarray
    features: MetaFeatures
    #: Whether an image seems related to one that was trained on.
    has_relative: np.ndarray


@dataclass(frozen=True)
class Evaluation:
    scores: Scores
    data: LabelledFeatures
    predictions: Predictions


def score_test_set(stack: Stack, data: LabelledFeatures, grouping: Grouping) -> Evaluation:
    """Score images that neither the members nor the meta-learner were trained on."""
    record, predictions = stack.record, stack.predict(data.features)
    by_rival = _rival_labels(record.rivals, data.features)
    scores = _scores(record, data, predictions, by_rival, grouping, "test")
    return Evaluation(scores, data, predictions)


def score_by_cross_validation(
    stack: Stack, oof: OutOfFold, settings: MetaSettings, grouping: Grouping
) -> Evaluation:
    """Answer each fold with a second level that was chosen, tuned and fitted without it."""
    record, n_rows = stack.record, len(oof.labels)
    own_learner = None if record.learner in learners.registry() else stack.learner
    predictions = Predictions(np.empty((n_rows, len(oof.classes))), np.empty(n_rows, np.int64))
    by_rival = np.empty((len(oof.features.members) + 1, n_rows), np.int64)
    has_relative = np.empty(n_rows, bool)
    for fit, held in fold_rows(oof.splittable().folds):
        # Only the user's own folds can part a unit.
        has_relative[held] = np.isin(oof.units[held], oof.units[fit])
        inner, features = oof.take(fit).splittable(), oof.features.take(held)
        selection = choose(inner, settings, own_learner, record.latency)
        predictions.probabilities[held] = selection.predict_proba(features)
        predictions.labels[held] = selection.chosen.rule.decide(predictions.probabilities[held])
        by_rival[:, held] = _rival_labels(fit_rivals(inner, record.goal, record.inputs), features)

    data = LabelledFeatures(oof.labels, oof.units, oof.features, has_relative)
    scores = _scores(record, data, predictions, by_rival, grouping, "cross-validation")
    return Evaluation(scores, data, predictions)


def _rival_labels(rivals: Rivals, features: MetaFeatures) -> np.ndarray:
    """A row of labels for each member, and a last one for their mean."""
    members = features.members
    of_mean = rivals.mean if members.keys() == rivals.members.keys() else rivals.mean_of_inputs
    by_member = [rivals.members[name].decide(p) for name, p in members.items()]
    return np.array([*by_member, of_mean.decide(features.mean(members))])


def _scores(
    record: MetaRecord,
    data: LabelledFeatures,
    predictions: Predictions,
    by_rival: np.ndarray,
    grouping: Grouping,
    scored_on: Literal["test", "cross-validation"],
) -> Scores:
    truth, features = data.truth, data.features
    members = {
        name: Predictions(probabilities, labels)
        for (name, probabilities), labels in zip(features.members.items(), by_rival, strict=False)
    }
    mean = Predictions(features.mean(members), by_rival[-1])

    def row(of: Predictions) -> ModelScores:
        scores = scores_under(record.rule, truth, of.probabilities, of.labels)
        return ModelScores.model_validate(scores)

    of_stack = row(predictions)
    matrix = metrics.confusion_matrix(truth, predictions.labels, len(record.classes))
    per_class = metrics.per_class(matrix, record.classes)
    return Scores(
        scored_on=scored_on,
        learner=record.learner,
        n_images=len(truth),
        goal=record.goal,
        stack=of_stack,
        mean=row(mean),
        members={name: row(member) for name, member in members.items()},
        largest_class=row(_guess(record, len(truth))),
        verdict=_verdict(record, data, predictions, members, mean, of_stack.auc),
        groups=grouping,
        classes=record.classes,
        per_class={name: ClassScores(**scores) for name, scores in per_class.items()},
        confusion_matrix=matrix.tolist(),
    )


def _guess(record: MetaRecord, n_images: int) -> Predictions:
    """What can be said without looking at an image."""
    shares = np.array(record.training.class_sizes) / sum(record.training.class_sizes)
    label = shares.argmax() if record.rule.positive is None else record.rule.positive
    return Predictions(np.broadcast_to(shares, (n_images, len(shares))), np.full(n_images, label))


def _verdict(
    record: MetaRecord,
    data: LabelledFeatures,
    predictions: Predictions,
    members: Mapping[str, Predictions],
    mean: Predictions,
    auc: float | None,
) -> Verdict:
    goal, training, truth, units = record.goal, record.training, data.truth, data.units
    best, positive = max(members, key=training.members.__getitem__), _positive_class(record)
    sensitivity, specificity = _by_side(truth, predictions.labels, units, positive)
    if sensitivity is None:
        positive = None
    return Verdict(
        score="balanced_accuracy" if goal.is_balanced else "accuracy",
        interval=goal.interval(truth, predictions.labels, units),
        n_groups=count_groups(units),
        out_of_fold=training.stack,
        out_of_fold_groups=training.n_groups,
        against_best_member=_compare(record, data, predictions, best, members[best]),
        against_mean=_compare(record, data, predictions, "mean", mean),
        members_used=record.inputs,
        beats_chance_ranking=beats_chance_ranking(auc, truth, units),
        positive=None if positive is None else record.classes[positive],
        sensitivity=sensitivity,
        specificity=specificity,
        n_positive_groups=count_groups(units[truth == positive]) or None,
        threshold=record.rule.threshold if goal.recall else None,
        out_of_fold_false_alarms=training.false_alarms,
        without_relatives=_without_relatives(record, data, predictions.labels),
    )


def _positive_class(record: MetaRecord) -> int | None:
    """Unless the user names it, the class to find is the rarer of two."""
    if record.goal.positive is not None:
        return record.classes.index(record.goal.positive)
    sizes = record.training.class_sizes
    return int(sizes[1] <= sizes[0]) if len(sizes) == 2 else None


def _by_side(
    truth: np.ndarray, predicted: np.ndarray, units: np.ndarray, positive: int | None
) -> tuple[Interval | None, Interval | None]:
    """Sensitivity and specificity, if there are images of both sides to measure them on."""
    is_positive = truth == positive
    if is_positive.all() or not is_positive.any():
        return None, None
    hits = (predicted == positive) == is_positive
    return (
        interval(hits[is_positive], units[is_positive]),
        interval(hits[~is_positive], units[~is_positive]),
    )


def _without_relatives(
    record: MetaRecord, data: LabelledFeatures, predicted: np.ndarray
) -> WithoutRelatives | None:
    if not data.has_relative.any():
        return None
    truth, predicted, units = (a[~data.has_relative] for a in (data.truth, predicted, data.units))
    sensitivity, specificity = _by_side(truth, predicted, units, _positive_class(record))
    return WithoutRelatives(
        n_images=len(truth),
        n_groups=count_groups(units),
        interval=record.goal.interval(truth, predicted, units) if len(truth) else None,
        sensitivity=sensitivity,
        specificity=specificity,
    )


def _compare(
    record: MetaRecord, data: LabelledFeatures, stack: Predictions, name: str, rival: Predictions
) -> Comparison:
    truth, rows = data.truth, np.arange(len(data.truth))
    gains = _credit(record, truth, stack.labels) - _credit(record, truth, rival.labels)
    ours, theirs = (metrics.log_probabilities(p.probabilities[rows, truth]) for p in (stack, rival))
    return Comparison(
        name=name,
        gain=float(gains.mean()),
        p_value=paired_p_value(gains, data.units),
        log_loss_gain=float((ours - theirs).mean()),
        # Rounded, so that the last digits of two equal models do not count as a difference.
        log_loss_p_value=paired_p_value(np.round(ours - theirs, 5), data.units),
    )


def _credit(record: MetaRecord, truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """What each image adds to the score by which models are compared."""
    positive = record.rule.positive
    if positive is None:
        return record.goal.row_weights(truth) * (predicted == truth)
    # Recall and specificity count equally, or a rival would win by missing the recall target.
    is_positive = truth == positive
    weights = metrics.balancing_weights(is_positive.astype(np.int64))
    return weights * ((predicted == positive) == is_positive)
