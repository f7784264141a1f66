"""Chooses the members and the learner: the simplest that is not clearly beaten out of fold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .. import learners
from ..data.partition import assign_folds, fold_rows
from ..errors import StackfoldError
from ..learners.base import Learner, Model
from ..learners.blends import Blend
from ..learners.ops import NUMPY, tempered
from ..learners.per_label import parts_of
from ..learners.tied import TiedModel
from ..settings.meta import MetaSettings
from ..tasks import Task
from ..utils.log import logger, progress_bar
from .decision import Goal
from .features import MetaFeatures, OutOfFold
from .records import Cascade, Timings
from .trials import Candidate, Trial, cross_validate, enough_rows, tune_and_try

# Simplest first, each with the most classes for which it is worth its time.
_SHORT_LIST = {"mean": np.inf, "weighted": np.inf, "tied": np.inf, "logreg": 100, "xgboost": 5}
# Image features give trees something that no blend can see, so they are then worth more time.
_SHORT_LIST_WITH_IMAGE_FEATURES = _SHORT_LIST | {"xgboost": 20}
_JACKKNIFE_BLOCKS = 20
# Past this `share_unseen`, a learner would conclude that the members are best ignored.
_MOST_UNSEEN = 0.25


@dataclass(frozen=True)
class Selection:
    chosen: Trial
    #: The chosen learner, fitted on all rows.
    model: Model
    #: Every learner that was tried, before calibration.
    trials: Sequence[Trial]
    task: Task
    cascade: Cascade | None = None
    #: What it was chosen under.
    timings: Timings | None = None

    def predict_proba(self, features: MetaFeatures) -> np.ndarray:
        candidate = self.chosen.candidate
        matrix = features.matrix(candidate.inputs, candidate.image_features)
        return tempered(NUMPY, self.model.predict_proba(matrix), self.chosen.temperature, self.task)

    def leaderboard(self, oof: OutOfFold, goal: Goal) -> list[dict[str, object]]:
        return [
            {
                "learner": trial.candidate.learner.name,
                **goal.scores(trial.rule, oof.labels, trial.held_out, trial.predicted),
            }
            for trial in sorted(self.trials, key=lambda trial: -trial.merit(goal, oof.labels))
        ]


def select(
    oof: OutOfFold, members: Sequence[str], settings: MetaSettings, own_learner: Learner | None
) -> Selection:
    goal = Goal.of(settings, oof.task)
    is_open = own_learner is None and settings.learner in (learners.AUTO, learners.ALL)
    if is_open and oof.share_unseen > _MOST_UNSEEN:
        plain = settings.model_copy(update={"learner": "mean"})
        return select(oof, _useful_members(oof, members) or members, plain, None)
    if is_open:
        useful = _useful_members(oof, members) or [min(members, key=partial(_loss, oof))]
        trials = _compare(oof, useful, settings)
        trial = _simplest_unbeaten(trials, oof, goal)
    else:
        learner = own_learner or learners.get(settings.learner, oof.task)
        candidate = Candidate.of(learner, members, settings.image_features)
        trial = tune_and_try(candidate, oof, goal, settings.search.get(learner.name))
        trials = [trial]
    chosen, model = _fit_on_all_rows(trial, oof, goal)
    trials = [chosen if other is trial else other for other in trials]
    return Selection(chosen.calibrated(oof, goal) if is_open else chosen, model, trials, oof.task)


def _fit_on_all_rows(trial: Trial, oof: OutOfFold, goal: Goal) -> tuple[Trial, Model]:
    """Also drops the members that get no weight, so that they need not be run to predict."""
    candidate = trial.candidate
    model = candidate.learner.fit(candidate.problem(oof), trial.parameters)
    if not isinstance(model, Blend | TiedModel) or model.weights.all() or not model.weights.any():
        return trial, model
    inputs = tuple(name for name, w in zip(candidate.inputs, model.weights, strict=True) if w)
    # Each fold's model has to do without them too, or prediction sets would still need them.
    narrower = cross_validate(replace(candidate, inputs=inputs), trial.parameters, oof, goal)
    model = replace(model, weights=model.weights[model.weights > 0])
    return replace(narrower, seconds=trial.seconds + narrower.seconds), model


def _compare(oof: OutOfFold, members: Sequence[str], settings: MetaSettings) -> list[Trial]:
    """A trial of each learner, simplest first. One that cannot run costs only its own place."""
    limits = _SHORT_LIST_WITH_IMAGE_FEATURES if settings.image_features else _SHORT_LIST
    names = [name for name, limit in limits.items() if len(oof.classes) <= limit]
    if settings.learner == learners.ALL:
        names = list(dict.fromkeys([*_SHORT_LIST, *learners.registry()]))
    trials, goal = [], Goal.of(settings, oof.task)
    with progress_bar("Comparing", len(names), "learners") as bar:
        for name in names:
            candidate = Candidate.of(learners.get(name, oof.task), members, settings.image_features)
            try:
                trials.append(tune_and_try(candidate, oof, goal, settings.search.get(name)))
            except StackfoldError as error:
                if name in settings.search:  # The user asked for this one.
                    raise
                logger.warning(str(error))
            bar.update()
    return trials


def _simplest_unbeaten(trials: Sequence[Trial], oof: OutOfFold, goal: Goal) -> Trial:
    """The first trial that trails the best by no more than one standard error of the gap."""
    # Leaving out one block of units at a time gives an error for any metric, and respects groups.
    blocks = assign_folds(oof.strata, oof.units, _JACKKNIFE_BLOCKS, oof.seed)
    subsets = [rows for rows, _ in fold_rows(blocks)]
    merits = [trial.merit(goal, oof.labels) for trial in trials]
    best = trials[int(np.argmax(merits))]
    if best is trials[0] or not subsets:
        return trials[0]
    of_best = _merits(best, oof.labels, goal, subsets)
    for trial, merit in zip(trials, merits, strict=True):
        if trial is best:
            break
        gaps = of_best - _merits(trial, oof.labels, goal, subsets)
        if max(merits) - merit <= np.sqrt((len(gaps) - 1) * gaps.var()):
            return trial
    return best


def _merits(
    trial: Trial, labels: np.ndarray, goal: Goal, subsets: Sequence[np.ndarray]
) -> np.ndarray:
    """The trial's merit on each subset of the rows."""
    if goal.metric == "log_loss":  # Spares a copy of every class's column for each subset.
        losses = goal.task.losses(labels, trial.held_out)
        return np.array([-losses[rows].mean() for rows in subsets])
    held_out, predicted = trial.held_out, trial.predicted
    return np.array([goal.merit(labels[r], held_out[r], predicted[r]) for r in subsets])


def _loss(oof: OutOfFold, member: str) -> float:
    return oof.task.log_loss(oof.labels, oof.features.members[member])


def _useful_members(oof: OutOfFold, names: Sequence[str]) -> list[str]:
    """The members that beat guessing, repeat no other, and earn a weight beside the rest."""
    if len(names) == 1:
        return list(names)
    labels, members, sample = oof.labels, oof.features.members, enough_rows(oof)
    task, shape = oof.task, (len(labels), len(oof.classes))
    guessing = task.log_loss(labels, np.broadcast_to(task.shares(labels, len(oof.classes)), shape))

    def is_informative(name: str) -> bool:
        # A badly calibrated member can have a poor loss, and still rank the images well.
        return _loss(oof, name) < 0.99 * guessing or (task.auc(labels, members[name]) or 0) > 0.6

    kept: list[str] = []
    for name in filter(is_informative, names):
        if not any(np.allclose(members[name][sample], members[k][sample], atol=1e-3) for k in kept):
            kept.append(name)
    if not kept:
        return []
    tied = Candidate(learners.get("tied", task), tuple(kept))
    model = tied.learner.fit(tied.problem(oof), {"penalty": 1.0})
    weights = np.max([part.arrays()["weights"] for part in parts_of(model)], axis=0)
    return [name for name, w in zip(kept, weights, strict=True) if w >= 0.05 * weights.max()]
