"""What a stack is chosen by, and the decision rule that serves that goal."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from ..settings.meta import MetaSettings, Metric
from ..tasks import SINGLE, SavedTask, Task, metrics
from ..tasks.metrics import Credit
from ..tasks.rule import DecisionRule
from .intervals import Interval, interval_of

# For calibrated probabilities these exponents are about right, so they win any tie.
_EXPECTED_EXPONENT = {"balanced_accuracy": 1.0, "macro_f1": 0.5}
_EXPONENTS = np.linspace(0, 1.5, 13)
_DRAWS = 10_000


class Goal(BaseModel):
    """What a stack is chosen by, and its decision rule tuned for."""

    model_config = ConfigDict(frozen=True)

    task: SavedTask = SINGLE
    metric: Metric = "log_loss"
    #: The class to find, and the share of it that must be found.
    positive: str | None = None
    recall: float | None = None

    @classmethod
    def of(cls, settings: MetaSettings, task: Task = SINGLE) -> Self:
        recall = settings.recall or None
        return cls(task=task, metric=settings.metric, positive=settings.positive, recall=recall)

    @property
    def is_balanced(self) -> bool:
        """Whether it gives up plain accuracy, so that every class counts equally."""
        return self.task == SINGLE and self.metric in _EXPECTED_EXPONENT

    @property
    def headline(self) -> str:
        """The name of the score that the verdict is about."""
        return "balanced_accuracy" if self.is_balanced else self.task.headline

    def credit(self, truth: np.ndarray, predicted: np.ndarray) -> Credit:
        if self.is_balanced:
            return Credit.of_mean(truth == predicted, metrics.balancing_weights(truth))
        return self.task.credit(truth, predicted)

    def score(self, truth: np.ndarray, predicted: np.ndarray) -> float:
        """The headline score."""
        return self.credit(truth, predicted).value

    def interval(self, truth: np.ndarray, predicted: np.ndarray, units: np.ndarray) -> Interval:
        """The headline score, with its 95% interval."""
        return interval_of(
            self.credit(truth, predicted), units, truth if self.is_balanced else None
        )

    def credit_to_compare(
        self, truth: np.ndarray, predicted: np.ndarray, classes: Sequence[str]
    ) -> Credit:
        """Under a recall target, recall and specificity count equally.

        Otherwise a rival would win by missing the target.
        """
        if self.recall is None or self.positive is None:
            return self.credit(truth, predicted)
        has, called = (labels == classes.index(self.positive) for labels in (truth, predicted))
        return Credit.of_mean(has == called, metrics.balancing_weights(has.astype(np.int64)))

    def merit(self, truth: np.ndarray, probabilities: np.ndarray, predicted: np.ndarray) -> float:
        return self.task.merit(self.metric, truth, probabilities, predicted)

    def fit_rule(
        self, truth: np.ndarray, held_out: np.ndarray, classes: Sequence[str], n_folds: int
    ) -> DecisionRule:
        """The rule that serves the goal, for a model that gave these out-of-fold probabilities."""
        rule = self.task.tuned_rule(truth, held_out)
        if self.is_balanced:
            rule = DecisionRule(weights=self._class_weights(truth, held_out))
        if self.recall is None or self.positive is None:
            return rule
        positive = classes.index(self.positive)
        threshold = _threshold(held_out[truth == positive, positive], self.recall, n_folds)
        return rule.model_copy(update={"positive": positive, "threshold": threshold})

    def scores(
        self,
        rule: DecisionRule,
        truth: np.ndarray,
        probabilities: np.ndarray,
        predicted: np.ndarray,
    ) -> dict[str, float | None]:
        """A row of a table of scores. Under a threshold, it adds the recall and false alarms."""
        scores = self.task.scores(truth, probabilities, predicted)
        if rule.positive is not None:
            is_positive, is_flagged = truth == rule.positive, predicted == rule.positive
            for name, rows in (("recall", is_positive), ("false_alarms", ~is_positive)):
                scores[name] = float(is_flagged[rows].mean()) if rows.any() else None
        return scores

    def _class_weights(self, truth: np.ndarray, held_out: np.ndarray) -> tuple[float, ...]:
        """Weigh each class by a power of its rarity. One exponent is too little to overfit."""
        sizes = np.maximum(np.bincount(truth, minlength=held_out.shape[1]), 1)
        expected = _EXPECTED_EXPONENT[self.metric]
        exponents = sorted(_EXPONENTS, key=lambda value: abs(value - expected))
        candidates = dict.fromkeys(tuple(((sizes.max() / sizes) ** e).tolist()) for e in exponents)

        def merit(weights: tuple[float, ...]) -> float:
            return self.merit(truth, held_out, DecisionRule(weights=weights).decide(held_out))

        return max(candidates, key=merit)


def allowed_misses(n_scores: int, share: float) -> float:
    """The rank among the scores that a new one reaches with probability `share`.

    The new score is as likely to take any of the `n_scores` + 1 ranks.
    """
    return (1 - share) * (n_scores + 1) + 1e-9


def scores_needed(share: float) -> int:
    """The fewest scores of which a new one reaches the worst with probability `share`."""
    return math.ceil(share / (1 - share) - 1e-6)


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
