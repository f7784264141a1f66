"""DenseNet. Its architecture is `blocks`: how many blocks of two convolutions each stage has."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..spec import BackboneSpec, Size
from .parts import FINAL, Depths, Tensor, assemble, conv

if TYPE_CHECKING:
    import keras

_GROWTH = 32


def build(spec: BackboneSpec, size: Size) -> keras.Model:
    return assemble(spec, size, _depths)


def _depths(spec: BackboneSpec, pixels: Tensor) -> Depths:
    from keras import layers

    x = conv(64, 7, "features-conv0", strides=2, use_bias=False)(layers.ZeroPadding2D(3)(pixels))
    x = layers.ZeroPadding2D(1)(_norm_relu(x, "features-norm0"))
    x = layers.MaxPooling2D(3, strides=2)(x)
    number = 0
    for stage, n_blocks in enumerate(spec.architecture["blocks"]):
        if stage:
            depth = f"transition{stage}"
            x = _norm_relu(x, f"features-{depth}-norm")
            x = conv(x.shape[-1] // 2, 1, f"features-{depth}-conv", use_bias=False)(x)
            x = layers.AveragePooling2D(2, name=depth)(x)
            yield depth, x
        for index in range(n_blocks):
            number += 1
            prefix = f"features-denseblock{stage + 1}-denselayer{index + 1}"
            y = _norm_relu(x, f"{prefix}-norm1")
            y = conv(4 * _GROWTH, 1, f"{prefix}-conv1", use_bias=False)(y)
            y = _norm_relu(y, f"{prefix}-norm2")
            y = conv(_GROWTH, 3, f"{prefix}-conv2", padding="same", use_bias=False)(y)
            x = layers.Concatenate(name=f"block{number}")([x, y])
            yield f"block{number}", x
    yield FINAL, layers.GlobalAveragePooling2D()(_norm_relu(x, "features-norm5"))


def _norm_relu(x: Tensor, name: str) -> Tensor:
    from keras import layers

    return layers.ReLU()(layers.BatchNormalization(epsilon=1.001e-5, name=name)(x))
