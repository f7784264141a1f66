"""Keras tensors in an ONNX graph, and the order of their axes.

Keras keeps channels last, and ONNX's convolutions want them first. A feature map stays in the order
that its layer left it in, and is transposed only when the next layer needs the other.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..errors import StackfoldError
from .builder import Graph

_TO_FIRST, _TO_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


class Untranslatable(StackfoldError):
    """A Keras model has no ONNX graph that gives its outputs. The message names the layer."""


def require(condition: object, option: str) -> None:
    """Refuse an option of the layer at hand, unless the condition holds."""
    if not condition:
        raise Untranslatable(f"{option} is not supported")


@dataclass(frozen=True)
class Value:
    """A tensor of the graph that stands for a Keras tensor."""

    graph: Graph
    name: str
    #: As Keras has it, without the batch. A layer's result gets it from the translator.
    shape: tuple[int, ...] = ()
    channels_first: bool = False

    @property
    def rank(self) -> int:
        return len(self.shape) + 1

    def op(self, kind: str, *operands: Any, **attributes: Any) -> Value:
        """Apply an operation that keeps the order of the axes."""
        names = [x.name if isinstance(x, Value) else x for x in operands]
        return replace(self, name=self.graph.op(kind, self.name, *names, **attributes))

    def first(self) -> Value:
        """The same feature map, with channels first."""
        if self.channels_first:
            return self
        return replace(self.op("Transpose", perm=_TO_FIRST), channels_first=True)

    def last(self) -> Value:
        """The same tensor, in Keras's order."""
        if not self.channels_first:
            return self
        return replace(self.op("Transpose", perm=_TO_LAST), channels_first=False)

    def reshape(self, *shape: int) -> Value:
        if shape == self.shape:
            return self.last()
        return replace(self.last().op("Reshape", (0, *shape)), shape=shape)

    def resized(self, size: tuple[int, int]) -> Value:
        """A feature map scaled bilinearly to a (height, width)."""
        x = self.first()
        sizes = x.op("Shape", end=2).op("Concat", size, axis=0)
        return replace(x.op("Resize", "", "", sizes, mode="linear"), shape=(*size, x.shape[-1]))

    def axis(self, keras_axis: int) -> int:
        """Where one of Keras's axes lies in this tensor."""
        axis = keras_axis % self.rank
        require(axis, f"axis={keras_axis}, which mixes the images of a batch,")
        return _TO_LAST[axis] if self.channels_first else axis

    def broadcast(self, constant: Any) -> np.ndarray:
        """A constant that Keras would broadcast against this tensor, in this tensor's order."""
        array = np.asarray(constant, np.float32)
        require(array.ndim <= self.rank, "a constant with more axes than the input")
        if array.size == 1:
            return array.reshape(())
        if self.channels_first:
            return array[(None,) * (4 - array.ndim)].transpose(_TO_FIRST)
        if self.rank == 4 and array.shape == (3,):
            # The runtime loops slowly over three colours, and fast over a whole row of pixels.
            return np.tile(array, (self.shape[1], 1))
        return array

    def affine(self, scale: Any, shift: Any) -> Value:
        return self.op("Mul", self.broadcast(scale)).op("Add", self.broadcast(shift))


def aligned(values: Sequence[Value]) -> list[Value]:
    """The same tensors, with their axes in one order."""
    require(len({value.rank for value in values}) == 1, "joining tensors of different ranks")
    if all(value.channels_first for value in values):
        return list(values)
    return [value.last() for value in values]


def weight(variable: Any) -> np.ndarray:
    """A Keras variable or backend tensor as an array."""
    import keras

    if keras.config.backend() == "tensorflow":
        import tensorflow as tf

        return np.asarray(tf.convert_to_tensor(variable))  # A view, where Keras makes a copy.
    return keras.ops.convert_to_numpy(variable)
