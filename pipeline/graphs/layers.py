"""The ONNX form of each kind of Keras layer.

A translation takes the layer and the arguments of its call, with a `Value` for each tensor. Every
option that changes a layer's output is either translated or refused with `require`. Only a
reshape may depend on the size of the image, so that `resizing` can reuse the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from . import products
from .values import Value, aligned, require, weight

if TYPE_CHECKING:
    import keras

Translation = Callable[..., Value]

# Activations

_ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "elu": lambda x: x.op("Elu"),
    "gelu": lambda x: x.op("Gelu"),
    "hard_sigmoid": lambda x: x.op("HardSigmoid", alpha=1 / 6),
    "hard_silu": lambda x: x.op("HardSwish"),
    "leaky_relu": lambda x: x.op("LeakyRelu", alpha=0.2),
    "linear": lambda x: x,
    "log_softmax": lambda x: x.last().op("LogSoftmax"),
    "relu": lambda x: x.op("Relu"),
    "relu6": lambda x: x.op("Clip", 0.0, 6.0),
    "selu": lambda x: x.op("Selu"),
    "sigmoid": lambda x: x.op("Sigmoid"),
    "silu": lambda x: x.op("Mul", x.op("Sigmoid")),
    "softmax": lambda x: x.last().op("Softmax"),
    "softplus": lambda x: x.op("Softplus"),
    "tanh": lambda x: x.op("Tanh"),
}


def activate(function: Callable[..., Any], x: Value) -> Value:
    import keras

    name = getattr(function, "__name__", type(function).__name__)
    is_stock = function is getattr(keras.activations, name, None)
    require(is_stock and name in _ACTIVATIONS, f"activation={name}")
    return _ACTIVATIONS[name](x)


def _relu(layer: keras.Layer, x: Value) -> Value:
    slope, threshold, top = float(layer.negative_slope), float(layer.threshold), layer.max_value
    require(not threshold, "threshold")
    if slope:
        y = x.op("LeakyRelu", alpha=slope)
        return y if top is None else y.op("Min", float(top))
    return x.op("Relu") if top is None else x.op("Clip", 0.0, float(top))


def _softmax(layer: keras.Layer, x: Value) -> Value:
    first, *others = _axes(x, layer.axis)
    require(not others, "a softmax over several axes")
    return x.op("Softmax", axis=first)


# Convolution and pooling


def _window(
    layer: keras.Layer, size: Sequence[int], dilation: Sequence[int] = (1, 1)
) -> dict[str, Any]:
    window = {"kernel_shape": size, "strides": layer.strides}
    if layer.padding == "same" and max(layer.strides) > 1:
        return {**window, "auto_pad": "SAME_UPPER"}  # How much depends on the size of the image.
    is_padded = layer.padding == "same"
    totals = [(taps - 1) * gap * is_padded for taps, gap in zip(size, dilation, strict=True)]
    return {**window, "pads": [n // 2 for n in totals] + [n - n // 2 for n in totals]}


def _convolve(layer: keras.Layer, x: Value, kernel: np.ndarray, *bias: np.ndarray) -> Value:
    options = _window(layer, layer.kernel_size, layer.dilation_rate)
    options |= {"group": x.shape[-1] // kernel.shape[2], "dilations": layer.dilation_rate}
    return x.first().op("Conv", kernel.transpose(3, 2, 0, 1), *bias, **options)


def _bias(layer: keras.Layer) -> list[np.ndarray]:
    return [weight(layer.bias)] if layer.use_bias else []


def _by_channel(kernel: Any) -> np.ndarray:
    """A depthwise kernel as that of a convolution with one group for each channel."""
    return weight(kernel).reshape(*kernel.shape[:2], 1, -1)


def _separable(layer: keras.Layer, x: Value) -> Value:
    y = _convolve(layer, x, _by_channel(layer.depthwise_kernel))
    return y.op("Conv", weight(layer.pointwise_kernel).transpose(3, 2, 0, 1), *_bias(layer))


def _pool(kind: str, layer: keras.Layer, x: Value) -> Value:
    return x.first().op(kind, **_window(layer, layer.pool_size))


def _global_pool(kind: str, layer: keras.Layer, x: Value) -> Value:
    if not x.channels_first:
        reduction = {"Average": "ReduceMean", "Max": "ReduceMax"}[kind]
        return x.op(reduction, range(1, x.rank - 1), keepdims=int(layer.keepdims))
    y = x.op(f"Global{kind}Pool")
    return y if layer.keepdims else replace(y.op("Flatten"), channels_first=False)


# Normalisation


def _axes(x: Value, keras_axes: int | Sequence[int]) -> list[int]:
    return sorted(x.axis(int(axis)) for axis in np.ravel(keras_axes))


def _along(x: Value, axes: Sequence[int], values: np.ndarray) -> np.ndarray:
    """Weights that belong to some of Keras's axes, with a length of 1 on the others."""
    lengths = [length if axis in axes else 1 for axis, length in enumerate(x.shape, start=1)]
    return values.reshape(lengths)


def _batch_norm(layer: keras.Layer, x: Value) -> Value:
    mean, variance = weight(layer.moving_mean), weight(layer.moving_variance)
    gamma = weight(layer.gamma) if layer.scale else np.ones_like(mean)
    beta = weight(layer.beta) if layer.center else np.zeros_like(mean)
    if x.axis(layer.axis) == 1:
        return x.op("BatchNormalization", gamma, beta, mean, variance, epsilon=float(layer.epsilon))
    scale, axes = gamma / np.sqrt(variance + layer.epsilon), [layer.axis % x.rank]
    return x.affine(_along(x, axes, scale), _along(x, axes, beta - mean * scale))


def _layer_norm(layer: keras.Layer, x: Value) -> Value:
    require(not layer.rms_scaling, "rms_scaling")
    x = x.last()
    axes = _axes(x, layer.axis)
    require(axes == list(range(axes[0], x.rank)), f"axis={layer.axis}")
    gamma = weight(layer.gamma) if layer.scale else np.ones(x.shape[axes[0] - 1 :])
    beta = [weight(layer.beta)] if layer.center else []
    return x.op("LayerNormalization", gamma, *beta, axis=-len(axes), epsilon=float(layer.epsilon))


def _normalization(layer: keras.Layer, x: Value) -> Value:
    mean, deviation = weight(layer.mean), np.sqrt(weight(layer.variance)).clip(min=1e-7)
    return x.affine(deviation, mean) if layer.invert else x.affine(1 / deviation, -mean / deviation)


# Shapes


def _margins(amounts: Any) -> np.ndarray:
    """What a 1D or 2D layer adds or cuts, as a row of (before, after) for each axis."""
    return np.reshape(amounts, (-1, 2))


def _pad(layer: keras.Layer, x: Value) -> Value:
    pads = np.zeros((x.rank, 2), int)
    pads[_axes(x, range(1, x.rank - 1))] = _margins(layer.padding)
    return x.op("Pad", pads.T.ravel()) if pads.any() else x


def _crop(layer: keras.Layer, x: Value) -> Value:
    before, after = _margins(layer.cropping).T
    # Counted from the end, unless one position is picked, so that it suits any size of image.
    ends = np.where(after, -after, np.iinfo(np.int64).max)
    ends = np.where(x.shape[:-1] - after - before == 1, before + 1, ends)
    return x.op("Slice", before, ends, _axes(x, range(1, x.rank - 1)))


def _reshape(layer: keras.Layer, x: Value) -> Value:
    return x.reshape(*layer.compute_output_shape((None, *x.shape))[1:])


def _resize(layer: keras.Layer, x: Value) -> Value:
    require(layer.interpolation == "bilinear", f"interpolation={layer.interpolation}")
    for option in ("antialias", "crop_to_aspect_ratio", "pad_to_aspect_ratio"):
        require(not getattr(layer, option), option)
    return x.resized((layer.height, layer.width))


def _concatenate(layer: keras.Layer, parts: Sequence[Value]) -> Value:
    first, *others = aligned(parts)
    return first.op("Concat", *others, axis=first.axis(layer.axis))


# Arithmetic


def _merge(kind: str, layer: keras.Layer, parts: Sequence[Value]) -> Value:
    if max(part.rank for part in parts) == 4:
        # Keras lets a vector of channels stand for a whole map, as in squeeze-and-excitation.
        parts = [part.reshape(1, 1, *part.shape) if part.rank == 2 else part for part in parts]
    return reduce(lambda x, y: x.op(kind, y), aligned(parts))


def _scaled_sum(layer: keras.Layer, parts: Sequence[Value]) -> Value:
    x, y = aligned(parts)
    return x.op("Add", y.op("Mul", float(layer.scale)))


def _arithmetic(kind: str, operation: keras.Operation, x1: Any, x2: Any) -> Value:
    """An operator such as `x + 1`, where either side may be a constant."""
    if isinstance(x1, Value) and isinstance(x2, Value):
        x1, x2 = aligned([x1, x2])
        return x1.op(kind, x2)
    if isinstance(x1, Value):
        return x1.op(kind, x1.broadcast(weight(x2)))
    return replace(x2, name=x2.graph.op(kind, x2.broadcast(weight(x1)), x2.name))


def _cast(operation: keras.Operation, x: Value) -> Value:
    require(operation.dtype == "float32", f"dtype={operation.dtype}")
    return x


#: Layers that act only in training, or not at all.
_IDENTITIES = """
    Activation AlphaDropout Dropout GaussianDropout GaussianNoise Identity RandomBrightness
    RandomContrast RandomFlip RandomRotation RandomTranslation RandomZoom SpatialDropout1D
    SpatialDropout2D
""".split()  # noqa: SIM905

#: By class name. The translator applies a layer's `activation` afterwards.
LAYERS: dict[str, Translation] = {
    **dict.fromkeys(_IDENTITIES, lambda layer, x: x),
    "Add": partial(_merge, "Add"),
    "Average": lambda layer, parts: _merge("Add", layer, parts).op("Div", float(len(parts))),
    "AveragePooling2D": partial(_pool, "AveragePool"),
    "BatchNormalization": _batch_norm,
    "Concatenate": _concatenate,
    "Conv2D": lambda layer, x: _convolve(layer, x, weight(layer.kernel), *_bias(layer)),
    "Cropping1D": _crop,
    "Cropping2D": _crop,
    "CustomScaleLayer": _scaled_sum,  # Of Keras's InceptionResNetV2.
    "Dense": products.dense,
    "DepthwiseConv2D": lambda layer, x: _convolve(
        layer, x, _by_channel(layer.kernel), *_bias(layer)
    ),
    "Dot": products.dot,
    "EinsumDense": products.einsum_dense,
    "Flatten": _reshape,
    "GlobalAveragePooling1D": partial(_global_pool, "Average"),
    "GlobalAveragePooling2D": partial(_global_pool, "Average"),
    "GlobalMaxPooling1D": partial(_global_pool, "Max"),
    "GlobalMaxPooling2D": partial(_global_pool, "Max"),
    "LayerNormalization": _layer_norm,
    "LeakyReLU": lambda layer, x: x.op("LeakyRelu", alpha=float(layer.negative_slope)),
    "MaxPooling2D": partial(_pool, "MaxPool"),
    "Maximum": partial(_merge, "Max"),
    "Minimum": partial(_merge, "Min"),
    "MultiHeadAttention": products.attention,
    "Multiply": partial(_merge, "Mul"),
    "Normalization": _normalization,
    "Permute": lambda layer, x: x.last().op("Transpose", perm=(0, *layer.dims)),
    "ReLU": _relu,
    "Rescaling": lambda layer, x: x.affine(layer.scale, layer.offset),
    "Reshape": _reshape,
    "Resizing": _resize,
    "SeparableConv2D": _separable,
    "Softmax": _softmax,
    "Subtract": partial(_merge, "Sub"),
    "ZeroPadding1D": _pad,
    "ZeroPadding2D": _pad,
}

#: What `keras.ops` and operators leave in a model, by class name.
OPERATIONS: dict[str, Translation] = {
    "Add": partial(_arithmetic, "Add"),
    "Cast": _cast,
    "Concatenate": _concatenate,
    "Divide": partial(_arithmetic, "Div"),
    "Gelu": lambda gelu, x: x.op("Gelu", approximate="tanh" if gelu.approximate else "none"),
    "Log": lambda operation, x: x.op("Log"),
    "Multiply": partial(_arithmetic, "Mul"),
    "Sigmoid": lambda operation, x: x.op("Sigmoid"),
    "Subtract": partial(_arithmetic, "Sub"),
    "Tanh": lambda operation, x: x.op("Tanh"),
    "TrueDivide": partial(_arithmetic, "Div"),
}
