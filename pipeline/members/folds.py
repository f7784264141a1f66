"""A trained member: one trunk, and a tail and a head for each fold."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from threadpoolctl import threadpool_limits

from .. import learners
from ..backbones import BackboneSpec
from ..graphs.runtime import Forward
from ..learners.base import Model
from ..store.model import MemberModelFiles, MemberRecord
from .device import Device, out_of_memory_explained
from .network import Network


@dataclass(frozen=True)
class FoldModel:
    tail: dict[str, np.ndarray]
    head: Model

    def arrays(self) -> dict[str, np.ndarray]:
        parts = {"tail": self.tail, "head": self.head.arrays()}
        return {f"{part}/{name}": value for part in parts for name, value in parts[part].items()}

    @classmethod
    def restore(cls, arrays: Mapping[str, np.ndarray], head: str) -> Self:
        parts: dict[str, dict[str, np.ndarray]] = {"tail": {}, "head": {}}
        for key, value in arrays.items():
            part, name = key.split("/", 1)
            parts[part][name] = value
        return cls(parts["tail"], learners.get(head).restore(parts["head"]))


class TrainedMember:
    def __init__(
        self,
        spec: BackboneSpec,
        files: MemberModelFiles,
        record: MemberRecord,
        device: Device,
        max_batch: int,
    ) -> None:
        self.settings = record.settings
        self.network = Network(spec, record.settings, device, max_batch)
        self.network.assign(files.read_network())
        self.folds = [
            FoldModel.restore(files.read_fold(fold), self.settings.head_learner)
            for fold in range(record.n_folds)
        ]

    @cached_property
    def _tails(self) -> list[Forward]:
        return [self.network.frozen_tail() for _ in self.each_fold()]

    def each_fold(self) -> Iterator[FoldModel]:
        """The fold models, each while the network holds its tail."""
        for fold in self.folds:
            self.network.assign(fold.tail)
            yield fold

    def predict_proba(self, pixels: np.ndarray) -> np.ndarray:
        """The mean over the fold models, which share one trunk pass."""
        with out_of_memory_explained(self.settings, self.network.batch_size):
            activations = self.network.run_trunk(pixels)
            pooled = [tail(activations) for tail in self._tails]
        with threadpool_limits(1):  # Its idle threads would spin while the next trunk runs.
            by_fold = [f.head.predict_proba(p) for f, p in zip(self.folds, pooled, strict=True)]
        return np.mean(by_fold, axis=0).astype(np.float32)
