"""Sets of classes that hold the truth as often as asked."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Conformal:
    """For each training image: its label, and the probability that this got out of fold."""

    labels: np.ndarray
    on_truth: np.ndarray

    @classmethod
    def calibrate(cls, labels: np.ndarray, held_out: np.ndarray) -> Self:
        on_truth = held_out[np.arange(len(labels)), labels]
        order = np.lexsort((on_truth, labels))  # Sorted, so that it tells nothing of single rows.
        return cls(labels[order], on_truth[order])

    def sets(self, probabilities: np.ndarray, coverage: float) -> np.ndarray:
        """Whether each class is in each image's set, which is empty if none is likely enough."""
        sizes = np.bincount(self.labels, minlength=probabilities.shape[1])
        # With fewer images, a class's own threshold would be little more than its worst case.
        is_small = sizes * (1 - coverage) < 2 - 1e-9
        pooled = self.on_truth[is_small[self.labels]]
        shared = _threshold(pooled, coverage)
        if shared is None:
            shared = pooled.min(initial=_threshold(self.on_truth, coverage) or 0.0)
        thresholds = [
            shared if small else _threshold(self.on_truth[self.labels == label], coverage)
            for label, small in enumerate(is_small)
        ]
        return probabilities >= np.array(thresholds)


def _threshold(scores: np.ndarray, coverage: float) -> float | None:
    """What a new score reaches that often, being as likely to take any of the len + 1 ranks."""
    rank = math.floor((1 - coverage) * (len(scores) + 1) + 1e-9)
    return float(np.sort(scores)[rank - 1]) if rank else None
