"""Trains a tail and its head together in Keras. One compiled model serves every fold."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import keras
import numpy as np

from ..errors import StackfoldError
from ..learners.logistic import LinearModel
from ..store.tensors import Arrays
from ..utils.threads import prefetched
from .augment import augment
from .network import Network
from .trunks import CUT, POOLED

_PLATEAU_EPOCHS = 2
_PLATEAU_FACTOR = 0.2
# MobileNetV2's own 0.999 leaves a short run with stale statistics.
_BATCH_NORM_MOMENTUM = 0.9
_WARM_UP_SHARE = 0.2
# Adam's first steps move every weight at the full rate, which a pretrained network cannot take.
_FEWEST_WARM_UP_STEPS = 10
# A whole transformer forgets its pretraining at the rates that suit a convolutional network.
_RATE_OF_WHOLE_TRANSFORMERS = 0.03
_OPTIMIZERS = {"adam": keras.optimizers.Adam, "adamw": keras.optimizers.AdamW}


@dataclass(frozen=True)
class FoldData:
    """A fold's training rows."""

    #: The task's targets, and a weight for each.
    labels: np.ndarray
    weights: np.ndarray
    #: The trunk's activations for some of the rows.
    read: Callable[[np.ndarray], Arrays]
    #: A head's loss on the rows that early stopping watches, with the tail as it is now.
    watched_loss: Callable[[LinearModel], float] | None


@dataclass
class History:
    loss: list[float] = field(default_factory=list)
    watched_loss: list[float] = field(default_factory=list)

    @property
    def epochs_since_best(self) -> int:
        return len(self.watched_loss) - 1 - int(np.argmin(self.watched_loss))


class FineTuner:
    """The head reads `n_frozen` features from the trunk, and then the tail's.

    Its weights for the former stay as they start, and enter training as an offset to the logits.
    Those features are not normalised, so the optimiser's steps would be far too large for some.
    A network that is trained `as_built` keeps its own momentum, and any last layer of logits.
    """

    def __init__(
        self, network: Network, n_frozen: int, n_classes: int, as_built: bool = False
    ) -> None:
        assert network.tail is not None and network.record.fine_tuning is not None
        self._network, self._recipe = network, network.record.fine_tuning
        self._frozen_kernel = np.zeros((n_frozen, n_classes))
        for layer in _batch_norms(network.tail):
            # A layer that the user's own builder froze stays frozen.
            layer.trainable = layer.trainable and self._recipe.batch_norm == "trained"
            if not as_built:
                layer.momentum = _BATCH_NORM_MOMENTUM
        self._has_own_head = as_built and network.tail.output_shape[1] == n_classes

        self._learning_rate = self._recipe.learning_rate
        has_attention = any(hasattr(layer, "num_heads") for layer in network.body.layers)
        if has_attention and network.record.depth == "full":
            self._learning_rate *= _RATE_OF_WHOLE_TRANSFORMERS

        with network.device.scope():
            self._optimizer = _OPTIMIZERS[self._recipe.optimizer](self._recipe.learning_rate)
            self._dense = keras.layers.Dense(
                n_classes, dtype="float32", trainable=not self._has_own_head
            )
            cut, offset = keras.Input(network.tail.input_shape[1:]), keras.Input((n_classes,))
            logits = keras.layers.Add(dtype="float32")([self._dense(network.tail(cut)), offset])
            if network.record.task.link == "sigmoid":
                # Each label is a choice between no, with a logit of zero, and yes.
                logits = keras.ops.stack([0 * logits, logits], axis=-1)
            self._model = keras.Model([cut, offset], logits)
            loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
            self._model.compile(self._optimizer, loss)
            # Under mixed precision, `compile` wraps the optimiser in one that has state of its own.
            self._model.optimizer.build(self._model.trainable_variables)
        self._new_optimizer = [np.array(v.numpy()) for v in self._model.optimizer.variables]

    def train(
        self,
        data: FoldData,
        head: LinearModel | None,
        rng: np.random.Generator,
        advance: Callable[[float], object],
    ) -> tuple[LinearModel, History]:
        """Train the network's tail in place, from a new optimiser and `head` or a new head."""
        recipe = self._recipe
        start = self._new_head(rng) if head is None else head
        self._frozen_kernel, kernel = np.split(start.kernel, [len(self._frozen_kernel)])
        self._dense.set_weights([kernel, start.bias])
        variables = self._model.optimizer.variables
        for variable, value in zip(variables, self._new_optimizer, strict=True):
            variable.assign(value)

        history, rate, best = History(), self._learning_rate, None
        for epoch in range(recipe.epochs):
            with self._network.device.scope():
                history.loss.append(self._train_epoch(data, epoch, rate, rng, advance))
            if data.watched_loss is None:
                continue
            history.watched_loss.append(data.watched_loss(self._head()))
            stalled = history.epochs_since_best
            if recipe.schedule == "plateau" and stalled and stalled % _PLATEAU_EPOCHS == 0:
                rate *= _PLATEAU_FACTOR
            if recipe.early_stopping and not stalled:
                best = self._model.get_weights()
            if recipe.early_stopping and stalled >= recipe.patience:
                advance((recipe.epochs - epoch - 1) / recipe.epochs)
                break
        if best is not None:
            self._model.set_weights(best)
        return self._head(), history

    def _train_epoch(
        self,
        data: FoldData,
        epoch: int,
        rate: float,
        rng: np.random.Generator,
        advance: Callable[[float], object],
    ) -> float:
        recipe, total = self._recipe, 0.0
        steps = math.ceil(len(data.labels) / recipe.batch_size)
        for step, batch in enumerate(prefetched(self._batches(data, steps, rng))):
            done = (epoch + (step + 0.5) / steps) / recipe.epochs
            factor = _cosine(done, steps * recipe.epochs) if recipe.schedule == "cosine" else 1.0
            self._optimizer.learning_rate = rate * factor
            self._model.reset_metrics()
            total += float(self._model.train_on_batch(*batch))
            advance(1 / (steps * recipe.epochs))
        if not math.isfinite(total):
            name = self._network.record.name
            raise StackfoldError(
                f"Training {name} diverged. Lower --learning-rate, now {recipe.learning_rate:g}."
            )
        return total / steps

    def _batches(
        self, data: FoldData, steps: int, rng: np.random.Generator
    ) -> Iterator[tuple[list[np.ndarray], np.ndarray, np.ndarray]]:
        """One epoch's inputs, labels and weights, with each image in one of its views."""
        record, size = self._network.record, self._recipe.batch_size
        # The last batch wraps around, because a shorter one would be traced anew.
        for rows in np.resize(rng.permutation(len(data.labels)), (steps, size)):
            views = np.arange(size), rng.integers(record.n_views, size=size)
            activations = {name: values[views] for name, values in data.read(rows).items()}
            cut = activations[CUT]
            if record.depth == "full" and self._recipe.augment:
                cut = augment(cut, rng)
            frozen = activations.get(POOLED, np.empty((size, 0)))
            # BLAS would start threads for this small product, which then compete with Keras's.
            offset = np.einsum("nf,fc->nc", frozen.astype(np.float64), self._frozen_kernel)
            inputs = [cut.astype(np.float32), offset.astype(np.float32)]
            labels = data.labels[rows].clip(0)  # An unknown one has no weight.
            yield inputs, labels.astype(np.int32), data.weights[rows].astype(np.float32)

    def _new_head(self, rng: np.random.Generator) -> LinearModel:
        n_features, n_classes = self._dense.kernel.shape
        if self._has_own_head:
            kernel = np.eye(n_classes)
        else:
            limit = math.sqrt(6 / (n_features + n_classes))
            kernel = rng.uniform(-limit, limit, (n_features, n_classes))
        return LinearModel(np.vstack([0 * self._frozen_kernel, kernel]), np.zeros(n_classes))

    def _head(self) -> LinearModel:
        kernel, bias = self._dense.get_weights()
        return LinearModel(np.vstack([self._frozen_kernel, kernel]), bias)


def _batch_norms(layer: keras.Layer) -> Iterator[keras.Layer]:
    """At any depth of nesting, as in a model inside a model, or a layer of the user's own."""
    if isinstance(layer, keras.layers.BatchNormalization):
        yield layer
    inner = layer.layers if isinstance(layer, keras.Model) else keras.tree.flatten(vars(layer))
    for part in inner:
        if isinstance(part, keras.Layer):
            yield from _batch_norms(part)


def _cosine(done: float, n_steps: int) -> float:
    """The share of the learning rate once the share `done` of training is over, with a warm-up."""
    warm_up = max(_WARM_UP_SHARE, _FEWEST_WARM_UP_STEPS / n_steps)
    return min(1, done / warm_up) * (1 + math.cos(math.pi * done)) / 2
