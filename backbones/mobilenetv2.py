"""MobileNetV2, trained on ImageNet-1k."""

from .families import MOBILENETV2
from .spec import BackboneSpec, Checkpoint

SPEC = BackboneSpec(
    name="mobilenetv2",
    family=MOBILENETV2,
    architecture={},
    checkpoint=Checkpoint(
        "timm/mobilenetv2_100.ra_in1k", "5afa12513b048c79b9147a5d210e9bdc50035481"
    ),
    pooled=("final", "block6.mean", "block10.mean", "block13.mean"),
    tail_cut="block14",
)
