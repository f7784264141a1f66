"""InceptionResNetV2, trained on ImageNet-1k."""

from .families import INCEPTION_RESNET_V2
from .spec import HALF, BackboneSpec, Checkpoint

SPEC = BackboneSpec(
    name="inceptionresnetv2",
    family=INCEPTION_RESNET_V2,
    architecture={},
    checkpoint=Checkpoint(
        "timm/inception_resnet_v2.tf_in1k", "836b07d7d599da247de92f148c7a07fda18afced", HALF, HALF
    ),
    pooled=("final", "block11.mean", "block22.mean", "block32.mean"),
    tail_cut="block41",
    min_side=75,
)
