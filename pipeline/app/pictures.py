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
_HEAT_RGBA = ((10, 235, 255), (10, 60, 230), (40, 50, 60), (110, 140, 190))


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


def heat_layer(heat: np.ndarray) -> Picture:
    """To be stretched over the picture: from a dark veil, through red, to yellow."""
    channels = [np.interp(np.nan_to_num(heat), (0, 0.5, 1), stops) for stops in _HEAT_RGBA]
    return _encoded(np.dstack(channels).astype(np.uint8), "png")


def _encoded(pixels: np.ndarray, kind: str, **options: int) -> Picture:
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, kind, **options)
    return Picture(content.getvalue(), kind)
