"""The first half of ConvNeXt-Tiny, which gives a feature map with a cell for every 16 pixels.

Later blocks find small defects no better, and cost more.
"""

from dataclasses import replace

from . import convnext_tiny

SPEC = replace(
    convnext_tiny.SPEC, name="patches", pooled=("block9.map",), tail_cut="block8", stride=16
)
