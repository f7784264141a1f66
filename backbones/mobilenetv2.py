"""MobileNetV2, adjusted to match timm's padding and batch-norm."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .spec import BackboneSpec, Checkpoint, Cost

if TYPE_CHECKING:
    import keras

_BLOCKS_PER_STAGE = (2, 3, 4, 3, 3, 1)


def _build(size: tuple[int, int]) -> keras.Model:
    import keras

    def like_timm(layer: keras.Layer) -> keras.Layer:
        # Without these changes the checkpoint loads cleanly, and the features are 38% off.
        config = layer.get_config()
        if isinstance(layer, keras.layers.BatchNormalization):
            config["epsilon"] = 1e-5
        elif isinstance(layer, keras.layers.ZeroPadding2D):
            config["padding"] = 1
        elif layer.name == "Conv1":
            config["padding"] = "valid"
        return type(layer).from_config(config)

    def pad_stem(layer: keras.Layer, inputs: object, **options: object) -> object:
        if layer.name == "Conv1":
            inputs = keras.layers.ZeroPadding2D(1, name="Conv1_pad")(inputs)
        return layer(inputs, **options)

    stock = keras.applications.MobileNetV2(
        input_shape=(*size, 3), include_top=False, weights=None, pooling="avg"
    )
    return keras.models.clone_model(stock, clone_function=like_timm, call_function=pad_stem)


def _name_layers(network: keras.Model) -> dict[str, keras.Layer]:
    names = {
        "conv_stem": "Conv1",
        "bn1": "bn_Conv1",
        "blocks.0.0.conv_dw": "expanded_conv_depthwise",
        "blocks.0.0.bn1": "expanded_conv_depthwise_BN",
        "blocks.0.0.conv_pw": "expanded_conv_project",
        "blocks.0.0.bn2": "expanded_conv_project_BN",
        "conv_head": "Conv_1",
        "bn2": "Conv_1_bn",
    }
    blocks = [
        f"blocks.{stage}.{index}"
        for stage, length in enumerate(_BLOCKS_PER_STAGE, start=1)
        for index in range(length)
    ]
    steps = (("conv_pw", "expand"), ("conv_dw", "depthwise"), ("conv_pwl", "project"))
    for number, block in enumerate(blocks, start=1):
        for position, (theirs, ours) in enumerate(steps, start=1):
            names[f"{block}.{theirs}"] = f"block_{number}_{ours}"
            names[f"{block}.bn{position}"] = f"block_{number}_{ours}_BN"
    return {theirs: network.get_layer(ours) for theirs, ours in names.items()}


SPEC = BackboneSpec(
    name="mobilenetv2",
    checkpoint=Checkpoint(
        "timm/mobilenetv2_100.ra_in1k", "5afa12513b048c79b9147a5d210e9bdc50035481"
    ),
    build=_build,
    name_layers=_name_layers,
    tail_cut="block_13_project_BN",
    cost=Cost(network=0.85, tail=0.13),
)
