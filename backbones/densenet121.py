"""DenseNet121."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .spec import BackboneSpec, Checkpoint, Cost

if TYPE_CHECKING:
    import keras

_LAYERS_PER_BLOCK = (6, 12, 24, 16)


def _build(size: tuple[int, int]) -> keras.Model:
    import keras

    return keras.applications.DenseNet121(
        input_shape=(*size, 3), include_top=False, weights=None, pooling="avg"
    )


def _name_layers(network: keras.Model) -> dict[str, keras.Layer]:
    names = {"conv0": "conv1_conv", "norm0": "conv1_bn", "norm5": "bn"}
    parts = {"norm1": "0_bn", "conv1": "1_conv", "norm2": "1_bn", "conv2": "2_conv"}
    for block, length in enumerate(_LAYERS_PER_BLOCK, start=1):
        for layer in range(1, length + 1):
            for theirs, ours in parts.items():
                names[f"denseblock{block}.denselayer{layer}.{theirs}"] = (
                    f"conv{block + 1}_block{layer}_{ours}"
                )
        if block < len(_LAYERS_PER_BLOCK):
            names[f"transition{block}.norm"] = f"pool{block + 1}_bn"
            names[f"transition{block}.conv"] = f"pool{block + 1}_conv"
    return {f"features.{theirs}": network.get_layer(ours) for theirs, ours in names.items()}


SPEC = BackboneSpec(
    name="densenet121",
    checkpoint=Checkpoint("timm/densenet121.ra_in1k", "92007b6200e0b4a4fe68cb4e3947022a928aaaae"),
    build=_build,
    name_layers=_name_layers,
    tail_cut="pool4_pool",
    cost=Cost(network=6.0, tail=0.22),
)
