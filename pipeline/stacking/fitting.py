"""Fits a stack to the out-of-fold rows, and sums up how it did on them."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from timeit import repeat
from typing import get_args

import numpy as np

from .. import learners
from ..errors import StackfoldError, unknown_name
from ..learners.base import Learner
from ..settings.meta import MetaSettings, Metric
from ..tasks import SINGLE, Task
from ..tasks.rule import DecisionRule
from ..utils.log import logger
from .acceptance import Acceptance, images_to_accept
from .cascading import cascaded
from .conformal import Conformal
from .decision import Goal, scores_needed
from .drift import fit_baselines, measures_of
from .familiarity import Familiarity
from .features import MetaFeatures, OutOfFold
from .intervals import count_groups, interval
from .pooling import Groups, Pooling, label_belongs_to_group
from .records import MetaRecord, Rivals, Timings, TrainingSummary
from .selection import Selection, select
from .stack import Stack
from .subsets import SubsetScorer, check_limit
from .trials import enough_rows

# Under a latency limit, this many of the most promising subsets get a whole selection.
_FINALISTS = 3


@dataclass(frozen=True)
class FittedStack:
    stack: Stack
    #: Its cross-validated (rows, classes) probabilities for the training rows.
    held_out: np.ndarray
    #: What trying each learner took.
    seconds: dict[str, float]


def check_settings(settings: MetaSettings, classes: tuple[str, ...], task: Task) -> None:
    """Refuse early what `fit_stack` would."""
    if task != SINGLE and (settings.recall or settings.positive is not None):
        raise StackfoldError(
            f"--positive and --recall work only with --task single, and this data is {task.name}."
        )
    if settings.metric not in (*SINGLE.shown, *task.shown):
        raise StackfoldError(
            f"--metric {settings.metric} does not apply to --task {task.name}. Choose from: "
            f"{', '.join(name for name in get_args(Metric) if name in task.shown)}."
        )
    if settings.recall == 1:
        raise StackfoldError("No number of images can show a --recall of 1. Ask for less.")
    if settings.recall and settings.positive is None:
        raise StackfoldError("--recall needs --positive, with the class that is to be found.")
    if settings.positive is not None and settings.positive not in classes:
        raise StackfoldError(unknown_name("class", str(settings.positive), classes))
    if settings.image_features and _only_combines(settings.learner):
        raise StackfoldError(
            f"{settings.learner} only combines probabilities, so it cannot use image features. "
            "Pass --learner auto, or --no-image-features."
        )


def check_targets(
    settings: MetaSettings, classes: tuple[str, ...], task: Task, labels: np.ndarray
) -> None:
    """Refuse a target that so few training `labels` cannot support, however good the model is."""
    if settings.accept and len(labels) < (least := images_to_accept(settings.accept)):
        raise StackfoldError(
            f"--accept {settings.accept:g} needs at least {least:,} training images, and there "
            f"are {len(labels):,}. Add images, or ask for less."
        )
    if settings.recall and settings.positive is not None:
        size = task.class_sizes(labels, len(classes))[classes.index(settings.positive)]
        if size < (needed := scores_needed(settings.recall)):
            raise StackfoldError(
                f"--recall {settings.recall:g} needs {needed:,} training images of "
                f"{settings.positive!r}, and there are {size:,}. These support "
                f"--recall {math.floor(size / (size + 1) * 1000) / 1000:g}."
            )


def fit_stack(
    oof: OutOfFold,
    settings: MetaSettings,
    own_learner: Learner | None = None,
    timings: Timings | None = None,
) -> FittedStack:
    """Choose, fit and calibrate the second level.

    `own_learner` replaces the one that the settings name. `timings` are needed for `cascade` and
    for `max_latency`, under which a member that has none is left out.
    """
    check_settings(settings, oof.classes, oof.task)
    check_targets(settings, oof.classes, oof.task, oof.labels)
    oof, goal = oof.splittable(), Goal.of(settings, oof.task)
    selection = choose(oof, settings, own_learner, timings)
    chosen, candidate = selection.chosen, selection.chosen.candidate
    if settings.cascade and not selection.cascade:
        logger.warning("No cascade of the members that can be timed is quicker, so there is none.")
    rivals = fit_rivals(oof, goal, candidate.inputs)
    stages = selection.cascade.stages if selection.cascade else (candidate.inputs,)
    by_stage = [
        Familiarity.fit({n: found for n, found in oof.features.distances.items() if n in so_far})
        for so_far in accumulate(stages)
    ]
    measures = measures_of(oof.features, stages[0][0], by_stage[0])
    record = MetaRecord(
        classes=oof.classes,
        members=tuple(oof.features.members),
        inputs=candidate.inputs,
        image_features=candidate.image_features,
        learner=candidate.learner.name,
        parameters=chosen.parameters,
        temperature=chosen.temperature,
        goal=goal,
        rule=chosen.rule,
        latency=selection.timings,
        leaderboard=selection.leaderboard(oof, goal),
        importance=_importance(selection, oof),
        training=summarise_training(oof, goal, chosen.rule, chosen.held_out, rivals),
        rivals=rivals,
        familiarity=by_stage[-1],
        early_familiarity=tuple(filter(None, by_stage[:-1])),
        pooling=_pooling(oof, goal, chosen.held_out),
        cascade=selection.cascade,
        acceptance=Acceptance.fit(settings.accept, oof, chosen) if settings.accept else None,
        baselines=fit_baselines(measures, chosen.held_out, oof.units),
    )
    conformal, fold_arrays = None, {}
    if oof.task.link == "softmax":  # A prediction set holds the one true class.
        on_truth = oof.task.on_truth(oof.labels, chosen.held_out).ravel()
        conformal = Conformal.of(oof.folds, oof.labels, on_truth)
        fold_arrays = {fold: model.arrays() for fold, model in chosen.fold_models.items()}
    return FittedStack(
        Stack(record, candidate.learner, selection.model, conformal, fold_arrays),
        chosen.held_out,
        {trial.candidate.learner.name: trial.seconds for trial in selection.trials},
    )


def choose(
    oof: OutOfFold, settings: MetaSettings, own_learner: Learner | None, timings: Timings | None
) -> Selection:
    """The best second level that the settings and the latency limit allow."""
    for name in set(settings.combine) - oof.features.members.keys():
        raise StackfoldError(unknown_name("finished member", name, oof.features.members))
    members = settings.combine or tuple(oof.features.members)
    if timings is None or not (settings.cascade or settings.max_latency):
        return select(oof, members, settings, own_learner)

    timed = {name: timings.members[name] for name in members if name in timings.members}
    timings = timings.model_copy(update={"members": timed, "limit": settings.max_latency or None})
    if timings.limit:
        selection = _select_in_time(oof, settings, own_learner, timings, timings.limit)
        # An image that passes through every stage has to be in time too.
        timed = {name: timed[name] for name in selection.chosen.candidate.inputs}
    else:
        selection = replace(select(oof, members, settings, own_learner), timings=timings)
    goal = Goal.of(settings, oof.task)
    return cascaded(selection, oof, goal, timed) if settings.cascade else selection


def _select_in_time(
    oof: OutOfFold,
    settings: MetaSettings,
    own_learner: Learner | None,
    timings: Timings,
    limit: float,
) -> Selection:
    """A meta-learner's time is known only once it is fitted. If that is over, fewer are tried."""
    check_limit(timings, limit)
    goal, subsets = Goal.of(settings, oof.task), [tuple(timings.members)]
    if timings.total(timings.members) > limit:
        learner = settings.learner if _only_combines(settings.learner) else None
        in_time = SubsetScorer(oof, goal, learner).within(
            timings.members, limit - timings.total(())
        )
        subsets = [subset.members for subset in in_time[:_FINALISTS]]
    selections = (select(oof, subset, settings, own_learner) for subset in subsets)
    best = max(selections, key=lambda selection: selection.chosen.merit(goal, oof.labels))

    one = oof.features.take(slice(1))
    seconds = min(repeat(lambda: best.predict_proba(one), number=1))
    timings = timings.model_copy(update={"learner": 1000 * seconds})
    if timings.total(best.chosen.candidate.inputs) > limit:
        return _select_in_time(oof, settings, own_learner, timings, limit)
    return replace(best, timings=timings)


def fit_rivals(oof: OutOfFold, goal: Goal, inputs: Sequence[str]) -> Rivals:
    members = oof.features.members

    def rule_for(names: Collection[str]) -> DecisionRule:
        return goal.fit_rule(oof.labels, oof.features.mean(names), oof.classes, oof.n_folds)

    return Rivals(
        members={name: rule_for([name]) for name in members},
        mean=rule_for(members),
        mean_of_inputs=rule_for(inputs),
    )


def summarise_training(
    oof: OutOfFold, goal: Goal, rule: DecisionRule, held_out: np.ndarray, rivals: Rivals
) -> TrainingSummary:
    predicted, others = rule.decide(held_out), oof.labels != rule.positive
    false_alarms = None
    if rule.positive is not None and others.any():
        false_alarms = interval(predicted[others] == rule.positive, oof.units[others])
    return TrainingSummary(
        class_sizes=oof.task.class_sizes(oof.labels, len(oof.classes)).tolist(),
        shares=oof.task.shares(oof.labels, len(oof.classes)).tolist(),
        stack=goal.interval(oof.labels, predicted, oof.units),
        n_groups=count_groups(oof.units),
        false_alarms=false_alarms,
        members={
            name: goal.score(oof.labels, rivals.members[name].decide(probabilities))
            for name, probabilities in oof.features.members.items()
        },
    )


def _pooling(oof: OutOfFold, goal: Goal, held_out: np.ndarray) -> Pooling | None:
    if not label_belongs_to_group(oof.groups, oof.labels):
        return None
    return Pooling.fit(
        goal, oof.labels, held_out, Groups.named(oof.groups), oof.classes, oof.n_folds
    )


def _only_combines(learner: str) -> bool:
    return learner in learners.registry() and learners.get(learner).only_combines


def _importance(selection: Selection, oof: OutOfFold) -> dict[str, float]:
    """Each input's share of the harm done by shuffling one member's predictions at a time."""
    oof, inputs = oof.take(enough_rows(oof)), selection.chosen.candidate.inputs
    order = np.random.default_rng(oof.seed).permutation(len(oof.labels))

    def loss(shuffled: str | None) -> float:
        members = {n: p[order] if n == shuffled else p for n, p in oof.features.members.items()}
        found = selection.predict_proba(MetaFeatures(members, oof.features.image_features))
        return oof.task.log_loss(oof.labels, found)

    harm = np.maximum(np.array([loss(name) for name in inputs]) - loss(None), 1e-9)
    return dict(zip(inputs, (harm / harm.sum()).tolist(), strict=True))
