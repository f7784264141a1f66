"""Scores the stack beside its members and the plain baselines."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np

from .. import learners
from ..data.dataset import Grouping
from ..data.partition import fold_rows
from ..errors import StackfoldError
from ..settings.meta import MetaSettings
from ..stacking.acceptance import Acceptance
from ..stacking.features import MetaFeatures, OutOfFold
from ..stacking.fitting import choose, fit_rivals
from ..stacking.intervals import Interval, by_side, count_groups, interval
from ..stacking.pooling import Groups
from ..stacking.records import MetaRecord, Rivals
from ..stacking.stack import Predictions, Stack
from ..tasks import SINGLE, UNKNOWN, metrics
from ..tasks.metrics import Credit
from .by_group import cross_pooled, score_groups
from .clusters import find_error_clusters
from .results import (
    AcceptedScores,
    ClassScores,
    Comparison,
    Decisions,
    ModelScores,
    Scores,
    Verdict,
    WithoutRelatives,
)
from .significance import beats_chance_ranking, most_gain, paired_p_value


@dataclass(frozen=True)
class LabelledFeatures:
    """Images to score, with what the members say of them."""

    #: The task's targets.
    truth: np.ndarray
    #: Images of one unit, such as a patient, are not independent.
    units: np.ndarray
    features: MetaFeatures
    #: Whether an image seems related to one that was trained on.
    has_relative: np.ndarray
    #: The name of each image's group, if there are groups.
    groups: Sequence[str] = ()


@dataclass(frozen=True)
class Evaluation:
    scores: Scores
    data: LabelledFeatures
    predictions: Predictions


def score_test_set(stack: Stack, data: LabelledFeatures, grouping: Grouping) -> Evaluation:
    """Score images that neither the members nor the meta-learner were trained on."""
    record, predictions = stack.record, stack.predict(data.features)
    by_rival = _rival_labels(record.rivals, data.features)
    pooled = (
        stack.pool(predictions.probabilities, predictions.unfamiliar, Groups.named(data.groups))
        if record.pooling and data.groups
        else None
    )
    scores = _scores(record, data, predictions, pooled, by_rival, grouping, "test")
    return Evaluation(scores, data, predictions)


def score_by_cross_validation(
    stack: Stack, oof: OutOfFold, settings: MetaSettings, grouping: Grouping
) -> Evaluation:
    """Answer each fold with a second level that was chosen, tuned and fitted without it."""
    record, n_rows = stack.record, len(oof.labels)
    own_learner = None if record.learner in learners.registry() else stack.learner
    unfamiliar = record.familiarity.flags(oof.features.distances) if record.familiarity else None
    probabilities = np.empty((n_rows, len(oof.classes)))
    refer = np.ones(n_rows, bool) if record.acceptance else None
    predictions = Predictions(probabilities, np.empty_like(oof.labels), oof.task, unfamiliar, refer)
    by_rival = np.empty((len(oof.features.members) + 1, *oof.labels.shape), oof.labels.dtype)
    has_relative = np.empty(n_rows, bool)
    for fit, held in fold_rows(oof.splittable().folds):
        # Only the user's own folds can part a unit.
        has_relative[held] = np.isin(oof.units[held], oof.units[fit])
        inner, features = oof.take(fit).splittable(), oof.features.take(held)
        selection = choose(inner, settings, own_learner, record.latency)
        predictions.probabilities[held] = selection.predict_proba(features)
        predictions.labels[held] = selection.chosen.rule.decide(predictions.probabilities[held])
        if refer is not None and settings.accept:
            with suppress(StackfoldError):  # If the other folds cannot support it, all is referred.
                accepted = Acceptance.fit(settings.accept, inner, selection.chosen)
                confidence = oof.task.confidence(probabilities[held], predictions.labels[held])
                refer[held] = accepted.refers(
                    confidence, None if unfamiliar is None else unfamiliar[held]
                )
        by_rival[:, held] = _rival_labels(fit_rivals(inner, record.goal, record.inputs), features)

    data = LabelledFeatures(oof.labels, oof.units, oof.features, has_relative, oof.groups)
    pooled = cross_pooled(record, oof, probabilities) if record.pooling else None
    scores = _scores(record, data, predictions, pooled, by_rival, grouping, "cross-validation")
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
    pooled: Predictions | None,
    by_rival: np.ndarray,
    grouping: Grouping,
    scored_on: Literal["test", "cross-validation"],
) -> Scores:
    truth, features, task, classes = data.truth, data.features, record.goal.task, record.classes
    members = {
        name: Predictions(probabilities, labels, task)
        for (name, probabilities), labels in zip(features.members.items(), by_rival, strict=False)
    }
    mean = Predictions(features.mean(members), by_rival[-1], task)

    def row(of: Predictions) -> ModelScores:
        scores = record.goal.scores(record.rule, truth, of.probabilities, of.labels)
        return ModelScores.model_validate(scores)

    of_stack = row(predictions)
    matrix = by_group = None
    if truth.ndim == 1:
        matrix = metrics.confusion_matrix(truth, predictions.labels, len(classes)).tolist()
    if pooled:
        positive = _positive_class(record)
        by_group = score_groups(record, data.groups, truth, data.units, pooled, positive)
    flags = predictions.unfamiliar if scored_on == "test" else None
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
        classes=classes,
        per_class={
            name: _class_scores(record, data, predictions.labels, index)
            for index, name in enumerate(classes)
        },
        confusion_matrix=matrix,
        by_group=by_group,
        error_clusters=find_error_clusters(data.groups, truth, predictions, classes),
        unfamiliar=None if flags is None else float(flags.mean()),
        accepted=_accepted(record, data, predictions),
        cascade=record.cascade,
    )


def _accepted(
    record: MetaRecord, data: LabelledFeatures, found: Predictions
) -> AcceptedScores | None:
    if record.acceptance is None or found.refer is None:
        return None
    kept = ~found.refer
    hits = found.task.hits(data.truth, found.labels)[kept]

    def decisions(is_positive: bool) -> Decisions | None:
        if (positive := record.rule.positive) is None:
            return None
        outcomes = np.where(kept, 2 * (found.labels == positive), 1)
        own = outcomes[(data.truth == positive) == is_positive]
        passed, checked, rejected = np.bincount(own, minlength=3).tolist()
        return Decisions(passed=passed, checked=checked, rejected=rejected)

    return AcceptedScores(
        target=record.acceptance.target,
        n_accepted=len(hits),
        n_right=hits.sum(),
        share=kept.mean(),
        accuracy=interval(hits, data.units[kept]) if len(hits) else None,
        of_positives=decisions(True),
        of_others=decisions(False),
    )


def _class_scores(
    record: MetaRecord, data: LabelledFeatures, predicted: np.ndarray, index: int
) -> ClassScores:
    truth, answers = (record.goal.task.column(x, index) for x in (data.truth, predicted))
    has, called = truth == 1, (answers == 1) & (truth != UNKNOWN)
    precision, recall = (_share((has & called)[of], data.units[of]) for of in (called, has))
    return ClassScores(
        precision=precision.value if precision else None,
        recall=recall.value if recall else None,
        support=int(has.sum()),
        threshold=record.rule.thresholds[index] if record.rule.thresholds else None,
        precision_interval=precision,
        recall_interval=recall,
    )


def _share(hits: np.ndarray, units: np.ndarray) -> Interval | None:
    numbered = np.unique(units, return_inverse=True)[1]
    return _interval(tuple(hits.tolist()), tuple(numbered.tolist())) if len(hits) else None


@lru_cache(maxsize=256)  # Thousands of small classes have few different outcomes.
def _interval(hits: tuple[bool, ...], units: tuple[int, ...]) -> Interval:
    return interval(np.array(hits), np.array(units))


def _guess(record: MetaRecord, n_images: int) -> Predictions:
    """What can be said without looking at an image."""
    task, shares = record.goal.task, np.array([record.training.shares])
    label = task.guess(shares) if record.rule.positive is None else [record.rule.positive]
    probabilities = np.broadcast_to(shares, (n_images, shares.size))
    return Predictions(probabilities, np.repeat(label, n_images, axis=0), task)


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
    sensitivity, specificity = by_side(truth, predictions.labels, units, positive)
    if sensitivity is None:
        positive = None
    return Verdict(
        score=goal.headline,
        interval=goal.interval(truth, predictions.labels, units),
        n_groups=count_groups(units),
        out_of_fold=training.stack,
        out_of_fold_groups=training.n_groups,
        against_best_member=_compare(record, data, predictions, best, members[best]),
        against_mean=_compare(record, data, predictions, "mean", mean),
        members_used=record.inputs,
        beats_chance_ranking=beats_chance_ranking(auc, goal.task.strata(truth), units),
        positive=None if positive is None else record.classes[positive],
        sensitivity=sensitivity,
        specificity=specificity,
        n_positive_groups=None if positive is None else count_groups(units[truth == positive]),
        threshold=record.rule.threshold if goal.recall else None,
        out_of_fold_false_alarms=training.false_alarms,
        without_relatives=_without_relatives(record, data, predictions.labels),
    )


def _positive_class(record: MetaRecord) -> int | None:
    """Unless the user names it, the class to find is the rarer of two."""
    if record.goal.positive is not None:
        return record.classes.index(record.goal.positive)
    sizes = record.training.class_sizes
    return int(sizes[1] <= sizes[0]) if len(sizes) == 2 and record.goal.task == SINGLE else None


def _without_relatives(
    record: MetaRecord, data: LabelledFeatures, predicted: np.ndarray
) -> WithoutRelatives | None:
    if not data.has_relative.any():
        return None
    truth, predicted, units = (a[~data.has_relative] for a in (data.truth, predicted, data.units))
    sensitivity, specificity = by_side(truth, predicted, units, _positive_class(record))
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
    goal, truth, both = record.goal, data.truth, (stack, rival)
    ours, theirs = (goal.credit_to_compare(truth, p.labels, record.classes) for p in both)
    our_loss, their_loss = (goal.task.losses(truth, p.probabilities) for p in both)
    # Rounded, so that the last digits of two equal models do not count as a difference.
    saved = np.round(their_loss - our_loss, 5)
    return Comparison(
        name=name,
        gain=ours.value - theirs.value,
        p_value=paired_p_value(ours, theirs, data.units),
        most_gain=most_gain(ours, theirs, data.units),
        log_loss_gain=float((their_loss - our_loss).mean()),
        log_loss_p_value=paired_p_value(
            Credit.of_mean(saved), Credit.of_mean(0 * saved), data.units
        ),
    )
