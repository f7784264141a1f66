"""InceptionResNetV2."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .spec import BackboneSpec, Checkpoint, Cost

if TYPE_CHECKING:
    import keras


def _build(size: tuple[int, int]) -> keras.Model:
    import keras

    return keras.applications.InceptionResNetV2(
        input_shape=(*size, 3), include_top=False, weights=None, pooling="avg"
    )


def _branches(block: str, *lengths: int) -> list[str]:
    return [
        f"{block}.branch{branch}" + (f".{step}" if length > 1 else "")
        for branch, length in enumerate(lengths)
        for step in range(length)
    ]


def _name_layers(network: keras.Model) -> dict[str, keras.Layer]:
    import keras

    block35 = {f"repeat.{index}": f"block35_{index + 1}" for index in range(10)}
    block17 = {f"repeat_1.{index}": f"block17_{index + 1}" for index in range(20)}
    block8 = {f"repeat_2.{index}": f"block8_{index + 1}" for index in range(9)}
    block8["block8"] = "block8_10"

    names = {f"{theirs}.conv2d": f"{ours}_conv" for theirs, ours in (block35 | block17).items()}
    names |= {f"{theirs}.conv2d": f"{ours}_conv" for theirs, ours in block8.items()}
    names |= {"conv2d_7b.conv": "conv_7b", "conv2d_7b.bn": "conv_7b_bn"}
    layers = {theirs: network.get_layer(ours) for theirs, ours in names.items()}

    # Keras numbers the other layers as it creates them, from wherever its counter stood.
    # So their names shift, and only their order can be relied on.
    units = [f"conv2d_{step}" for step in ("1a", "2a", "2b", "3b", "4a")]
    units += [*_branches("mixed_5b", 1, 2, 3), "mixed_5b.branch3.1"]
    units += [unit for block in block35 for unit in _branches(block, 1, 2, 3)]
    units += _branches("mixed_6a", 1, 3)
    units += [unit for block in block17 for unit in _branches(block, 1, 3)]
    units += _branches("mixed_7a", 2, 2, 3)
    units += [unit for block in block8 for unit in _branches(block, 1, 3)]
    numbered = sorted(
        (layer for layer in network.layers if layer.weights and layer.name not in names.values()),
        key=lambda layer: int(number) if (number := layer.name.split("_")[-1]).isdigit() else 0,
    )
    for part, kind in (("conv", keras.layers.Conv2D), ("bn", keras.layers.BatchNormalization)):
        of_kind = [layer for layer in numbered if isinstance(layer, kind)]
        layers |= {f"{unit}.{part}": layer for unit, layer in zip(units, of_kind, strict=True)}
    return layers


SPEC = BackboneSpec(
    name="inceptionresnetv2",
    checkpoint=Checkpoint(
        "timm/inception_resnet_v2.tf_in1k",
        "836b07d7d599da247de92f148c7a07fda18afced",
        mean=(0.5, 0.5, 0.5),
        std=(0.5, 0.5, 0.5),
    ),
    build=_build,
    name_layers=_name_layers,
    tail_cut="block8_8_ac",
    min_side=75,
    cost=Cost(network=12.5, tail=0.3),
)
