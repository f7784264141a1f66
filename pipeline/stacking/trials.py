"""Cross-validates one learner on the out-of-fold rows of some members."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..data.partition import fold_rows
from ..learners.base import Grid, Learner, Model, Parameters, Problem
from ..learners.calibration import fit_temperature
from ..learners.ops import NUMPY, tempered
from ..tasks.metrics import log_probabilities
from ..tasks.rule import DecisionRule
from .decision import Goal
from .features import OutOfFold

# Rows x classes. A few weights, or a temperature, are settled long before this.
_ENOUGH_CELLS = 2_000_000


def enough_rows(oof: OutOfFold, rows: np.ndarray | None = None) -> np.ndarray:
    """All the rows or, with very many rows and classes, a random sample of them."""
    rows = np.arange(len(oof.labels)) if rows is None else rows
    most = _ENOUGH_CELLS // len(oof.classes)
    if len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(oof.seed).choice(rows, most, replace=False))


@dataclass(frozen=True)
class Candidate:
    """A learner, and what it reads."""

    learner: Learner
    inputs: tuple[str, ...]
    image_features: bool = False

    @classmethod
    def of(cls, learner: Learner, inputs: Sequence[str], image_features: bool) -> Self:
        return cls(learner, tuple(inputs), image_features and not learner.only_combines)

    def problem(self, oof: OutOfFold, rows: np.ndarray | None = None) -> Problem:
        """What it is fitted on, out of these rows."""
        if self.learner.only_combines:
            rows = enough_rows(oof, rows)
        return (oof if rows is None else oof.take(rows)).problem(self.inputs, self.image_features)


@dataclass(frozen=True)
class Trial:
    candidate: Candidate
    parameters: Parameters
    #: For each fold, the model that was fitted without it.
    fold_models: Mapping[int, Model]
    #: Each row's probabilities from its fold's model, and the label that the rule makes of them.
    held_out: np.ndarray
    predicted: np.ndarray
    rule: DecisionRule
    seconds: float
    temperature: float = 1.0

    def merit(self, goal: Goal, labels: np.ndarray) -> float:
        return goal.merit(labels, self.held_out, self.predicted)

    def calibrated(self, oof: OutOfFold, goal: Goal) -> Self:
        rows = enough_rows(oof)
        _, answers, probabilities = zip(
            *oof.task.questions(oof.labels[rows], self.held_out[rows]), strict=True
        )
        logits = log_probabilities(np.vstack(probabilities))
        temperature = fit_temperature(logits, np.concatenate(answers))
        held_out = tempered(NUMPY, self.held_out, temperature, oof.task)
        return replace(self, temperature=temperature).answering(held_out, oof, goal)

    def answering(self, held_out: np.ndarray, oof: OutOfFold, goal: Goal) -> Self:
        """With other held-out probabilities, and the rule and labels that go with them."""
        rule = goal.fit_rule(oof.labels, held_out, oof.classes, oof.n_folds)
        return replace(self, held_out=held_out, rule=rule, predicted=rule.decide(held_out))


def tune_and_try(candidate: Candidate, oof: OutOfFold, goal: Goal, grid: Grid | None) -> Trial:
    started = time.monotonic()
    parameters = candidate.learner.search(candidate.problem(oof), grid)
    trial = cross_validate(candidate, parameters, oof, goal)
    return replace(trial, seconds=time.monotonic() - started)


def cross_validate(
    candidate: Candidate, parameters: Parameters, oof: OutOfFold, goal: Goal
) -> Trial:
    """`oof` must have two folds or more."""
    started, models = time.monotonic(), {}
    held_out = np.empty((len(oof.labels), len(oof.classes)))
    for fit, held in fold_rows(oof.folds):
        model = candidate.learner.fit(candidate.problem(oof, fit), parameters)
        features = oof.features.take(held).matrix(candidate.inputs, candidate.image_features)
        held_out[held] = model.predict_proba(features)
        models[int(oof.folds[held[0]])] = model
    assert models, "there is no fold to hold out"
    rule = goal.fit_rule(oof.labels, held_out, oof.classes, oof.n_folds)
    seconds = time.monotonic() - started
    return Trial(candidate, parameters, models, held_out, rule.decide(held_out), rule, seconds)
