"""What vision transformers share: the patch embedding, the blocks, and pooling over tokens.

Their architecture is the `patch` side, the number of `blocks` and `heads`, the `width` of a token
and the `mlp_width`, the `activation` (gelu, gelu_tanh or swiglu) and the layer norms' `epsilon`.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from ..spec import BackboneSpec, Size, layers_by_name
from .parts import Tensor, dense

if TYPE_CHECKING:
    import keras

FINAL_NORM = "layernorm"


def patch_grid(spec: BackboneSpec, size: Size) -> Size:
    patch = spec.architecture["patch"]
    return math.ceil(size[0] / patch), math.ceil(size[1] / patch)


def embed(spec: BackboneSpec, pixels: Tensor, class_token: bool) -> Tensor:
    """From pixels to tokens, with stock layers only, so that the network opens in plain Keras."""
    from keras import layers

    patch, (height, width) = spec.architecture["patch"], pixels.shape[1:3]
    rows, columns = patch_grid(spec, (height, width))
    # Padding to whole patches keeps the whole frame.
    x = layers.ZeroPadding2D(((0, -height % patch), (0, -width % patch)))(pixels)
    x = layers.Permute((1, 3, 2, 4))(layers.Reshape((rows, patch, columns, patch * 3))(x))
    x = layers.Reshape((rows * columns, patch * patch * 3))(x)
    # The class token is a blank patch, and each token's bias holds its position.
    if class_token:
        x = layers.ZeroPadding1D((1, 0))(x)
    shape = (x.shape[1], spec.architecture["width"])
    return layers.EinsumDense(
        "bnp,pc->bnc", shape, bias_axes="nc", kernel_initializer="zeros", name="tokens"
    )(x)


def block(spec: BackboneSpec, x: Tensor, number: int, class_only: bool = False) -> Tensor:
    """One block, counted from 1. With `class_only`, its result is the class token alone."""
    from keras import layers

    prefix, heads = f"encoder-layer-{number - 1}", spec.architecture["heads"]
    attention = layers.MultiHeadAttention(
        heads, x.shape[-1] // heads, kernel_initializer="zeros", name=f"{prefix}-attention"
    )
    queries = context = norm(spec, f"{prefix}-norm1")(x)
    if class_only:
        x, queries = _first_token(x), _first_token(context)
    x = layers.Add()([x, attention(queries, context)])
    y = mlp(spec, norm(spec, f"{prefix}-norm2")(x), f"{prefix}-mlp")
    return layers.Add(name=f"block{number}")([x, y])


def mlp(spec: BackboneSpec, x: Tensor, name: str) -> Tensor:
    import keras

    units, activation = spec.architecture["mlp_width"], spec.architecture["activation"]
    if activation == "swiglu":
        gate = dense(units, f"{name}-gate", activation="silu")(x)
        y = keras.layers.Multiply()([gate, dense(units, f"{name}-fc1")(x)])
    elif activation == "gelu_tanh":
        # The activation named "gelu" is the exact function, and has no such option.
        y = keras.ops.gelu(dense(units, f"{name}-fc1")(x), approximate=True)
    else:
        y = dense(units, f"{name}-fc1", activation=activation)(x)
    return dense(x.shape[-1], f"{name}-fc2")(y)


def norm(spec: BackboneSpec, name: str) -> keras.Layer:
    from keras import layers

    return layers.LayerNormalization(epsilon=spec.architecture["epsilon"], name=name)


def pool_tokens(
    spec: BackboneSpec, x: Tensor, depth: str, method: str, *, class_token: bool
) -> Tensor | None:
    """The "mean" patch or the "class" token. With ".norm", a copy of the final norm follows."""
    from keras import layers

    tokens = method.removesuffix(".norm")
    if tokens == "mean":
        x = layers.Cropping1D((1, 0))(x) if class_token else x
    elif tokens == "class" and class_token:
        x = _first_token(x)
    else:
        return None
    vector = layers.GlobalAveragePooling1D()(x)
    return vector if tokens == method else norm(spec, norm_copy_name(depth, tokens))(vector)


def norm_copy_name(depth: str, tokens: str) -> str:
    return f"{FINAL_NORM}_of_{depth}_{tokens}"


def name_layers(network: keras.Model) -> dict[str, keras.Layer]:
    """As `layers_by_name`, with each attention layer split into its four projections."""
    named = layers_by_name(network)
    for name in [name for name in named if name.endswith(".attention")]:
        attention = named.pop(name)
        for part in ("query", "key", "value"):
            named[f"{name}.attention.{part}"] = getattr(attention, f"{part}_dense")
        named[f"{name}.output.dense"] = attention.output_dense
    return named


def _first_token(x: Tensor) -> Tensor:
    from keras import layers

    return layers.Cropping1D((0, x.shape[1] - 1))(x) if x.shape[1] > 1 else x
