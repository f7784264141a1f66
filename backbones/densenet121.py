"""DenseNet121, trained on ImageNet-1k."""

from .families import DENSENET
from .spec import BackboneSpec, Checkpoint

SPEC = BackboneSpec(
    name="densenet121",
    family=DENSENET,
    architecture={"blocks": [6, 12, 24, 16]},
    checkpoint=Checkpoint("timm/densenet121.ra_in1k", "92007b6200e0b4a4fe68cb4e3947022a928aaaae"),
    pooled=("final", "block6.mean", "block18.mean", "block42.mean"),
    tail_cut="transition3",
)
