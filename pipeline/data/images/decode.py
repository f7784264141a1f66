"""The one path from an image to 8-bit RGB pixels, for training and prediction alike.

A reader gives the stored frame. Deep values are scaled to 8 bits, transparency gets a background,
and the picture is resized, brought to sRGB and turned upright.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from . import colour, readers
from .decoding import Decoding, ImageSource
from .eight_bits import to_eight_bits
from .frame import Frame, Raster
from .readers import IMAGE_SUFFIXES, looks_like_image
from .refusals import RefusedImage, UnreadableImage

__all__ = [
    "DECODER_VERSION",
    "IMAGE_SUFFIXES",
    "Decoded",
    "Decoding",
    "ImageSource",
    "RefusedImage",
    "UnreadableImage",
    "decode",
    "load_pixels",
    "load_sizes",
    "looks_like_image",
]

#: Part of every cache key. Raise it whenever a file would decode to other pixels.
DECODER_VERSION = 3

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True)
class Decoded:
    #: uint8 (height, width, 3).
    pixels: np.ndarray
    #: The upright (height, width) before resizing.
    original_size: tuple[int, int]
    #: Equal for files that were written with the same format and quality.
    encoding: str

    def in_proportion(self) -> np.ndarray:
        """For people to look at: with its original shape, and no larger than it is now."""
        shrink = min(np.divide(self.pixels.shape[:2], self.original_size))
        height, width = (max(1, round(side * shrink)) for side in self.original_size)
        return np.asarray(Image.fromarray(self.pixels).resize((width, height)))


def decode(image: ImageSource, size: tuple[int, int], decoding: Decoding) -> Decoded:
    """The whole frame at `size`, (height, width). A crop could cut off what decides the class."""
    return _Picture.read(image, size, decoding).resized(size)


def load_pixels(image: ImageSource, size: tuple[int, int], decoding: Decoding) -> np.ndarray:
    return decode(image, size, decoding).pixels


def load_sizes(
    image: ImageSource, sizes: Sequence[tuple[int, int]], decoding: Decoding, strict: bool = False
) -> list[np.ndarray]:
    """What `load_pixels` gives for each of `sizes`, decoding once where it can.

    With `strict`, an image that is far off the scale is `UnreadableImage`, and not just named.
    """
    pixels: dict[tuple[int, int], np.ndarray] = {}
    picture = None
    for size in sorted(set(sizes), key=max):
        if picture is None or not picture.serves(size):
            picture = _Picture.read(image, size, decoding, strict)
        pixels[size] = picture.resized(size).pixels
    return [pixels[size] for size in sizes]


def _least_side(size: tuple[int, int]) -> int:
    """JPEG can decode at a half, a quarter or an eighth. Twice the target loses nothing visible."""
    return 2 * max(size)


@dataclass(frozen=True)
class _Picture:
    """A frame as an opaque grey or RGB image, which is yet to be resized."""

    image: Image.Image
    frame: Frame
    #: The colour profile that is yet to be applied. That costs least after resizing.
    profile: bytes | None

    @classmethod
    def read(
        cls, source: ImageSource, size: tuple[int, int], decoding: Decoding, strict: bool = False
    ) -> "_Picture":
        frame = readers.read(source, decoding, _least_side(size))
        image = frame.content
        profile = frame.profile if decoding.colour_profiles and not decoding.channels else None
        if isinstance(image, Raster):
            image = to_eight_bits(source, image, decoding, strict)
        if image.has_transparency_data:
            image = colour.flatten(image, always_white=decoding.background == "white")
        if image.mode == "CMYK":
            image, profile = colour.to_srgb(image, profile), None
        elif image.mode not in ("L", "RGB"):
            image = image.convert("RGB")
        return cls(image, frame, profile)

    def serves(self, size: tuple[int, int]) -> bool:
        """Whether reading for `size`, which is no smaller than before, would give this again."""
        full_size, box = self.frame.full_size, self.frame.box
        if not full_size or not box:
            return True
        reduction = round(full_size[0] / box[2])
        return reduction == 1 or min(full_size) // _least_side(size) >= reduction

    def resized(self, size: tuple[int, int]) -> Decoded:
        frame = self.frame
        height, width = size
        stored_width, stored_height = frame.full_size or self.image.size
        if frame.orientation in (5, 6, 7, 8):  # It is stored on its side.
            target, original_size = (height, width), (stored_width, stored_height)
        else:
            target, original_size = (width, height), (stored_height, stored_width)
        image = self.image.resize(target, Image.Resampling.BICUBIC, frame.box)
        if frame.orientation in _UPRIGHT:
            image = image.transpose(_UPRIGHT[frame.orientation])
        pixels = np.asarray(colour.to_srgb(image, self.profile))
        return Decoded(pixels, original_size, frame.encoding)
