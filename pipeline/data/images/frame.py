"""What the readers return: an image as it is stored, before it is scaled and resized."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image

from .decoding import ImageSource
from .refusals import RefusedImage
from .scales import rescale, type_white

#: What the last channel is. "doubtful" is alpha only if its values look like alpha.
Alpha = Literal["none", "straight", "premultiplied", "doubtful"]


@dataclass(frozen=True)
class Raster:
    """The numbers in the channels that are shown."""

    #: (height, width, 1 to 3), of any number type.
    values: np.ndarray
    #: How many channels the image has in all, alpha aside.
    n_channels: int
    #: uint8 (height, width).
    alpha: np.ndarray | None = None
    premultiplied: bool = False
    #: True where the file declares that there is no data. It broadcasts to `values`.
    missing: np.ndarray | None = None
    #: Whether the lowest value is white.
    inverted: bool = False
    #: The bits in use, where the file says that they are fewer than its number type has.
    bits: int | None = None

    @property
    def is_deep(self) -> bool:
        return self.values.dtype != np.uint8

    @property
    def is_float(self) -> bool:
        return self.values.dtype.kind == "f"


@dataclass(frozen=True)
class Frame:
    #: An 8-bit Pillow image, or numbers that need choosing or scaling first.
    content: Image.Image | Raster
    #: Equal for files that were written with the same format and quality.
    encoding: str
    #: As in EXIF, where 1 is upright.
    orientation: int = 1
    #: The embedded ICC colour profile.
    profile: bytes | None = None
    #: The stored (width, height) of a JPEG, which can be decoded at a fraction of that.
    full_size: tuple[int, int] | None = None
    #: The part of `content` that the full size then covers.
    box: tuple[float, float, float, float] | None = None


def shown_channels(
    image: ImageSource, n_channels: int, wanted: tuple[int, ...] | None
) -> list[int]:
    """The indices of the channels to show. A grey image stands for red, green and blue alike."""
    if not wanted or (n_channels == 1 and max(wanted) <= 3):
        return list(range(min(n_channels, 3)))
    if max(wanted) > n_channels:
        raise RefusedImage(
            image, f"--channels names channel {max(wanted)}, and it has only {n_channels}"
        )
    return [number - 1 for number in wanted]


def raster_of(
    image: ImageSource, values: np.ndarray, wanted: tuple[int, ...] | None, alpha: Alpha = "none"
) -> Raster:
    """Choose from `values`, which is (height, width) or (height, width, channels)."""
    values = np.atleast_3d(values)
    n_channels, opacity = values.shape[2], None
    # A channel that the user names is data, whatever the file calls it.
    is_alpha = alpha != "none" and n_channels not in (wanted or ())
    if is_alpha and (alpha != "doubtful" or _ends_in_alpha(values)):
        n_channels -= 1
        opacity = rescale(values[..., -1], 0, _opaque(values[..., -1]))
    shown = shown_channels(image, n_channels, wanted)
    colour = values[..., shown] if wanted else values[..., : len(shown)]
    return Raster(colour, n_channels, opacity, alpha == "premultiplied" and opacity is not None)


def _ends_in_alpha(values: np.ndarray) -> bool:
    """Tell alpha from a measured band, such as near infrared, which TIFF writers also call alpha.

    Alpha is mostly fully clear or fully opaque, or else holds a drawing in a single ink.
    """
    last = values[..., -1]
    n_opaque = np.count_nonzero(last == _opaque(last))
    if n_opaque and 2 * (n_opaque + np.count_nonzero(last == 0)) >= last.size:
        return True
    inked = (values[..., channel][last > 0] for channel in range(values.shape[2] - 1))
    return all(ink.size and ink.min() == ink.max() for ink in inked)


def _opaque(alpha: np.ndarray) -> float:
    return type_white(alpha.dtype) or (1 if alpha.max() <= 1 else 255)
