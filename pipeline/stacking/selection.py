"""Compares learners on the out-of-fold rows, and takes the simplest that is not clearly beaten."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from .. import learners
from ..data.partition import assign_folds, fold_rows
from ..errors import StackfoldError
from ..learners import metrics
from ..learners.base import Learner, Parameters, Problem, by_member
from ..learners.calibration import fit_temperature
from ..settings.meta import MetaSettings
from ..utils.log import logger, progress_bar
from .decision import DecisionRule

# Simplest first, each with the most classes for which it is worth its time.
_SHORT_LIST = {"mean": np.inf, "weighted": np.inf, "tied": np.inf, "logreg": 100, "xgboost": 20}
_JACKKNIFE_BLOCKS = 20


@dataclass(frozen=True)
class Trial:
    learner: Learner
    parameters: Parameters
    #: Each row's probabilities from a model that was fitted without it.
    held_out: np.ndarray
    rule: DecisionRule
    seconds: float
    temperature: float = 1.0

    def merit(
        self, metric: str, labels: np.ndarray, rows: np.ndarray | slice = slice(None)
    ) -> float:
        probabilities = self.held_out[rows]
        return metrics.merit(metric, labels[rows], probabilities, self.rule.decide(probabilities))


def tempered(probabilities: np.ndarray, temperature: float) -> np.ndarray:
    if temperature == 1:
        return probabilities
    return softmax(metrics.log_probabilities(probabilities) / temperature, axis=1)


def try_learner(
    learner: Learner, problem: Problem, folds: np.ndarray, settings: MetaSettings
) -> Trial:
    started = time.monotonic()
    parameters = learner.search(problem, settings.search.get(learner.name))
    held_out = np.full((len(folds), problem.n_classes), 1 / problem.n_classes)
    for fit, held in fold_rows(folds):
        model = learner.fit(problem.take(fit), parameters)
        held_out[held] = model.predict_proba(problem.features[held])
    rule = DecisionRule.for_metric(settings.metric, problem.labels, held_out)
    return Trial(learner, parameters, held_out, rule, time.monotonic() - started)


def calibrated(trial: Trial, labels: np.ndarray, metric: str) -> Trial:
    temperature = fit_temperature(metrics.log_probabilities(trial.held_out), labels)
    held_out = tempered(trial.held_out, temperature)
    rule = DecisionRule.for_metric(metric, labels, held_out)
    return replace(trial, temperature=temperature, held_out=held_out, rule=rule)


def compare(problem: Problem, folds: np.ndarray, settings: MetaSettings) -> list[Trial]:
    """A trial of each candidate, simplest first. One that cannot run costs only its own place."""
    names = [name for name, limit in _SHORT_LIST.items() if problem.n_classes <= limit]
    if settings.learner == learners.ALL:
        names = list(dict.fromkeys([*_SHORT_LIST, *learners.registry()]))
    trials = []
    with progress_bar("Comparing", len(names), "learners") as bar:
        for name in names:
            try:
                trials.append(try_learner(learners.get(name), problem, folds, settings))
            except StackfoldError as error:
                if name in settings.search:  # The user asked for this one.
                    raise
                logger.warning(str(error))
            bar.update()
    return trials


def simplest_unbeaten(trials: Sequence[Trial], problem: Problem, metric: str) -> Trial:
    """The first trial that trails the best by no more than one standard error of the gap."""
    labels = problem.labels
    merits = [trial.merit(metric, labels) for trial in trials]
    best = trials[int(np.argmax(merits))]
    # Leaving out one block of units at a time gives an error for any metric, and respects groups.
    blocks = assign_folds(labels, problem.units, _JACKKNIFE_BLOCKS, problem.seed)
    subsets = [rows for rows, _ in fold_rows(blocks)]
    of_best = np.array([best.merit(metric, labels, rows) for rows in subsets])
    for trial, merit in zip(trials, merits, strict=True):
        gaps = of_best - [trial.merit(metric, labels, rows) for rows in subsets]
        if not subsets or max(merits) - merit <= np.sqrt((len(gaps) - 1) * gaps.var()):
            return trial
    return best


def useful_members(problem: Problem) -> list[int]:
    """The members that beat guessing, repeat no other, and earn a weight beside the rest."""
    members = by_member(problem.features, problem.n_members, problem.n_classes).swapaxes(0, 1)
    labels = problem.labels
    guessing = metrics.log_loss(
        labels, np.tile(np.bincount(labels) / len(labels), (len(labels), 1))
    )
    losses = [metrics.log_loss(labels, member) for member in members]
    kept: list[int] = []
    for index, member in enumerate(members):
        # A badly calibrated member can have a poor loss, and still rank the images well.
        informative = losses[index] < 0.99 * guessing or (metrics.auc(labels, member) or 0) > 0.6
        if informative and not any(np.allclose(member, members[k], atol=1e-3) for k in kept):
            kept.append(index)
    if not kept:
        return [int(np.argmin(losses))]
    among_kept = Problem(
        np.hstack(list(members[kept])), labels, problem.units, problem.n_classes, 0, len(kept)
    )
    weights = learners.get("tied").fit(among_kept, {"penalty": 1.0}).arrays()["weights"]
    return [
        index for index, weight in zip(kept, weights, strict=True) if weight >= 0.05 * weights.max()
    ]
