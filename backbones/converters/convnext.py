"""ConvNeXt checkpoints from timm, whose names the layers have, and from transformers."""

from ..spec import BackboneSpec, Size, Tensors
from .rewriting import fold_scale, renamed

_FROM_TRANSFORMERS = {
    r"^convnext\.": "",
    r"^embeddings\.patch_embeddings": "stem.0",
    r"^embeddings\.layernorm": "stem.1",
    r"^layernorm": "head.norm",
    r"^encoder\.": "",
    r"\.downsampling_layer\.": ".downsample.",
    r"\.layers\.": ".blocks.",
    r"\.dwconv\.": ".conv_dw.",
    r"\.layernorm\.": ".norm.",
    r"\.pwconv": ".mlp.fc",
    r"\.layer_scale_parameter": ".gamma",
}


def convert(tensors: Tensors, spec: BackboneSpec, size: Size) -> Tensors:
    tensors = renamed(tensors, _FROM_TRANSFORMERS)
    for name in [name for name in tensors if name.endswith(".gamma")]:
        fold_scale(tensors, name, into=name.replace("gamma", "mlp.fc2"))
    return tensors
