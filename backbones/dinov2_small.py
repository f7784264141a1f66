"""DINOv2-S, a vision transformer. Its features are the last two class tokens and the mean patch."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .convert import fold_scale, layers_by_name
from .spec import BackboneSpec, Checkpoint, Cost, Tensors

if TYPE_CHECKING:
    import keras

_PATCH, _WIDTH, _HEADS, _BLOCKS = 14, 384, 6, 12
_FINAL_NORMS = ("layernorm", "layernorm_of_earlier_class", "layernorm_of_patches")


def _grid(size: tuple[int, int]) -> tuple[int, int]:
    return math.ceil(size[0] / _PATCH), math.ceil(size[1] / _PATCH)


def _build(size: tuple[int, int]) -> keras.Model:
    import keras
    from keras import layers

    def norm(name: str) -> keras.Layer:
        return layers.LayerNormalization(epsilon=1e-6, name=name)

    def class_token(tokens: keras.KerasTensor) -> keras.KerasTensor:
        return layers.Cropping1D((0, n_patches))(tokens)

    def block(name: str, x: keras.KerasTensor, kept: Callable[..., Any]) -> keras.KerasTensor:
        y = norm(f"{name}-norm1")(x)
        attention = layers.MultiHeadAttention(_HEADS, _WIDTH // _HEADS, name=f"{name}-attention")
        x = layers.Add()([kept(x), attention(kept(y), y)])
        y = layers.Dense(4 * _WIDTH, "gelu", name=f"{name}-mlp-fc1")(norm(f"{name}-norm2")(x))
        return layers.Add(name=name)([x, layers.Dense(_WIDTH, name=f"{name}-mlp-fc2")(y)])

    rows, columns = _grid(size)
    n_patches = rows * columns
    pixels = keras.Input((*size, 3))
    # Padding to whole patches keeps the whole frame.
    x = layers.ZeroPadding2D(((0, -size[0] % _PATCH), (0, -size[1] % _PATCH)))(pixels)
    x = layers.Permute((1, 3, 2, 4))(layers.Reshape((rows, _PATCH, columns, _PATCH * 3))(x))
    x = layers.Reshape((n_patches, _PATCH * _PATCH * 3))(x)
    # The class token is a blank patch, and each token's bias holds its position. So the network
    # has only stock layers, and opens wherever Keras does.
    x = layers.ZeroPadding1D((1, 0))(x)
    x = layers.EinsumDense("bnp,pc->bnc", (n_patches + 1, _WIDTH), bias_axes="nc", name="tokens")(x)
    for index in range(_BLOCKS - 1):
        x = block(f"encoder-layer-{index}", x, lambda tokens: tokens)
    # Only the class token goes through the last block, which makes it six times cheaper to train.
    last = block(f"encoder-layer-{_BLOCKS - 1}", x, class_token)
    parts = (last, class_token(x), layers.Cropping1D((1, 0))(x))
    features = [
        norm(name)(layers.GlobalAveragePooling1D()(tokens))
        for name, tokens in zip(_FINAL_NORMS, parts, strict=True)
    ]
    return keras.Model(pixels, layers.Concatenate()(features))


def _name_layers(network: keras.Model) -> dict[str, keras.Layer]:
    named = layers_by_name(network)
    for name in [name for name in named if name.endswith(".attention")]:
        attention = named.pop(name)
        for part in ("query", "key", "value"):
            named[f"{name}.attention.{part}"] = getattr(attention, f"{part}_dense")
        named[f"{name}.output.dense"] = attention.output_dense
    return named


def _resampling(old: int, new: int) -> np.ndarray:
    """PyTorch's bicubic resize as a matrix. Pillow's and Keras's use another kernel."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    d = np.abs(taps - centres[:, None])
    weights = np.where(d <= 1, 1.25 * d**3 - 2.25 * d**2 + 1, -0.75 * (d - 1) * (d - 2) ** 2)
    return np.einsum("nt,nto->no", weights, np.eye(old)[taps.clip(0, old - 1)])


def _adapt(tensors: Tensors, size: tuple[int, int]) -> None:
    for block in (f"encoder.layer.{index}" for index in range(_BLOCKS)):
        fold_scale(tensors, f"{block}.layer_scale1.lambda1", f"{block}.attention.output.dense")
        fold_scale(tensors, f"{block}.layer_scale2.lambda1", f"{block}.mlp.fc2")
    for part in ("weight", "bias"):
        tensors |= {f"{name}.{part}": tensors[f"layernorm.{part}"] for name in _FINAL_NORMS}

    first, trained = np.split(tensors["embeddings.position_embeddings"][0], [1])
    side = math.isqrt(len(trained))
    down, across = (_resampling(side, length) for length in _grid(size))
    positions = across @ np.tensordot(down, trained.reshape(side, side, _WIDTH), 1)
    projection = "embeddings.patch_embeddings.projection"
    patches = positions.reshape(-1, _WIDTH) + tensors[f"{projection}.bias"]
    tensors["tokens.bias"] = np.vstack([tensors["embeddings.cls_token"][0] + first, patches])
    channels_last = tensors[f"{projection}.weight"].transpose(0, 2, 3, 1)
    tensors["tokens.weight"] = channels_last.reshape(_WIDTH, -1)


SPEC = BackboneSpec(
    name="dinov2_small",
    checkpoint=Checkpoint("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"),
    build=_build,
    name_layers=_name_layers,
    tail_cut="encoder-layer-10",
    adapt=_adapt,
    min_side=28,
    cost=Cost(network=13.5, tail=0.15),
    worth=0.6,
)
