"""ViT checkpoints from transformers, with or without a classifier."""

import numpy as np

from ..spec import BackboneSpec, Size, Tensors
from .rewriting import copy_final_norm, embed_patches, renamed

_NAMES = {
    r"^vit\.": "",
    r"\.layernorm_before\.": ".norm1.",
    r"\.layernorm_after\.": ".norm2.",
    r"\.intermediate\.dense\.": ".mlp.fc1.",
    r"(\d)\.output\.dense\.": r"\1.mlp.fc2.",
}


def convert(tensors: Tensors, spec: BackboneSpec, size: Size) -> Tensors:
    tensors = renamed(tensors, _NAMES)
    positions = tensors["embeddings.position_embeddings"][0]
    embed_patches(tensors, "embeddings.patch_embeddings.projection", positions[1:], spec, size)
    class_token = tensors["embeddings.cls_token"][0] + positions[0]
    tensors["tokens.bias"] = np.vstack([class_token, tensors["tokens.bias"]])
    copy_final_norm(tensors, spec)

    # Checkpoints made with `qkv_bias: false` have no biases here.
    for name in [name for name in tensors if ".attention.attention." in name]:
        tensors.setdefault(name.replace(".weight", ".bias"), np.zeros(len(tensors[name])))
    return tensors
