"""The text tower of SigLIP 2 B/16, which maps a caption into the space of the image tower's output.

The table of tokens is two thirds of its weights, and a caption needs a few rows of it. So the
network starts after the lookup, which reads those rows from the file.
"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from safetensors import safe_open

from . import siglip2_base
from .converters.rewriting import renamed
from .converters.siglip import _NAMES as _IMAGE_TOWER_NAMES
from .families import transformer
from .families.parts import FINAL, dense
from .loading import load_checkpoint
from .spec import BackboneSpec, Family, Size, Tensors

if TYPE_CHECKING:
    import keras

_EMBEDDINGS = "text_model.embeddings."


def _build(spec: BackboneSpec, size: Size) -> keras.Model:
    """From embedded tokens, of `size` (tokens, width), to one vector."""
    import keras

    x = tokens = keras.Input(size)
    for number in range(1, spec.architecture["blocks"] + 1):
        x = transformer.block(spec, x, number)
    last = transformer.norm(spec, transformer.FINAL_NORM)(x[:, -1])
    return keras.Model(tokens, dense(size[1], "head")(last))


def _convert(tensors: Tensors, spec: BackboneSpec, size: Size) -> Tensors:
    own = {r"^text_model\.": "", r"^final_layer_norm\.": f"{transformer.FINAL_NORM}."}
    return renamed(tensors, own | _IMAGE_TOWER_NAMES)


#: It has the image tower's name, sizes and checkpoint. It is not in the registry of backbones.
TEXT_TOWER = replace(
    siglip2_base.SPEC,
    family=Family(
        "siglip_text", _build, transformer.name_layers, _convert, ("vision_model.", "logit_")
    ),
    architecture={**siglip2_base.SPEC.architecture, "tokens": 64},
    pooled=(FINAL,),
)


def load(spec: BackboneSpec, path: Path) -> keras.Model:
    """The network with its weights. It takes what `look_up` gives."""
    size = spec.architecture["tokens"], spec.architecture["width"]
    network = spec.build(size)
    family = replace(spec.family, unused=(*spec.family.unused, _EMBEDDINGS))
    load_checkpoint(replace(spec, family=family), network, size, path)
    return network


def look_up(tokens: list[int], path: Path) -> np.ndarray:
    """Each token's embedding plus that of its position, as (tokens, width)."""
    with safe_open(path, "numpy") as file:
        table = file.get_slice(f"{_EMBEDDINGS}token_embedding.weight")
        rows = np.stack([table[token] for token in tokens])
        return rows + file.get_tensor(f"{_EMBEDDINGS}position_embedding.weight")
