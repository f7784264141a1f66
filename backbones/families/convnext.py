"""ConvNeXt. Keras's own has grouped convolutions and a custom layer, so this is built anew.

Its architecture is each stage's number of `blocks` and `widths`, the stem's `patch`, and the
`epsilon` of the layer norms, of which the last has its own `final_epsilon`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..spec import BackboneSpec, Size
from .parts import FINAL, Depths, Tensor, assemble, conv, dense, depthwise

if TYPE_CHECKING:
    import keras


def build(spec: BackboneSpec, size: Size) -> keras.Model:
    return assemble(spec, size, _depths)


def _depths(spec: BackboneSpec, pixels: Tensor) -> Depths:
    from keras import layers

    sizes = spec.architecture

    def norm(name: str, epsilon: float = sizes["epsilon"]) -> keras.Layer:
        return layers.LayerNormalization(epsilon=epsilon, name=name)

    x = conv(sizes["widths"][0], sizes["patch"], "stem-0", strides=sizes["patch"])(pixels)
    x = norm("stem-1")(x)
    number = 0
    for stage, (width, n_blocks) in enumerate(zip(sizes["widths"], sizes["blocks"], strict=True)):
        if stage:
            x = norm(f"stages-{stage}-downsample-0")(x)
            x = conv(width, 2, f"stages-{stage}-downsample-1", strides=2)(x)
        for index in range(n_blocks):
            number += 1
            prefix = f"stages-{stage}-blocks-{index}"
            y = norm(f"{prefix}-norm")(depthwise(7, f"{prefix}-conv_dw", padding="same")(x))
            y = dense(4 * width, f"{prefix}-mlp-fc1", activation="gelu")(y)
            x = layers.Add(name=f"block{number}")([x, dense(width, f"{prefix}-mlp-fc2")(y)])
            yield f"block{number}", x
    yield FINAL, norm("head-norm", sizes["final_epsilon"])(layers.GlobalAveragePooling2D()(x))
