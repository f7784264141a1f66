"""The learners' operations, as stock Keras layers."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from keras import KerasTensor, layers, ops

from ...learners.ops import Function
from .trees import sum_of_leaves

if TYPE_CHECKING:
    import xgboost


class KerasOps:
    """Implements `learners.ops.Ops` on symbolic Keras tensors.

    Example:
        >>> features = keras.Input((1280,))
        >>> keras.Model(features, model.forward(KerasOps(), features))
    """

    def apply(
        self, function: Function, x: KerasTensor, *others: KerasTensor | float
    ) -> KerasTensor:
        return getattr(ops, function)(x, *others)

    def affine(
        self, x: KerasTensor, scale: np.ndarray | float, shift: np.ndarray | float
    ) -> KerasTensor:
        return layers.Rescaling(np.asarray(scale).tolist(), np.asarray(shift).tolist())(x)

    def dense(self, x: KerasTensor, kernel: np.ndarray, bias: np.ndarray) -> KerasTensor:
        layer = layers.Dense(len(bias))
        result = layer(x)
        layer.set_weights([kernel, bias])
        return result

    def columns(self, x: KerasTensor, start: int, stop: int) -> KerasTensor:
        return x[:, start:stop]

    def concatenate(self, parts: Sequence[KerasTensor]) -> KerasTensor:
        return ops.concatenate(list(parts), axis=1)

    def reshape(self, x: KerasTensor, shape: tuple[int, ...]) -> KerasTensor:
        return ops.reshape(x, shape)

    def log_sum_exp(self, x: KerasTensor) -> KerasTensor:
        return ops.logsumexp(x, axis=1)

    def smallest(self, x: KerasTensor) -> KerasTensor:
        return ops.min(x, axis=1, keepdims=True)

    def one_hot_of_largest(self, x: KerasTensor, width: int) -> KerasTensor:
        return ops.one_hot(ops.argmax(x, axis=1), width)

    def trees(self, x: KerasTensor, booster: "xgboost.Booster", n_classes: int) -> KerasTensor:
        return sum_of_leaves(self, x, booster, n_classes)

    def is_below(self, x: KerasTensor, columns: np.ndarray, limits: np.ndarray) -> KerasTensor:
        chosen = ops.take(x, columns.astype(np.int32), axis=1)
        return ops.cast(ops.less(chosen, limits.astype(np.float32)), "float32")
