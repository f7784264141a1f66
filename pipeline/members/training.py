"""Trains a member fold by fold."""

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cached_property

import numpy as np
from threadpoolctl import threadpool_limits

from .. import learners
from ..data.partition import hold_out
from ..graphs.runtime import Forward
from ..learners.base import Model, Problem
from ..learners.logistic import LinearModel
from ..learners.metrics import balancing_weights, log_loss
from ..settings.schema import OWN_BACKBONE
from ..store.features import MemberPredictions
from . import device, weights
from .folds import FoldModel
from .job import MemberJob, TrunkPlan
from .network import Network
from .trunk import CHUNK_IMAGES, TrunkCache
from .tuning import FineTuner, FoldData

_WATCHED_SHARE = 0.1


class MemberTrainer:
    """Builds the network once, and trains any of its folds, in any order, with equal results."""

    def __init__(self, job: MemberJob) -> None:
        self._job = job
        self._member = job.record.settings
        self._files = job.run.model.member(self._member.name)
        self._is_own = self._member.backbone == OWN_BACKBONE
        self._build(job.record.seed)
        if self._files.has_network():
            self.network.assign(self._files.read_network())
        else:
            if not self._is_own:
                checkpoint = weights.locate(job.backbone, self._member.weights)
                self.network.initialise(checkpoint, job.record.seed)
            self._files.write_network(self.network.weights())
        self._fresh_tail = self.network.tail_weights()
        self.cache = TrunkCache(job, self.network)

    def _build(self, seed: int) -> None:
        chosen = device.start(self._job.device)
        with device.seeded(seed):
            self.network = Network(self._job.backbone, self._member, chosen)
        self._tuner: FineTuner | None = None

    def plan_trunk_pass(self) -> TrunkPlan:
        return self.cache.plan()

    def fill_cache(self, digests: Sequence[str]) -> None:
        self.cache.fill(digests, lambda activations: self._untrained_tail(activations))

    @cached_property
    def _untrained_tail(self) -> Forward:
        self.network.assign(self._fresh_tail)
        return self.network.frozen_tail()

    def train_fold(
        self, fold: int, advance: Callable[[float], object] = lambda share: None
    ) -> None:
        """Train on the other folds' rows, then save the weights and the predictions."""
        started = time.monotonic()
        train, test = self._job.dataset.train, self._job.dataset.test
        rows = np.flatnonzero(train.folds != fold)
        rng = np.random.default_rng([self._job.record.seed, fold])
        if self._is_own:
            # Only its builder knows how a user's model starts, and what state it keeps.
            self._build(int(rng.integers(2**31)))
        else:
            self.network.assign(self._fresh_tail)
        history: dict[str, list[float]] = {}
        if self.network.tail is None:
            head = self._fit_head(rows)
            advance(1)
        else:
            head, history = self._tune(rows, rng, advance)

        held_out = self._digests(np.flatnonzero(train.folds == fold))
        found = self._predict(head, [*held_out, *test.digests])
        predictions = MemberPredictions(*np.split(found, [len(held_out)]))
        log = {"seconds": time.monotonic() - started, "device": str(self.network.device), **history}
        self._files.write_fold(fold, FoldModel(self.network.tail_weights(), head).arrays())
        self._job.run.features(self._member.name).write_fold(fold, predictions, log)

    def _fit_head(self, rows: np.ndarray) -> Model:
        dataset = self._job.dataset
        problem = Problem(
            features=self.cache.read_pooled(self._digests(rows)),
            labels=dataset.train.labels[rows],
            units=dataset.train.units[rows],
            n_classes=len(dataset.classes),
            seed=self._job.record.seed,
            balanced=self._member.class_weights,
        )
        learner = learners.get(self._member.head_learner)
        return learner.fit(problem, learner.search(problem, self._member.head_search))

    def _tune(
        self, rows: np.ndarray, rng: np.random.Generator, advance: Callable[[float], object]
    ) -> tuple[Model, dict[str, list[float]]]:
        member, train = self._member, self._job.dataset.train
        watched = rows[:0]
        if member.early_stopping or member.schedule == "plateau":
            # A slice of the training rows: watching the rows to predict would flatter them.
            seed = self._job.record.seed
            held = hold_out(train.labels[rows], train.units[rows], _WATCHED_SHARE, seed)
            rows, watched = rows[~held], rows[held]

        def row_weights(labels: np.ndarray) -> np.ndarray:
            return balancing_weights(labels) if member.class_weights else np.ones(len(labels))

        def watch(head: LinearModel) -> float:
            labels = train.labels[watched]
            return log_loss(
                labels, self._predict(head, self._digests(watched)), row_weights(labels)
            )

        data = FoldData(
            labels=train.labels[rows],
            weights=row_weights(train.labels[rows]),
            read=lambda batch: self.cache.cut.read(self._digests(rows[batch])),
            watch=watch if len(watched) else None,
        )
        n_classes = len(self._job.dataset.classes)
        self._tuner = tuner = self._tuner or FineTuner(self.network, member, n_classes)
        if member.head_start == "fitted":
            start = LinearModel.restore(self._fit_head(rows).arrays())
        elif self._is_own and self.network.n_features == n_classes:  # It has a head of its own.
            start = LinearModel(np.eye(n_classes), np.zeros(n_classes))
        else:
            start = tuner.random_head(rng)
        head, history = tuner.train(data, start, rng, advance)
        return head, asdict(history)

    def _predict(self, head: Model, digests: Sequence[str]) -> np.ndarray:
        probabilities = np.empty((len(digests), len(self._job.dataset.classes)), dtype=np.float32)
        tail = self.network.frozen_tail()
        for start in range(0, len(digests), CHUNK_IMAGES):
            block = slice(start, start + CHUNK_IMAGES)
            pooled = tail(self.cache.cut.read(digests[block]))
            with threadpool_limits(1):
                probabilities[block] = head.predict_proba(pooled)
        return probabilities

    def _digests(self, rows: np.ndarray) -> list[str]:
        return [self._job.dataset.train.digests[row] for row in rows]
