"""MobileNetV2, as timm defines it. Keras's own differs in padding and batch-norm epsilon."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..spec import BackboneSpec, Size
from .parts import FINAL, Depths, Tensor, assemble, conv, depthwise

if TYPE_CHECKING:
    import keras

#: Width, number of blocks, and the stride of the first block.
_STAGES = ((24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
_EXPANSION = 6


def build(spec: BackboneSpec, size: Size) -> keras.Model:
    return assemble(spec, size, _depths)


def _depths(spec: BackboneSpec, pixels: Tensor) -> Depths:
    from keras import layers

    x = conv(32, 3, "conv_stem", strides=2, use_bias=False)(layers.ZeroPadding2D(1)(pixels))
    x = _spatial(_norm_relu(x, "bn1"), "blocks-0-0-conv_dw", stride=1)
    x = _pointwise(_norm_relu(x, "blocks-0-0-bn1"), 16, "blocks-0-0-conv_pw")
    x = layers.Activation("linear", name="block1")(_norm(x, "blocks-0-0-bn2"))
    yield "block1", x

    number = 1
    for stage, (width, n_blocks, stride) in enumerate(_STAGES, start=1):
        for index in range(n_blocks):
            number += 1
            prefix, depth = f"blocks-{stage}-{index}", f"block{number}"
            y = _pointwise(x, _EXPANSION * x.shape[-1], f"{prefix}-conv_pw")
            y = _norm_relu(y, f"{prefix}-bn1")
            y = _spatial(y, f"{prefix}-conv_dw", stride=1 if index else stride)
            y = _pointwise(_norm_relu(y, f"{prefix}-bn2"), width, f"{prefix}-conv_pwl")
            y = _norm(y, f"{prefix}-bn3")
            if index:
                x = layers.Add(name=depth)([x, y])
            else:  # No shortcut, since the shape changes. The layer only names the block's output.
                x = layers.Activation("linear", name=depth)(y)
            yield depth, x
    yield (
        FINAL,
        layers.GlobalAveragePooling2D()(_norm_relu(_pointwise(x, 1280, "conv_head"), "bn2")),
    )


def _pointwise(x: Tensor, width: int, name: str) -> Tensor:
    return conv(width, 1, name, use_bias=False)(x)


def _spatial(x: Tensor, name: str, stride: int) -> Tensor:
    from keras import layers

    if stride == 1:
        return depthwise(3, name, padding="same", use_bias=False)(x)
    # With a stride, "same" would pad one side only.
    return depthwise(3, name, strides=stride, use_bias=False)(layers.ZeroPadding2D(1)(x))


def _norm(x: Tensor, name: str) -> Tensor:
    from keras import layers

    return layers.BatchNormalization(epsilon=1e-5, name=name)(x)


def _norm_relu(x: Tensor, name: str) -> Tensor:
    from keras import layers

    return layers.ReLU(6.0)(_norm(x, name))
