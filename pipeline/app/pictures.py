"""Any image that the networks can read, in a form that a browser can show."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from ..data.images.decode import Decoding, ImageSource, decode
from ..report.gallery import data_url

_THUMBNAIL_SIDE = 288
_LONGEST_SIDE = 4096
# Beyond this, PNG takes too long to write.
_MOST_LOSSLESS_PIXELS = 600_000


class Picture(NamedTuple):
    content: bytes
    #: png or jpeg.
    kind: str

    def as_url(self) -> str:
        return data_url(self.kind, self.content)


def thumbnail(image: ImageSource, decoding: Decoding) -> Picture:
    pixels = decode(image, (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), decoding).in_proportion()
    return _encoded(pixels, "jpeg", quality=85)


def full_size(image: ImageSource, decoding: Decoding) -> Picture:
    """With the model's own scale, channels and orientation, but before its resizing."""
    size = decode(image, (8, 8), decoding).original_size
    height, width = (max(1, round(side * min(1, _LONGEST_SIDE / max(size)))) for side in size)
    pixels = decode(image, (height, width), decoding).pixels
    if height * width <= _MOST_LOSSLESS_PIXELS:
        return _encoded(pixels, "png", compress_level=1)
    return _encoded(pixels, "jpeg", quality=95, subsampling=0)


def spotlight(heat: np.ndarray) -> Picture:
    """A layer to stretch over the picture. It darkens what did not count, and tints nothing."""
    layer = np.zeros((*heat.shape, 4), np.uint8)
    layer[..., 3] = 225 * (1 - np.nan_to_num(heat).clip(0, 1))
    return _encoded(layer, "png")


def _encoded(pixels: np.ndarray, kind: str, **options: int) -> Picture:
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, kind, **options)
    return Picture(content.getvalue(), kind)
