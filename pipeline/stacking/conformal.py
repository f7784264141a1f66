"""Prediction sets by CV+: classes that hold the truth as often as asked.

A training image's probability came from one fold's models, so it is only ever compared with what
those same models say of a new image. The mean of all folds is spread differently.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from .decision import allowed_misses


@dataclass(frozen=True)
class Conformal:
    """For each training image: its fold, its label, and the held-out probability of that label.

    The rows are sorted by those three in turn, so they tell nothing of single images.
    """

    folds: np.ndarray
    labels: np.ndarray
    on_truth: np.ndarray

    @classmethod
    def of(cls, folds: np.ndarray, labels: np.ndarray, on_truth: np.ndarray) -> Self:
        order = np.lexsort((on_truth, labels, folds))
        return cls(folds[order], labels[order], on_truth[order])

    def sets(self, by_fold: Iterable[tuple[int, np.ndarray]], coverage: float) -> np.ndarray:
        """Whether each class is in each image's set, which is empty if none is likely enough.

        `by_fold` gives each fold's number and its models' (images, classes) probabilities.
        """
        ranks = sum(self._ranks(fold, probabilities, coverage) for fold, probabilities in by_fold)
        return np.any(np.asarray(ranks) >= 1 - 1e-9, axis=0)

    def _ranks(self, fold: int, probabilities: np.ndarray, coverage: float) -> np.ndarray:
        """How many of one fold's scores each probability reaches, as a share of those needed.

        The result is (tests, images, classes), and passing any test puts a class in the set.
        """
        sizes = np.bincount(self.labels, minlength=probabilities.shape[1])
        labels, scores = self.labels[self.folds == fold], self.on_truth[self.folds == fold]
        # With fewer images, a class's own threshold would be little more than its worst case.
        is_small = sizes * (1 - coverage) < 2 - 1e-9
        pooled = allowed_misses(sizes[is_small].sum(), coverage)
        ranks = np.zeros((1 if pooled >= 1 else 2, *probabilities.shape))

        starts = labels.searchsorted(np.arange(len(sizes) + 1))
        for label in np.flatnonzero(~is_small):
            own = scores[starts[label] : starts[label + 1]]
            needed = math.floor(allowed_misses(sizes[label], coverage))
            ranks[0, :, label] = own.searchsorted(probabilities[:, label], "right") / needed

        small, shared = probabilities[:, is_small], np.sort(scores[is_small[labels]])
        if pooled >= 1:
            ranks[0][:, is_small] = shared.searchsorted(small, "right") / math.floor(pooled)
            return ranks
        # Even the worst of so few scores is missed too often, so go below it in proportion,
        # and also accept whatever would pass among the images of all classes.
        ranks[0][:, is_small] = shared.searchsorted(small / pooled, "right")
        needed = math.floor(allowed_misses(len(self.labels), coverage))
        reached = np.sort(scores).searchsorted(small, "right")
        ranks[1][:, is_small] = reached / needed if needed else 1
        return ranks
