"""How probabilities become labels. The likeliest class is not the best answer for every goal."""

import numpy as np
from pydantic import BaseModel, ConfigDict


class DecisionRule(BaseModel):
    """The class with the largest weighted probability, unless a field says otherwise."""

    model_config = ConfigDict(frozen=True)

    weights: tuple[float, ...] | None = None
    #: This class is the answer exactly when its probability reaches the threshold.
    positive: int | None = None
    threshold: float = 0.5
    #: For several labels: an image has each whose probability reaches its threshold.
    thresholds: tuple[float, ...] | None = None
    #: For grades: the median, which is the least expected distance from the truth.
    least_distance: bool = False

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        if self.thresholds is not None:
            return (probabilities >= np.array(self.thresholds)).astype(np.int8)
        if self.least_distance:
            return (probabilities[:, :-1].cumsum(axis=1) < 0.5).sum(axis=1)
        if self.weights is None and self.positive is None:
            return probabilities.argmax(axis=1)
        scores = probabilities * np.array(self.weights or 1.0)
        if self.positive is not None:
            reached = probabilities[:, self.positive] >= self.threshold
            scores[:, self.positive] = np.where(reached, np.inf, -np.inf)
        return scores.argmax(axis=1)
