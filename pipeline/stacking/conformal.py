"""Prediction sets by CV+: classes that hold the truth as often as asked.

A training image's probability came from one fold's models, so it is only ever compared with what
those same models say of a new image. The mean of all folds is spread differently.
"""

import math
from collections.abc import Mapping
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

    def sets(self, by_fold: Mapping[int, np.ndarray], coverage: float) -> np.ndarray:
        """Whether each class is in each image's set, which is empty if none is likely enough.

        `by_fold` holds the (images, classes) probabilities of each fold's models.
        """
        sets = np.empty_like(next(iter(by_fold.values())), bool)
        sizes = np.bincount(self.labels, minlength=sets.shape[1])
        # With fewer images, a class's own threshold would be little more than its worst case.
        is_small = sizes * (1 - coverage) < 2 - 1e-9
        rows_of = np.split(np.argsort(self.labels, kind="stable"), np.cumsum(sizes)[:-1])
        for label in np.flatnonzero(~is_small):
            own = {fold: probabilities[:, label] for fold, probabilities in by_fold.items()}
            needed = math.floor(allowed_misses(sizes[label], coverage))
            sets[:, label] = self._ranks(rows_of[label], own) >= needed

        small = {fold: probabilities[:, is_small] for fold, probabilities in by_fold.items()}
        sets[:, is_small] = self._pooled_sets(
            np.flatnonzero(is_small[self.labels]), small, coverage
        )
        return sets

    def _pooled_sets(
        self, rows: np.ndarray, by_fold: Mapping[int, np.ndarray], coverage: float
    ) -> np.ndarray:
        """For the small classes, which share their `rows`."""
        misses = allowed_misses(len(rows), coverage)
        if misses >= 1:
            return self._ranks(rows, by_fold) >= math.floor(misses)
        # Even the worst of so few scores is missed too often, so go below it in proportion, and
        # also accept whatever would pass among the images of all classes.
        near_worst = self._ranks(rows, {fold: p / misses for fold, p in by_fold.items()}) >= 1
        needed = math.floor(allowed_misses(len(self.labels), coverage))
        return near_worst | (self._ranks(np.arange(len(self.labels)), by_fold) >= needed)

    def _ranks(self, rows: np.ndarray, by_fold: Mapping[int, np.ndarray]) -> np.ndarray:
        """How many of these rows' scores each probability reaches, each in the row's own fold."""
        folds, scores = self.folds[rows], self.on_truth[rows]
        counts = (np.sort(scores[folds == k]).searchsorted(p, "right") for k, p in by_fold.items())
        return np.asarray(sum(counts))
