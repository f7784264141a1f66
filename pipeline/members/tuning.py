"""Trains a tail and its head together. One compiled model serves every fold."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import keras
import numpy as np

from ..errors import StackfoldError
from ..learners.logistic import LinearModel
from ..settings.schema import Member
from .augment import augment
from .network import Network

_PLATEAU_EPOCHS = 2
_PLATEAU_FACTOR = 0.2
# MobileNetV2's own 0.999 leaves a short run with stale statistics.
_BATCH_NORM_MOMENTUM = 0.9
_WARM_UP_SHARE = 0.2


@dataclass(frozen=True)
class FoldData:
    """A fold's training rows."""

    labels: np.ndarray
    weights: np.ndarray
    #: The activations at the cut, in every view, for some of the rows.
    read: Callable[[np.ndarray], np.ndarray]
    #: A head's loss on the watched slice, with the tail as it is now. `None` without a slice.
    watch: Callable[[LinearModel], float] | None


@dataclass
class History:
    loss: list[float] = field(default_factory=list)
    watched_loss: list[float] = field(default_factory=list)

    @property
    def epochs_since_best(self) -> int:
        return len(self.watched_loss) - 1 - int(np.argmin(self.watched_loss))


class FineTuner:
    def __init__(self, network: Network, member: Member, n_classes: int) -> None:
        assert network.tail is not None
        self._network = network
        self._member = member
        for layer in network.layers.values():
            if isinstance(layer, keras.layers.BatchNormalization):
                layer.trainable = member.batch_norm == "trained"
                layer.momentum = _BATCH_NORM_MOMENTUM

        optimizer = {"adam": keras.optimizers.Adam, "adamw": keras.optimizers.AdamW}
        self._optimizer = optimizer[member.optimizer](member.learning_rate)
        with network.building():
            self._dense = keras.layers.Dense(n_classes, dtype="float32")
            inputs = keras.Input(network.tail.input_shape[1:])
            self.model = keras.Model(inputs, self._dense(network.tail(inputs)))
            loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
            self.model.compile(self._optimizer, loss)
        # Under mixed precision, `compile` wraps the optimiser in one that has state of its own.
        self.model.optimizer.build(self.model.trainable_variables)
        self._new_optimizer = [np.array(v.numpy()) for v in self.model.optimizer.variables]

    def random_head(self, rng: np.random.Generator) -> LinearModel:
        n_features, n_classes = self._dense.kernel.shape
        limit = math.sqrt(6 / (n_features + n_classes))
        return LinearModel(rng.uniform(-limit, limit, (n_features, n_classes)), np.zeros(n_classes))

    def train(
        self,
        data: FoldData,
        head: LinearModel,
        rng: np.random.Generator,
        advance: Callable[[float], object],
    ) -> tuple[LinearModel, History]:
        """Train the network's tail in place, from `head` and a new optimiser."""
        member = self._member
        self._dense.set_weights([head.kernel, head.bias])
        for variable, value in zip(
            self.model.optimizer.variables, self._new_optimizer, strict=True
        ):
            variable.assign(value)

        history = History()
        rate = member.learning_rate
        best = None
        for epoch in range(member.epochs):
            history.loss.append(self._train_epoch(data, epoch, rate, rng, advance))
            if data.watch is None:
                continue
            history.watched_loss.append(data.watch(self._head()))
            stalled = history.epochs_since_best
            if member.schedule == "plateau" and stalled and stalled % _PLATEAU_EPOCHS == 0:
                rate *= _PLATEAU_FACTOR
            if member.early_stopping and not stalled:
                best = self.model.get_weights()
            if member.early_stopping and stalled >= member.patience:
                advance((member.epochs - epoch - 1) / member.epochs)
                break
        if best is not None:
            self.model.set_weights(best)
        return self._head(), history

    def _train_epoch(
        self,
        data: FoldData,
        epoch: int,
        rate: float,
        rng: np.random.Generator,
        advance: Callable[[float], object],
    ) -> float:
        member = self._member
        steps = math.ceil(len(data.labels) / member.batch_size)
        # The last batch wraps around, because a shorter one would be traced anew.
        batches = np.resize(rng.permutation(len(data.labels)), (steps, member.batch_size))
        total = 0.0
        for step, rows in enumerate(batches):
            done = (epoch + (step + 0.5) / steps) / member.epochs
            factor = _cosine(done) if member.schedule == "cosine" else 1.0
            self._optimizer.learning_rate = rate * factor
            inputs = data.read(rows)[
                np.arange(len(rows)), rng.integers(member.n_views, size=len(rows))
            ]
            if member.depth == "full" and member.augment:
                inputs = augment(inputs, rng)
            self.model.reset_metrics()
            labels, weights = (
                data.labels[rows].astype(np.int32),
                data.weights[rows].astype(np.float32),
            )
            total += float(self.model.train_on_batch(inputs.astype(np.float32), labels, weights))
            advance(1 / (steps * member.epochs))
        if not math.isfinite(total):
            raise StackfoldError(
                f"Training {member.name} diverged. Lower its learning_rate, now {rate:g}."
            )
        return total / steps

    def _head(self) -> LinearModel:
        return LinearModel(*self._dense.get_weights())


def _cosine(done: float) -> float:
    """Adam's first steps move every weight at the full rate, so they start small."""
    return min(1, done / _WARM_UP_SHARE) * (1 + math.cos(math.pi * done)) / 2
