"""ConvNeXt-Tiny, trained on ImageNet-22k and then on ImageNet-1k."""

from .families import CONVNEXT
from .spec import BackboneSpec, Checkpoint

SPEC = BackboneSpec(
    name="convnext_tiny",
    family=CONVNEXT,
    architecture={
        "blocks": [3, 3, 9, 3],
        "widths": [96, 192, 384, 768],
        "patch": 4,
        "epsilon": 1e-6,
        "final_epsilon": 1e-6,
    },
    checkpoint=Checkpoint(
        "timm/convnext_tiny.fb_in22k_ft_in1k", "bc48a87f119bae1b06418f5340bfa97ef75d4609"
    ),
    pooled=("final", "block6.mean", "block11.mean", "block15.mean", "block16.mean"),
    tail_cut="block16",
    priority=0.55,
)
