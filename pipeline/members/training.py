"""Trains a member fold by fold, on the activations that the trunk pass has cached."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..store.cache import ActivationCache
from ..store.features import MemberPredictions
from ..store.tensors import Arrays
from .device import Device
from .job import MemberJob

#: Is told of each step, as a share of one fold.
Advance = Callable[[float], object]


class Trainer(ABC):
    def __init__(self, job: MemberJob, activations: ActivationCache, device: Device) -> None:
        self.job, self.activations, self.device = job, activations, device
        self.record, self.train = job.record, job.dataset.train

    @abstractmethod
    def train_folds(self, folds: Sequence[int], advance: Advance) -> None:
        """Fit each on the other folds' rows, and `save` it.

        A fold's result must be the same alone, in any order, or beside others.
        """

    def close(self) -> None:
        """Free what training took."""
        vars(self).clear()

    def digests(self, rows: np.ndarray) -> list[str]:
        return [self.train.digests[row] for row in rows]

    def predicted(self, fold: int) -> list[str]:
        """The images that a fold predicts: its own rows, and then the test rows."""
        held_out = self.digests(np.flatnonzero(self.train.folds == fold))
        return [*held_out, *self.job.dataset.test.digests]

    def save(
        self, fold: int, weights: Arrays, probabilities: np.ndarray, log: dict[str, Any]
    ) -> None:
        """`probabilities` are those of `predicted(fold)`, and `log` has the fold's `seconds`."""
        n_held_out = np.count_nonzero(self.train.folds == fold)
        predictions = MemberPredictions(*np.split(probabilities.astype(np.float32), [n_held_out]))
        self.job.files.fold(fold).write(weights)
        self.job.features.write_fold(
            self.record, fold, predictions, {**log, "device": str(self.device)}
        )
