"""DINOv2-S/14, a vision transformer trained without labels."""

from .families import DINOV2
from .spec import BackboneSpec, Checkpoint

SPEC = BackboneSpec(
    name="dinov2_small",
    family=DINOV2,
    architecture={
        "patch": 14,
        "blocks": 12,
        "heads": 6,
        "width": 384,
        "mlp_width": 1536,
        "activation": "gelu",
        "epsilon": 1e-6,
    },
    checkpoint=Checkpoint("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"),
    # Pooling the patches of block 12 would make the tail six times as costly to train.
    pooled=(
        "final",
        "block11.class.norm",
        "block11.mean.norm",
        "block6.mean",
        "block8.mean",
        "block10.mean",
    ),
    tail_cut="block11",
    min_side=28,
    stride=14,
    priority=0.3,
)
