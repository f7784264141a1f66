"""Flags an image that is further from the training set than nearly all training images are."""

import math
from collections.abc import Mapping
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from ..learners.ops import NUMPY, Ops, Tensor, weighted_sum
from .decision import allowed_misses

#: The share of images like the training ones that is flagged all the same.
FALSE_ALARMS = 0.01


class Familiarity(BaseModel):
    """An image is unfamiliar if its weighted distances add up to more than the threshold."""

    model_config = ConfigDict(frozen=True)

    #: By member. They make each member's usual distance count the same.
    weights: dict[str, float]
    threshold: float

    @classmethod
    def fit(cls, distances: Mapping[str, np.ndarray]) -> Self | None:
        """From each member's distances between training images, with NaN where there is none."""
        n_measured = {name: np.isfinite(values).sum() for name, values in distances.items()}
        if not (most := max(n_measured.values(), default=0)):
            return None
        # Frozen members have measured every row, and fine-tuned ones only one fold.
        names = [name for name, number in n_measured.items() if number == most]
        weights = {n: 1 / (len(names) * float(np.nanmedian(distances[n])) + 1e-9) for n in names}
        scores = cls(weights=weights, threshold=0).score(NUMPY, distances)
        return cls(weights=weights, threshold=_upper_limit(np.sort(scores[np.isfinite(scores)])))

    def score(self, ops: Ops, distances: Mapping[str, Tensor]) -> Tensor:
        return weighted_sum(ops, (distances[name] for name in self.weights), self.weights.values())

    def flags(self, distances: Mapping[str, np.ndarray]) -> np.ndarray | None:
        """`None` if the distances are not at hand."""
        if not distances.keys() >= self.weights.keys():
            return None
        return self.score(NUMPY, distances) > self.threshold


def _upper_limit(ascending: np.ndarray) -> float:
    """What a new score exceeds with the probability `FALSE_ALARMS`."""
    rank = allowed_misses(len(ascending), 1 - FALSE_ALARMS)
    if rank >= 1:
        return float(ascending[-math.floor(rank)])
    # With under a hundred scores even the largest is passed too often, so extend their tail.
    upper_half = ascending[len(ascending) // 2 :]
    return float(ascending[-1] - math.log(rank) * (upper_half.mean() - upper_half[0]))
