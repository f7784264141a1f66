"""How probabilities become labels. The likeliest class is not the best answer for every goal."""

import math
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from ..learners import metrics
from ..settings.meta import MetaSettings, Metric
from .features import OutOfFold
from .intervals import Interval, interval

# For calibrated probabilities these exponents are about right, so they win any tie.
_EXPECTED_EXPONENT = {"balanced_accuracy": 1.0, "macro_f1": 0.5}
_EXPONENTS = np.linspace(0, 1.5, 13)
_DRAWS = 10_000


class Goal(BaseModel):
    """What a stack is chosen by, and its decision rule tuned for."""

    model_config = ConfigDict(frozen=True)

    metric: Metric = "log_loss"
    #: The class to find, and the share of it that must be found.
    positive: str | None = None
    recall: float | None = None

    @classmethod
    def of(cls, settings: MetaSettings) -> Self:
        recall = settings.recall or None
        return cls(metric=settings.metric, positive=settings.positive, recall=recall)

    @property
    def is_balanced(self) -> bool:
        """Whether it gives up plain accuracy, so that every class counts equally."""
        return self.metric in _EXPECTED_EXPONENT

    def row_weights(self, truth: np.ndarray) -> np.ndarray:
        return metrics.balancing_weights(truth) if self.is_balanced else np.ones(len(truth))

    def accuracy(self, truth: np.ndarray, predicted: np.ndarray) -> float:
        """Balanced accuracy if the goal is balanced, and otherwise plain accuracy."""
        return float(np.average(predicted == truth, weights=self.row_weights(truth)))

    def interval(self, truth: np.ndarray, predicted: np.ndarray, units: np.ndarray) -> Interval:
        """That accuracy, with its 95% interval."""
        return interval(predicted == truth, units, truth if self.is_balanced else None)


class DecisionRule(BaseModel):
    """The class with the largest weighted probability, unless a threshold decides."""

    model_config = ConfigDict(frozen=True)

    weights: tuple[float, ...] | None = None
    #: This class is the answer exactly when its probability reaches the threshold.
    positive: int | None = None
    threshold: float = 0.5

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        if self.weights is None and self.positive is None:
            return probabilities.argmax(axis=1)
        scores = probabilities * np.array(self.weights or 1.0)
        if self.positive is not None:
            reached = probabilities[:, self.positive] >= self.threshold
            scores[:, self.positive] = np.where(reached, np.inf, -np.inf)
        return scores.argmax(axis=1)

    @classmethod
    def fit(cls, goal: Goal, oof: OutOfFold, held_out: np.ndarray) -> Self:
        """The rule that serves the goal, for a model that gave those rows these probabilities."""
        weights = _class_weights(goal.metric, oof.labels, held_out) if goal.is_balanced else None
        if goal.recall is None or goal.positive is None:
            return cls(weights=weights)
        positive, n_folds = oof.classes.index(goal.positive), len(np.unique(oof.folds))
        threshold = _threshold(held_out[oof.labels == positive, positive], goal.recall, n_folds)
        return cls(weights=weights, positive=positive, threshold=threshold)


def allowed_misses(n_scores: int, share: float) -> float:
    """The rank among the scores that a new one reaches with probability `share`.

    The new score is as likely to take any of the `n_scores` + 1 ranks.
    """
    return (1 - share) * (n_scores + 1) + 1e-9


def _threshold(scores: np.ndarray, recall: float, n_folds: int) -> float:
    """The highest threshold that a new positive image passes as often as asked.

    Each score is from one fold's models, but a new image gets the mean of all folds, which one
    dissenting fold pulls under a high threshold. So the threshold has to hold both if the folds
    always agree, and if they are independent.
    """
    if not len(scores):
        return 0.5
    rank = math.floor(allowed_misses(len(scores), recall))
    if_agreeing = np.sort(scores)[np.clip(rank, 1, len(scores)) - 1]
    means = np.random.default_rng(0).choice(scores, (_DRAWS, n_folds)).mean(axis=1)
    return float(min(if_agreeing, np.quantile(means, 1 - recall)))


def _class_weights(metric: str, labels: np.ndarray, held_out: np.ndarray) -> tuple[float, ...]:
    """Weigh each class by a power of its rarity. One exponent is too little to overfit."""
    sizes = np.maximum(np.bincount(labels, minlength=held_out.shape[1]), 1)
    exponents = sorted(_EXPONENTS, key=lambda value: abs(value - _EXPECTED_EXPONENT[metric]))
    candidates = dict.fromkeys(tuple(((sizes.max() / sizes) ** e).tolist()) for e in exponents)

    def merit(weights: tuple[float, ...]) -> float:
        predicted = DecisionRule(weights=weights).decide(held_out)
        return metrics.merit(metric, labels, held_out, predicted)

    return max(candidates, key=merit)


def scores_under(
    rule: DecisionRule, truth: np.ndarray, probabilities: np.ndarray, predicted: np.ndarray
) -> dict[str, float | None]:
    """A row of a table of scores. Under a threshold, it adds the recall and the false alarms."""
    scores = metrics.score(truth, probabilities, predicted)
    if rule.positive is not None:
        is_positive, is_flagged = truth == rule.positive, predicted == rule.positive
        for name, rows in (("recall", is_positive), ("false_alarms", ~is_positive)):
            scores[name] = float(is_flagged[rows].mean()) if rows.any() else None
    return scores
