"""Prediction sets by CV+: classes that hold the truth as often as asked.

A training image's probability came from one fold's models, so it is only ever compared with what
those same models say of a new image. The mean of all folds is spread differently.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Self

import numpy as np

from ..errors import StackfoldError, some
from .decision import allowed_misses, scores_needed

# With fewer images, a class's own threshold would be little more than its worst case.
_LEAST_OWN_POOL = 10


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

    def check(self, coverage: float, classes: Sequence[str]) -> None:
        """Refuse a coverage for which half of the classes would be in nearly every set."""
        sizes, needed = np.bincount(self.labels, minlength=len(classes)), scores_needed(coverage)
        is_short = sizes < needed
        if 2 * is_short.sum() >= len(classes) and (n_images := sizes[is_short].sum()) < needed:
            raise StackfoldError(
                f"A coverage of {coverage:g} needs {needed:,} training images of "
                f"{some(map(repr, compress(classes, is_short)))}, and the model had {n_images}. "
                f"These support {math.floor(n_images / (n_images + 1) * 1000) / 1000:g}."
            )

    def sets(self, by_fold: Mapping[int, np.ndarray], coverage: float) -> np.ndarray:
        """Whether each class is in each image's set, which is empty if none is likely enough.

        `by_fold` holds the (images, classes) probabilities of each fold's models.
        """
        # A higher coverage takes more images, so more classes share a pool, and that can raise a
        # class's threshold. The sets of the lower steps are kept, so that a set only ever grows.
        sets, least = [], _LEAST_OWN_POOL
        while coverage > (step := 1 - 2 / least):
            sets.append(self._pooled_sets(by_fold, step, least))
            least *= 2
        return np.any([*sets, self._pooled_sets(by_fold, coverage, least)], axis=0)

    def _pooled_sets(
        self, by_fold: Mapping[int, np.ndarray], coverage: float, least: int
    ) -> np.ndarray:
        """Classes with fewer than the `least` images share their scores."""
        sets = np.empty_like(next(iter(by_fold.values())), bool)
        sizes = np.bincount(self.labels, minlength=sets.shape[1])
        is_small = sizes < least
        rows_of = np.split(np.argsort(self.labels, kind="stable"), np.cumsum(sizes)[:-1])
        pools = [([label], rows_of[label]) for label in np.flatnonzero(~is_small).tolist()]
        # The only image of a class was scored by models that had never heard of that class.
        shared = np.flatnonzero((is_small & (sizes > 1))[self.labels])
        pools.append((np.flatnonzero(is_small).tolist(), shared))

        for labels, rows in pools:
            misses = allowed_misses(len(rows), coverage)
            # Where even the worst score is missed too often, go below it in proportion...
            own = {fold: p[:, labels] / min(misses, 1) for fold, p in by_fold.items()}
            sets[:, labels] = self._ranks(rows, own) >= max(math.floor(misses), 1)
            if misses < 1:  # ...and also accept whatever would pass among all classes.
                own = {fold: p[:, labels] for fold, p in by_fold.items()}
                rank = math.floor(allowed_misses(len(self.labels), coverage))
                sets[:, labels] |= self._ranks(np.arange(len(self.labels)), own) >= rank
        return sets

    def _ranks(self, rows: np.ndarray, by_fold: Mapping[int, np.ndarray]) -> np.ndarray:
        """How many of these rows' scores each probability reaches, each in the row's own fold."""
        folds, scores = self.folds[rows], self.on_truth[rows]
        counts = (np.sort(scores[folds == k]).searchsorted(p, "right") for k, p in by_fold.items())
        return np.asarray(sum(counts))
