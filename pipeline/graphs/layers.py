"""The ONNX form of each kind of Keras layer that a backbone uses.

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
    "gelu": lambda x: x.op("Gelu"),
    "linear": lambda x: x,
    "relu": lambda x: x.op("Relu"),
    "silu": lambda x: x.op("Mul", x.op("Sigmoid")),
}


def activate(function: Callable[..., Any], x: Value) -> Value:
    import keras

    name = getattr(function, "__name__", type(function).__name__)
    is_stock = function is getattr(keras.activations, name, None)
    require(is_stock and name in _ACTIVATIONS, f"activation={name}")
    return _ACTIVATIONS[name](x)


def _relu(layer: keras.Layer, x: Value) -> Value:
    require(not layer.threshold, "threshold")
    require(not layer.negative_slope, "negative_slope")
    return x.op("Relu") if layer.max_value is None else x.op("Clip", 0.0, float(layer.max_value))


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


def _convolve(layer: keras.Layer, x: Value) -> Value:
    kernel, bias = weight(layer.kernel), [weight(layer.bias)] if layer.use_bias else []
    if hasattr(layer, "depth_multiplier"):  # One group for each channel.
        kernel = kernel.reshape(*kernel.shape[:2], 1, -1)
    options = _window(layer, layer.kernel_size, layer.dilation_rate)
    options |= {"group": x.shape[-1] // kernel.shape[2], "dilations": layer.dilation_rate}
    return x.first().op("Conv", kernel.transpose(3, 2, 0, 1), *bias, **options)


def _pool(kind: str, layer: keras.Layer, x: Value) -> Value:
    return x.first().op(kind, **_window(layer, layer.pool_size))


def _global_mean(layer: keras.Layer, x: Value) -> Value:
    if not x.channels_first:
        return x.op("ReduceMean", range(1, x.rank - 1), keepdims=int(layer.keepdims))
    y = x.op("GlobalAveragePool")
    return y if layer.keepdims else replace(y.op("Flatten"), channels_first=False)


# Normalisation


def _axes(x: Value, keras_axes: int | Sequence[int]) -> list[int]:
    return sorted(x.axis(int(axis)) for axis in np.ravel(keras_axes))


def _batch_norm(layer: keras.Layer, x: Value) -> Value:
    require(x.rank == 4 and layer.axis % 4 == 3, "normalising anything but a map's channels")
    mean, variance = weight(layer.moving_mean), weight(layer.moving_variance)
    gamma = weight(layer.gamma) if layer.scale else np.ones_like(mean)
    beta = weight(layer.beta) if layer.center else np.zeros_like(mean)
    epsilon = float(layer.epsilon)
    return x.first().op("BatchNormalization", gamma, beta, mean, variance, epsilon=epsilon)


def _layer_norm(layer: keras.Layer, x: Value) -> Value:
    require(not layer.rms_scaling, "rms_scaling")
    x = x.last()
    axes = _axes(x, layer.axis)
    require(axes == list(range(axes[0], x.rank)), f"axis={layer.axis}")
    gamma = weight(layer.gamma) if layer.scale else np.ones(x.shape[axes[0] - 1 :])
    beta = [weight(layer.beta)] if layer.center else []
    return x.op("LayerNormalization", gamma, *beta, axis=-len(axes), epsilon=float(layer.epsilon))


# Shapes and joins


def _pad(layer: keras.Layer, x: Value) -> Value:
    pads = np.zeros((x.rank, 2), int)
    pads[_axes(x, range(1, x.rank - 1))] = np.reshape(layer.padding, (-1, 2))
    return x.op("Pad", pads.T.ravel()) if pads.any() else x


def _crop(layer: keras.Layer, x: Value) -> Value:
    before, after = layer.cropping
    # Counted from the end, unless one token is picked, so that it suits any size of image.
    end = before + 1 if x.shape[0] - after - before == 1 else -after or np.iinfo(np.int64).max
    return x.op("Slice", (before,), (end,), (1,))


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


def _merge(kind: str, layer: keras.Layer, parts: Sequence[Value]) -> Value:
    return reduce(lambda x, y: x.op(kind, y), aligned(parts))


#: By class name. The translator applies a layer's `activation` afterwards.
LAYERS: dict[str, Translation] = {
    "Activation": lambda layer, x: x,
    "Add": partial(_merge, "Add"),
    "AveragePooling2D": partial(_pool, "AveragePool"),
    "BatchNormalization": _batch_norm,
    "Concatenate": _concatenate,
    "Conv2D": _convolve,
    "Cropping1D": _crop,
    "Dense": products.dense,
    "DepthwiseConv2D": _convolve,
    "Dot": products.dot,
    "EinsumDense": products.einsum_dense,
    "Gelu": lambda gelu, x: x.op("Gelu", approximate="tanh" if gelu.approximate else "none"),
    "GlobalAveragePooling1D": _global_mean,
    "GlobalAveragePooling2D": _global_mean,
    "LayerNormalization": _layer_norm,
    "MaxPooling2D": partial(_pool, "MaxPool"),
    "MultiHeadAttention": products.attention,
    "Multiply": partial(_merge, "Mul"),
    "Permute": lambda layer, x: x.last().op("Transpose", perm=(0, *layer.dims)),
    "ReLU": _relu,
    "Rescaling": lambda layer, x: x.affine(layer.scale, layer.offset),
    "Reshape": _reshape,
    "Resizing": _resize,
    "Softmax": _softmax,
    "ZeroPadding1D": _pad,
    "ZeroPadding2D": _pad,
}
