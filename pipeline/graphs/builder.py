"""Writes Keras layers as an ONNX graph.

The general converters trace through TensorFlow, take half a minute a network, and break up the
operations that a runtime has fast kernels for. The backbones use few kinds of layer, and this
translates those directly. In the graph, tensors of four dimensions have their channels first.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

if TYPE_CHECKING:
    import keras

OPSETS = {"": 20, "ai.onnx.ml": 3}
_IR_VERSION = 9
_TO_FIRST, _TO_LAST = (0, 3, 1, 2), (0, 2, 3, 1)

#: The name of a tensor in the graph, or a constant.
Operand = str | np.ndarray | float | Sequence[int]


class Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, onnx.TensorProto] = {}

    def op(self, kind: str, *operands: Operand, name: str = "", **attributes: Any) -> str:
        """Add an operation, and return the name of its result."""
        name = name or f"{kind}_{len(self.nodes)}"
        inputs = [x if isinstance(x, str) else self._constant(x) for x in operands]
        self.nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def cast(self, x: str, dtype: type) -> str:
        return self.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def layers(self, layers: Sequence[keras.Layer], start: Any, end: Any, x: str) -> str:
        """Apply the layers from the Keras tensor `start` to `end`, with their present weights."""
        names = {id(start): self._turn(x, start, _TO_FIRST)}
        for layer in layers:
            sources = _inputs_of(layer)
            if id(end) not in names and sources and all(id(source) in names for source in sources):
                inputs = [names[id(source)] for source in sources]
                translate = _TRANSLATIONS[type(layer).__name__]
                if translate in _ON_CHANNELS_LAST:
                    y = translate(self, layer, self._turn(inputs[0], sources[0], _TO_LAST))
                    y = self._turn(self._activate(layer, y), layer.output, _TO_FIRST)
                else:
                    y = self._activate(layer, translate(self, layer, *inputs))
                names[id(layer.output)] = y
        return self._turn(names[id(end)], end, _TO_LAST)

    def model(
        self, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[onnx.ValueInfoProto]
    ) -> onnx.ModelProto:
        graph = helper.make_graph(
            self.nodes, "stackfold", inputs, outputs, list(self.constants.values())
        )
        domains = {"", *(node.domain for node in self.nodes)}
        opsets = [helper.make_opsetid(domain, OPSETS[domain]) for domain in sorted(domains)]
        return helper.make_model(
            graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="stackfold"
        )

    def _constant(self, value: Operand) -> str:
        array = np.asarray(value)
        array = np.asarray(array, np.float32 if array.dtype.kind == "f" else np.int64, order="C")
        # Named by content, so that weights which several parts share are stored once.
        name = f"{hashlib.sha256(array.data).hexdigest()[:20]}_{array.dtype}{list(array.shape)}"
        if name not in self.constants:
            self.constants[name] = numpy_helper.from_array(array, name)
        return name

    def _turn(self, x: str, tensor: Any, order: Sequence[int]) -> str:
        return self.op("Transpose", x, perm=order) if len(tensor.shape) == 4 else x

    def _activate(self, layer: keras.Layer, x: str) -> str:
        kind = _ACTIVATIONS[layer.activation.__name__] if hasattr(layer, "activation") else None
        return self.op(kind, x) if kind else x


def tensor(name: str, dtype: type, shape: Sequence[int | str] | None = None) -> onnx.ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, shape)


def can_translate(layers: Sequence[keras.Layer]) -> bool:
    return all(
        type(layer).__name__ in _TRANSLATIONS
        and (not hasattr(layer, "activation") or layer.activation.__name__ in _ACTIVATIONS)
        for layer in layers
        if type(layer).__name__ != "InputLayer"
    )


def _inputs_of(layer: keras.Layer) -> list[Any]:
    return layer.input if isinstance(layer.input, list) else [layer.input]


def _values(layer: keras.Layer) -> dict[str, np.ndarray]:
    return {variable.name: np.asarray(variable.numpy()) for variable in layer.weights}


def _window(layer: keras.Layer, size: Sequence[int]) -> dict[str, Any]:
    totals = [0, 0]
    if layer.padding == "same":
        sides = zip(
            layer.input.shape[1:3], layer.output.shape[1:3], layer.strides, size, strict=True
        )
        totals = [max(0, (new - 1) * step + span - old) for old, new, step, span in sides]
    pads = [total // 2 for total in totals] + [total - total // 2 for total in totals]
    return {"kernel_shape": size, "strides": layer.strides, "pads": pads}


def _convolution(graph: Graph, layer: keras.Layer, x: str) -> str:
    kernel, *bias = _values(layer).values()
    if hasattr(layer, "depth_multiplier"):
        kernel = kernel.reshape(*kernel.shape[:2], 1, -1)
    options = {"group": layer.input.shape[-1] // kernel.shape[2], "dilations": layer.dilation_rate}
    window = _window(layer, layer.kernel_size)
    return graph.op("Conv", x, kernel.transpose(3, 2, 0, 1), *bias, **window, **options)


def _batch_norm(graph: Graph, layer: keras.Layer, x: str) -> str:
    values = _values(layer)
    mean, variance = values["moving_mean"], values["moving_variance"]
    scale, shift = values.get("gamma", np.ones_like(mean)), values.get("beta", np.zeros_like(mean))
    return graph.op("BatchNormalization", x, scale, shift, mean, variance, epsilon=layer.epsilon)


def _layer_norm(graph: Graph, layer: keras.Layer, x: str) -> str:
    return graph.op("LayerNormalization", x, *_values(layer).values(), epsilon=layer.epsilon)


def _dense(graph: Graph, layer: keras.Layer, x: str) -> str:
    kernel, *bias = _values(layer).values()
    y = graph.op("MatMul", x, kernel)
    return graph.op("Add", y, *bias) if bias else y


def _attention(graph: Graph, layer: keras.Layer, x: str, context: str) -> str:
    width = layer.num_heads * layer.key_dim

    def project(dense: keras.Layer, source: str, scale: float = 1.0) -> str:
        kernel, bias = (scale * value for value in _values(dense).values())
        y = graph.op("MatMul", source, kernel.reshape(-1, bias.size))
        return graph.op("Add", y, bias.ravel())

    def by_head(y: str, order: Sequence[int]) -> str:
        y = graph.op("Reshape", y, (0, 0, layer.num_heads, layer.key_dim))
        return graph.op("Transpose", y, perm=order)

    query = by_head(project(layer.query_dense, x, layer.key_dim**-0.5), (0, 2, 1, 3))
    key = by_head(project(layer.key_dense, context), (0, 2, 3, 1))
    value = by_head(project(layer.value_dense, context), (0, 2, 1, 3))
    mixed = graph.op("MatMul", graph.op("Softmax", graph.op("MatMul", query, key)), value)
    joined = graph.op("Reshape", graph.op("Transpose", mixed, perm=(0, 2, 1, 3)), (0, 0, width))
    return project(layer.output_dense, joined)


def _relu(graph: Graph, layer: keras.Layer, x: str) -> str:
    top = layer.max_value
    return graph.op("Relu", x) if top is None else graph.op("Clip", x, 0.0, float(top))


def _pad(graph: Graph, layer: keras.Layer, x: str) -> str:
    if len(layer.input.shape) == 3:
        return graph.op("Pad", x, (0, layer.padding[0], 0, 0, layer.padding[1], 0))
    (top, bottom), (left, right) = layer.padding
    return graph.op("Pad", x, (0, 0, top, left, 0, 0, bottom, right))


def _crop(graph: Graph, layer: keras.Layer, x: str) -> str:
    start, cut = layer.cropping
    return graph.op("Slice", x, (start,), (layer.input.shape[1] - cut,), (1,))


def _reshape(graph: Graph, layer: keras.Layer, x: str) -> str:
    return graph.op("Reshape", x, (0, *layer.output.shape[1:]))


def _permute(graph: Graph, layer: keras.Layer, x: str) -> str:
    return graph.op("Transpose", x, perm=(0, *layer.dims))


def _concatenate(graph: Graph, layer: keras.Layer, *parts: str) -> str:
    return graph.op("Concat", *parts, axis=1 if len(layer.output.shape) == 4 else -1)


_ACTIVATIONS = {"linear": None, "relu": "Relu", "gelu": "Gelu"}
_ON_CHANNELS_LAST = (_dense, _layer_norm, _permute, _reshape)
_TRANSLATIONS: dict[str, Callable[..., str]] = {
    "Activation": lambda graph, layer, x: x,
    "Add": lambda graph, layer, x, y: graph.op("Add", x, y),
    "AveragePooling2D": lambda graph, layer, x: graph.op(
        "AveragePool", x, **_window(layer, layer.pool_size)
    ),
    "BatchNormalization": _batch_norm,
    "Concatenate": _concatenate,
    "Conv2D": _convolution,
    "Cropping1D": _crop,
    "CustomScaleLayer": lambda graph, layer, x, y: graph.op(
        "Add", x, graph.op("Mul", y, float(layer.scale))
    ),
    "Dense": _dense,
    "DepthwiseConv2D": _convolution,
    "EinsumDense": _dense,
    "GlobalAveragePooling1D": lambda graph, layer, x: graph.op("ReduceMean", x, (1,), keepdims=0),
    "GlobalAveragePooling2D": lambda graph, layer, x: graph.op(
        "Flatten", graph.op("GlobalAveragePool", x)
    ),
    "LayerNormalization": _layer_norm,
    "MaxPooling2D": lambda graph, layer, x: graph.op(
        "MaxPool", x, **_window(layer, layer.pool_size)
    ),
    "MultiHeadAttention": _attention,
    "Permute": _permute,
    "ReLU": _relu,
    "Reshape": _reshape,
    "ZeroPadding1D": _pad,
    "ZeroPadding2D": _pad,
}
