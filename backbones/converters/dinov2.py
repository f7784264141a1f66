"""DINOv2 checkpoints from transformers, with or without a classifier."""

import numpy as np

from ..spec import BackboneSpec, Size, Tensors
from .rewriting import fold_scale, renamed
from .vit import convert as convert_vit


def convert(tensors: Tensors, spec: BackboneSpec, size: Size) -> Tensors:
    tensors = renamed(tensors, {r"^dinov2\.": "", r"\.weights_out\.": ".fc2."})
    for name in [name for name in tensors if ".weights_in." in name]:
        # SwiGLU's two input projections are stored as one.
        for part, half in zip(("gate", "fc1"), np.split(tensors[name], 2), strict=True):
            tensors[name.replace("weights_in", part)] = half
    for block in (f"encoder.layer.{index}" for index in range(spec.architecture["blocks"])):
        fold_scale(tensors, f"{block}.layer_scale1.lambda1", f"{block}.attention.output.dense")
        fold_scale(tensors, f"{block}.layer_scale2.lambda1", f"{block}.mlp.fc2")
    return convert_vit(tensors, spec, size)
