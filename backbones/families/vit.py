"""A vision transformer with a class token, which is its usual feature vector: ViT and DINOv2."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from ..spec import BackboneSpec, Size
from .parts import FINAL, Depths, Tensor, assemble
from .transformer import FINAL_NORM, block, embed, norm, pool_tokens

if TYPE_CHECKING:
    import keras


def build(spec: BackboneSpec, size: Size) -> keras.Model:
    return assemble(spec, size, _depths, partial(pool_tokens, spec, class_token=True))


def _depths(spec: BackboneSpec, pixels: Tensor) -> Depths:
    last = spec.architecture["blocks"]
    # Unless its patches are pooled, only the class token goes through the last block. That makes
    # the block six times cheaper to train.
    patches_pooled = any(entry.startswith(f"block{last}.mean") for entry in spec.pooled)
    x = embed(spec, pixels, class_token=True)
    for number in range(1, last + 1):
        x = block(spec, x, number, class_only=number == last and not patches_pooled)
        yield f"block{number}", x
    yield FINAL, norm(spec, FINAL_NORM)(pool_tokens(spec, x, FINAL, "class", class_token=True))
