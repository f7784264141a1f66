"""Trains a member fold by fold, on the activations that the trunk pass has cached."""

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import learners
from ..data.partition import hold_out
from ..graphs.runtime import Session
from ..learners.base import Model, Problem
from ..learners.logistic import LinearModel
from ..learners.neighbours import Neighbours
from ..learners.per_label import as_head, as_layer
from ..learners.threads import one_blas_thread
from ..store.cache import ActivationCache
from ..store.features import MemberPredictions
from ..tasks.metrics import log_probabilities
from ..utils.threads import in_threads
from .compiling import compile_part
from .device import CPU, Device, out_of_memory_explained, release_memory, seeded
from .job import MemberJob
from .trained import FoldModel
from .trunk_pass import CHUNK_IMAGES
from .trunks import (
    CUT,
    POOLED,
    Forward,
    build_network,
    load_network,
    pooled_features,
    runs_in_keras,
)

if TYPE_CHECKING:
    from .fine_tuning import FineTuner
    from .network import Network

#: Is told of each step, as a share of one fold.
Advance = Callable[[float], object]

_WATCHED_SHARE = 0.1
# What the heads that are fitted side by side may take together, and one's copies of its features.
_HEADS_MEMORY_BYTES = 2 * 10**9
_COPIES_PER_HEAD = 3


class HeadTrainer:
    """At `head` depth: a learner on the trunk's features. It needs no Keras.

    A fold's result is the same alone, in any order, or beside others.
    """

    def __init__(self, job: MemberJob, activations: ActivationCache, device: Device) -> None:
        self._job, self._activations, self._device = job, activations, device
        self._record, self._train = job.record, job.dataset.train

    def train_folds(self, folds: Sequence[int], advance: Advance) -> None:
        def train(fold: int) -> None:
            started = time.monotonic()
            head = self._fit_head(np.flatnonzero(self._train.folds != fold))
            self._save(fold, FoldModel(head, {}), None, {"seconds": time.monotonic() - started})

        fold_bytes = _COPIES_PER_HEAD * self._untrained_features.nbytes
        with one_blas_thread():
            for _ in in_threads(train, folds, max(1, _HEADS_MEMORY_BYTES // fold_bytes)):
                advance(1)

    def close(self) -> None:
        """Free what training took."""

    @cached_property
    def _untrained_features(self) -> np.ndarray:
        """Of every training row. They depend on no label, so all folds share them."""
        return self._features(self._train.digests, self._untrained_tail())

    def _untrained_tail(self) -> Forward | None:
        return None

    def _fit_head(self, rows: np.ndarray) -> Model:
        problem = Problem(
            features=self._untrained_features[rows],
            labels=self._train.labels[rows],
            units=self._train.units[rows],
            n_classes=len(self._job.dataset.classes),
            seed=self._record.seed,
            balanced=self._record.class_weights,
        )
        learner = learners.get(self._record.head, self._record.task)
        return learner.fit(problem, learner.search(problem, self._record.head_search))

    def _save(self, fold: int, model: FoldModel, tail: Forward | None, log: dict[str, Any]) -> None:
        """Predict the fold's own rows and the test rows, and write the weights and the results."""
        held_out = self._digests(np.flatnonzero(self._train.folds == fold))
        features = self._features([*held_out, *self._job.dataset.test.digests], tail)
        probabilities = model.head.predict_proba(features).astype(np.float32)
        predictions = MemberPredictions(*np.split(probabilities, [len(held_out)]))
        if fold == 0:
            model = replace(model, neighbours=self._neighbours(tail, features[len(held_out) :]))
        self._job.files.fold(fold).write(model.arrays())
        self._job.features.write_fold(
            self._record, fold, predictions, {**log, "device": str(self._device)}
        )

    def _neighbours(self, tail: Forward | None, of_test: np.ndarray) -> Neighbours:
        """In the first fold's features. A tail has trained on all rows but that fold's own."""
        train = self._train
        features = self._features(train.digests, tail) if tail else self._untrained_features
        unseen = np.flatnonzero(train.folds == 0) if tail else np.arange(len(train))
        return Neighbours.fit(features, train.units, unseen, of_test, self._record.seed)

    def _features(self, digests: Sequence[str], tail: Forward | None) -> np.ndarray:
        starts = range(0, len(digests), CHUNK_IMAGES)
        chunks = (self._activations.read(digests[at : at + CHUNK_IMAGES]) for at in starts)
        return np.vstack([pooled_features(chunk, tail) for chunk in chunks])

    def _digests(self, rows: np.ndarray) -> list[str]:
        return [self._train.digests[row] for row in rows]


class TailTrainer(HeadTrainer):
    """At `tail` and `full` depth: Keras trains the tail together with a linear head.

    The network is built and traced once, and is reset to its starting weights for each fold.
    """

    def __init__(self, job: MemberJob, activations: ActivationCache, device: Device) -> None:
        super().__init__(job, activations, device)
        self._tuner: FineTuner | None = None
        if not job.record.is_own:
            self._network = load_network(job.files, job.spec, device)
            self._fresh_weights = self._network.tail_weights()

    def train_folds(self, folds: Sequence[int], advance: Advance) -> None:
        with out_of_memory_explained(self._record.name, self._job.member.batch_size):
            for fold in folds:
                started = time.monotonic()
                rng = np.random.default_rng([self._record.seed, fold])
                self._reset(rng)
                head, log = self._fine_tune(np.flatnonzero(self._train.folds != fold), rng, advance)
                graph = b"" if self._record.is_own else self._compile_tail()
                model = FoldModel(head, self._network.tail_weights(), graph)
                log["seconds"] = time.monotonic() - started
                self._save(fold, model, self._current_tail(graph), log)

    def close(self) -> None:
        vars(self).clear()
        release_memory()

    def _reset(self, rng: np.random.Generator) -> None:
        if self._record.is_own:
            # Only its builder knows how a user's model starts, and what state it keeps.
            with seeded(int(rng.integers(2**31))):
                self._network = build_network(self._record, self._job.spec, self._device)
            self._tuner = None
        else:
            self._network.assign(self._fresh_weights)

    def _fine_tune(
        self, rows: np.ndarray, rng: np.random.Generator, advance: Advance
    ) -> tuple[Model, dict[str, Any]]:
        from .fine_tuning import FineTuner, FoldData

        record, train, recipe = self._record, self._train, self._record.fine_tuning
        assert recipe is not None
        task, watched = record.task, rows[:0]
        if recipe.early_stopping or recipe.schedule == "plateau":
            # A slice of the training rows: watching the rows to predict would flatter them.
            held = hold_out(
                task.strata(train.labels[rows]), train.units[rows], _WATCHED_SHARE, record.seed
            )
            rows, watched = rows[~held], rows[held]

        def watched_loss(layer: LinearModel) -> float:
            features = self._features(self._digests(watched), self._current_tail())
            labels = train.labels[watched]
            on_truth = task.on_truth(labels, as_head(layer, task).predict_proba(features))
            weights = task.weights(labels, record.class_weights).ravel()
            return -float(
                np.average(log_probabilities(np.nan_to_num(on_truth.ravel())), weights=weights)
            )

        data = FoldData(
            labels=train.labels[rows],
            weights=task.weights(train.labels[rows], record.class_weights),
            read=lambda batch: self._activations.read(self._digests(rows[batch])),
            watched_loss=watched_loss if len(watched) else None,
        )
        start = as_layer(self._fit_head(rows)) if recipe.head_start == "fitted" else None
        if self._tuner is None:
            pooled = self._activations.read(train.digests[:1]).get(POOLED)
            n_frozen = 0 if pooled is None else pooled.shape[-1]
            self._tuner = FineTuner(self._network, n_frozen, len(self._job.dataset.classes))
        layer, history = self._tuner.train(data, start, rng, advance)
        return as_head(layer, task), asdict(history)

    def _untrained_tail(self) -> Forward:
        return self._current_tail()  # It is first asked for just after a reset.

    def _current_tail(self, graph: bytes = b"") -> Forward:
        if runs_in_keras(self._record, self._device):
            return self._network.runner(self._network.tail, self._job.member.batch_size)
        return Session(graph or self._compile_tail())

    def _compile_tail(self) -> bytes:
        network = self._network
        if self._device != CPU:
            network = self._float32_network
            network.assign(self._network.tail_weights())
        example = self._activations.read(self._train.digests[:1])[CUT][0]
        return compile_part(network, network.tail, example[:1])

    @cached_property
    def _float32_network(self) -> "Network":
        """A graph is compiled from float32 layers, and a GPU trains in mixed precision."""
        return build_network(self._record, self._job.spec, CPU)


def trainer_for(job: MemberJob, activations: ActivationCache, device: Device) -> HeadTrainer:
    kind = HeadTrainer if job.record.depth == "head" else TailTrainer
    return kind(job, activations, device)
