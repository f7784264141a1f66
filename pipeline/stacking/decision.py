"""How probabilities become labels. The likeliest class is not the best answer for every goal."""

import math
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from ..learners import metrics
from ..settings.meta import MetaSettings

# For calibrated probabilities these exponents are about right, so they win any tie.
_EXPECTED_EXPONENT = {"balanced_accuracy": 1.0, "macro_f1": 0.5}
_EXPONENTS = np.linspace(0, 1.5, 13)


class DecisionRule(BaseModel):
    """The class with the largest weighted probability, unless a threshold decides."""

    model_config = ConfigDict(frozen=True)

    weights: tuple[float, ...] | None = None
    #: This class is the answer exactly when its probability reaches the threshold.
    positive: int | None = None
    threshold: float = 0.5

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        scores = probabilities * np.array(self.weights or 1.0)
        if self.positive is not None:
            reached = probabilities[:, self.positive] >= self.threshold
            scores[:, self.positive] = np.where(reached, np.inf, -np.inf)
        return scores.argmax(axis=1)

    @classmethod
    def for_metric(cls, metric: str, labels: np.ndarray, held_out: np.ndarray) -> Self:
        """Weigh each class by a power of its rarity. One exponent is too little to overfit."""
        if metric not in _EXPECTED_EXPONENT:
            return cls()
        sizes = np.maximum(np.bincount(labels, minlength=held_out.shape[1]), 1)
        exponents = sorted(_EXPONENTS, key=lambda value: abs(value - _EXPECTED_EXPONENT[metric]))
        rules = [cls(weights=tuple((sizes.max() / sizes) ** exponent)) for exponent in exponents]
        return max(rules, key=lambda r: metrics.merit(metric, labels, held_out, r.decide(held_out)))

    def with_recall(
        self,
        settings: MetaSettings,
        classes: tuple[str, ...],
        labels: np.ndarray,
        held_out: np.ndarray,
    ) -> Self:
        """Add the highest threshold that a new positive image passes as often as asked."""
        if not settings.recall or settings.positive is None:
            return self
        positive = classes.index(settings.positive)
        scores = np.sort(held_out[labels == positive, positive])
        # The new image is as likely to take any of the len + 1 ranks.
        rank = math.floor((1 - settings.recall) * (len(scores) + 1) + 1e-9)
        threshold = float(scores[min(max(rank, 1), len(scores)) - 1]) if len(scores) else 0.5
        return self.model_copy(update={"positive": positive, "threshold": threshold})
