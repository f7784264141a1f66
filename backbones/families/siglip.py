"""The image tower of SigLIP 1 and 2: a vision transformer that ends in an attention pool."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from ..spec import BackboneSpec, Size
from .parts import FINAL, Depths, Tensor, assemble, dense
from .transformer import FINAL_NORM, block, embed, mlp, norm, pool_tokens

if TYPE_CHECKING:
    import keras


def build(spec: BackboneSpec, size: Size) -> keras.Model:
    return assemble(spec, size, _depths, partial(pool_tokens, spec, class_token=False))


def _depths(spec: BackboneSpec, pixels: Tensor) -> Depths:
    x = embed(spec, pixels, class_token=False)
    for number in range(1, spec.architecture["blocks"] + 1):
        x = block(spec, x, number)
        yield f"block{number}", x
    yield FINAL, _attention_pool(spec, norm(spec, FINAL_NORM)(x))


def _attention_pool(spec: BackboneSpec, tokens: Tensor) -> Tensor:
    """Attention with one fixed query, rearranged so that no token needs a key or a value.

    The converter merges the query into the key projection, which leaves one score for each head.
    Each head then projects its weighted mean of the tokens, rather than every token.
    """
    from keras import layers

    width, heads = tokens.shape[-1], spec.architecture["heads"]
    weights = layers.Softmax(axis=1)(dense(heads, "head-scores", use_bias=False)(tokens))
    means = layers.Dot(axes=1)([weights, tokens])
    values = layers.EinsumDense(
        "bhc,chd->bhd",
        (heads, width // heads),
        bias_axes="hd",
        kernel_initializer="zeros",
        name="head-value",
    )(means)
    x = dense(width, "head-output")(layers.Reshape((width,))(values))
    return layers.Add()([x, mlp(spec, norm(spec, "head-layernorm")(x), "head-mlp")])
