"""ConvNeXt-Tiny. Keras's own has grouped convolutions and a custom layer, so this is built anew."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .convert import fold_scale, layers_by_name
from .spec import BackboneSpec, Checkpoint, Cost, Tensors

if TYPE_CHECKING:
    import keras

_STAGES = ((96, 3), (192, 3), (384, 9), (768, 3))
# Also pooled: the last two blocks discard detail that ImageNet does not need.
_CUT = "stages-3-blocks-0"


def _build(size: tuple[int, int]) -> keras.Model:
    import keras
    from keras import layers

    def norm(name: str) -> keras.Layer:
        return layers.LayerNormalization(epsilon=1e-6, name=name)

    pixels = keras.Input((*size, 3))
    x = norm("stem-1")(layers.Conv2D(96, 4, strides=4, name="stem-0")(pixels))
    for stage, (width, n_blocks) in enumerate(_STAGES):
        if stage:
            x = norm(f"stages-{stage}-downsample-0")(x)
            x = layers.Conv2D(width, 2, strides=2, name=f"stages-{stage}-downsample-1")(x)
        for index in range(n_blocks):
            block = f"stages-{stage}-blocks-{index}"
            y = layers.DepthwiseConv2D(7, padding="same", name=f"{block}-conv_dw")(x)
            y = layers.Dense(4 * width, "gelu", name=f"{block}-mlp-fc1")(norm(f"{block}-norm")(y))
            x = layers.Add(name=block)([x, layers.Dense(width, name=f"{block}-mlp-fc2")(y)])
            if block == _CUT:
                earlier = layers.GlobalAveragePooling2D()(x)
    last = norm("head-norm")(layers.GlobalAveragePooling2D()(x))
    return keras.Model(pixels, layers.Concatenate()([last, earlier]))


def _adapt(tensors: Tensors, size: tuple[int, int]) -> None:
    for name in [name for name in tensors if name.endswith(".gamma")]:
        fold_scale(tensors, name, into=name.replace("gamma", "mlp.fc2"))


SPEC = BackboneSpec(
    name="convnext_tiny",
    checkpoint=Checkpoint(
        "timm/convnext_tiny.fb_in22k_ft_in1k", "bc48a87f119bae1b06418f5340bfa97ef75d4609"
    ),
    build=_build,
    name_layers=layers_by_name,
    tail_cut=_CUT,
    adapt=_adapt,
    cost=Cost(network=11.5, tail=0.8),
    worth=1.0,
)
