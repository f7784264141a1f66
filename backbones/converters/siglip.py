"""SigLIP 1 and 2 checkpoints from transformers: both towers, or the image tower alone."""

import numpy as np

from ..spec import BackboneSpec, Size, Tensors
from .rewriting import copy_final_norm, embed_patches, renamed

_NAMES = {
    r"^vision_model\.": "",
    r"^encoder\.layers\.": "encoder.layer.",
    r"\.layer_norm(\d)\.": r".norm\1.",
    r"\.self_attn\.q_proj\.": ".attention.attention.query.",
    r"\.self_attn\.k_proj\.": ".attention.attention.key.",
    r"\.self_attn\.v_proj\.": ".attention.attention.value.",
    r"\.self_attn\.out_proj\.": ".attention.output.dense.",
    r"^post_layernorm\.": "layernorm.",
    r"^head\.attention\.out_proj\.": "head.output.",
}


def convert(tensors: Tensors, spec: BackboneSpec, size: Size) -> Tensors:
    tensors = renamed(tensors, _NAMES)
    positions = tensors["embeddings.position_embedding.weight"]
    embed_patches(tensors, "embeddings.patch_embedding", positions, spec, size)
    copy_final_norm(tensors, spec)

    # The pool's query is the same for every image, so it merges into the key projection. The
    # key's bias shifts all of a head's scores alike, which softmax ignores.
    to_query, to_key, to_value = np.split(tensors["head.attention.in_proj_weight"], 3)
    query_bias, _, value_bias = np.split(tensors["head.attention.in_proj_bias"], 3)
    query = to_query @ tensors["head.probe"].ravel() + query_bias
    query = query.reshape(spec.architecture["heads"], -1)
    scores = np.einsum("hd,hdc->hc", query, to_key.reshape(*query.shape, -1))
    tensors["head.scores.weight"] = scores / np.sqrt(query.shape[1])
    tensors["head.value.weight"], tensors["head.value.bias"] = to_value, value_bias
    return tensors
