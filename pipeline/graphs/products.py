"""Translates the layers that are matrix products: Dense, EinsumDense, Dot and attention.

Weights always enter as the two-dimensional second operand of a MatMul where they can, since that
is the form that the runtime packs ahead of time and that `quantise` looks for.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import numpy as np

from .values import Value, require, weight

if TYPE_CHECKING:
    import keras


def dense(layer: keras.Layer, x: Value) -> Value:
    y = x.last().op("MatMul", weight(layer.kernel))
    return y if layer.bias is None else y.op("Add", weight(layer.bias))


def einsum_dense(layer: keras.Layer, x: Value) -> Value:
    kernel = weight(layer.kernel)
    if re.fullmatch(r"(.+)(\w),\2(\w)->\1\3", layer.equation):  # As in "bnp,pc->bnc".
        y = x.last().op("MatMul", kernel)
    else:
        y = x.last().op("Einsum", kernel, equation=layer.equation)
    return y if layer.bias is None else y.op("Add", weight(layer.bias))


def dot(layer: keras.Layer, inputs: list[Value]) -> Value:
    is_plain = np.all(np.equal(layer.axes, 1)) and not layer.normalize
    require(is_plain and all(x.rank == 3 for x in inputs), "anything but a sum over tokens")
    weights, tokens = inputs
    return weights.op("Transpose", perm=(0, 2, 1)).op("MatMul", tokens)


def attention(layer: keras.Layer, query: Value, value: Value, key: Value | None = None) -> Value:
    require(query.rank == value.rank == 3, "attention over anything but a sequence")
    config = layer.get_config()
    for option in ("use_gate", "sliding_window"):
        require(not config.get(option), option)

    def project(dense: keras.Layer, x: Value, width: int, scale: float = 1.0) -> Value:
        kernel = weight(dense.kernel).reshape(width, -1)
        y = x.op("MatMul", kernel if scale == 1 else kernel * np.float32(scale))
        return y if dense.bias is None else y.op("Add", scale * weight(dense.bias).ravel())

    def by_head(dense: keras.Layer, x: Value, order: tuple[int, ...], scale: float = 1.0) -> Value:
        y = project(dense, x, x.shape[-1], scale).op("Reshape", (0, 0, layer.num_heads, -1))
        return y.op("Transpose", perm=order)

    queries = by_head(layer.query_dense, query, (0, 2, 1, 3), layer.key_dim**-0.5)
    keys = by_head(layer.key_dense, key or value, (0, 2, 3, 1))
    values = by_head(layer.value_dense, value, (0, 2, 1, 3))
    mixed = queries.op("MatMul", keys).op("Softmax").op("MatMul", values)
    width = layer.num_heads * layer.value_dim
    joined = mixed.op("Transpose", perm=(0, 2, 1, 3)).op("Reshape", (0, 0, width))
    y, output_shape = (
        project(layer.output_dense, joined, width),
        layer.output_dense.kernel.shape[2:],
    )
    return y if len(output_shape) == 1 else y.op("Reshape", (0, 0, *output_shape))
