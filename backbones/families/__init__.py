"""One builder per architecture, each paired here with the converter for its checkpoints."""

from functools import cache

from .. import converters
from ..spec import Family
from . import convnext, densenet, inception_resnet_v2, mobilenetv2, siglip, transformer, vit

MOBILENETV2 = Family("mobilenetv2", mobilenetv2.build)
DENSENET = Family("densenet", densenet.build)
INCEPTION_RESNET_V2 = Family("inception_resnet_v2", inception_resnet_v2.build)
CONVNEXT = Family("convnext", convnext.build, convert=converters.convnext.convert)
VIT = Family("vit", vit.build, transformer.name_layers, converters.vit.convert)
# DINOv2 is a ViT once its layer scales are merged into the layers before them.
DINOV2 = Family("dinov2", vit.build, transformer.name_layers, converters.dinov2.convert)
SIGLIP = Family(
    "siglip",
    siglip.build,
    transformer.name_layers,
    converters.siglip.convert,
    unused=("text_model.", "logit_"),
)


@cache
def families() -> dict[str, Family]:
    """The families by name, which is how a saved record refers to one."""
    known = (MOBILENETV2, DENSENET, INCEPTION_RESNET_V2, CONVNEXT, VIT, DINOV2, SIGLIP)
    return {family.name: family for family in known}
