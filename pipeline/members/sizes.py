"""The size in pixels at which a network sees the images."""

import math

from ..backbones import BackboneSpec
from ..settings.members import USUAL_SIDE

Size = tuple[int, int]

# Automatic sides are multiples of this, which suits the patches and strides of most networks.
_SIDE_STEP = 32
# Pretrained networks do badly on strips.
_WIDEST_ASPECT = 2.5


def automatic_size(typical: tuple[float, float] | None, max_resolution: int) -> Size:
    """The images' usual shape. It has over 224 x 224 pixels only if they are shrunk a lot."""
    height, width = typical or (USUAL_SIDE, USUAL_SIDE)
    side = min(max_resolution, max(USUAL_SIDE, math.sqrt(height * width) / 2))
    stretch = math.sqrt(min(max(height / width, 1 / _WIDEST_ASPECT), _WIDEST_ASPECT))
    sides = (side * stretch, side / stretch)
    rows, columns = (max(1, round(length / _SIDE_STEP)) * _SIDE_STEP for length in sides)
    return rows, columns


def shrunk(size: Size, factor: float, spec: BackboneSpec) -> Size:
    """In whole strides, so that no patch is part padding."""
    rows, columns = (round(factor * side / spec.stride) * spec.stride for side in size)
    return max(rows, spec.min_side), max(columns, spec.min_side)
