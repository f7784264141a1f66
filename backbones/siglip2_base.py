"""The image tower of SigLIP 2 B/16, trained on images with their captions."""

from .families import SIGLIP
from .spec import HALF, BackboneSpec, Checkpoint

SPEC = BackboneSpec(
    name="siglip2_base",
    family=SIGLIP,
    architecture={
        "patch": 16,
        "blocks": 12,
        "heads": 12,
        "width": 768,
        "mlp_width": 3072,
        "activation": "gelu_tanh",
        "epsilon": 1e-6,
    },
    checkpoint=Checkpoint(
        "google/siglip2-base-patch16-224", "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2", HALF, HALF
    ),
    pooled=("final", "block6.mean", "block8.mean", "block10.mean", "block12.mean"),
    tail_cut="layernorm",
    stride=16,
    priority=1.0,
)
