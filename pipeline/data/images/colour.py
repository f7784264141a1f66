"""Transparency and colour profiles."""

from collections.abc import Callable
from functools import lru_cache
from io import BytesIO
from itertools import product

import numpy as np
from PIL import Image, ImageFilter

GREY_MODES = ("1", "L", "LA", "La")
_WHITE = 255
_BACKGROUNDS = (_WHITE, 0, 128, 64, 192)
# Ink within this many levels of the background is hard to see.
_LEAST_CONTRAST = 48
# Below either share, little is lost. So a cut-out photo with a pale fringe stays on white.
_HIDDEN_OUTLINE, _HIDDEN_INK = 0.2, 0.1
_INSPECTED_SIDE = 128


def flatten(picture: Image.Image, always_white: bool) -> Image.Image:
    """Put a picture with transparency on a background that its ink shows against."""
    mode = "L" if picture.mode in GREY_MODES else "RGB"
    picture = (picture.convert("LA") if picture.mode == "La" else picture).convert("RGBA")
    if picture.getchannel("A").getextrema() != (255, 255):
        level = _WHITE if always_white else _background_for(picture)
        background = Image.new("RGBA", picture.size, (level, level, level))
        picture = Image.alpha_composite(background, picture)
    return picture.convert(mode)


def _background_for(picture: Image.Image) -> int:
    """The first grey level against which the drawing shows, or else the one that hides least."""
    small = picture.reduce(max(1, max(picture.size) // _INSPECTED_SIDE))
    alpha = small.getchannel("A")
    ink = np.asarray(alpha)
    # Only the outline touches the background: a white face within a black line shows on white.
    outline = np.where(np.asarray(alpha.filter(ImageFilter.MinFilter(3))) < 192, ink, 0)
    if not outline.any():
        return _WHITE
    bands = [np.asarray(band, np.int16) for band in small.split()[:3]]
    darkest, lightest = np.min(bands, axis=0), np.max(bands, axis=0)

    def harm(level: int) -> float:
        hidden = np.maximum(lightest - level, level - darkest) < _LEAST_CONTRAST
        of_outline, of_ink = (part[hidden].sum() / part.sum() for part in (outline, ink))
        return of_outline if of_outline > _HIDDEN_OUTLINE and of_ink > _HIDDEN_INK else 0

    return min(_BACKGROUNDS, key=harm)


def to_srgb(picture: Image.Image, profile: bytes | None) -> Image.Image:
    """As RGB. A profile that is damaged, or is for other channels, counts as none."""
    if profile and picture.mode == "L" and profile[16:20] == b"RGB ":
        picture = picture.convert("RGB")
    transform = _transform(profile, picture.mode) if profile else None
    return transform(picture) if transform else picture.convert("RGB")


@lru_cache(maxsize=16)
def _transform(profile: bytes, mode: str) -> Callable[[Image.Image], Image.Image] | None:
    from PIL import ImageCms

    try:
        source = ImageCms.ImageCmsProfile(BytesIO(profile))
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None
    # The many copies of sRGB differ by rounding alone, and should change no pixel.
    colours = np.array([list(product(range(0, 256, 51), repeat=3))], np.uint8)
    chart = Image.fromarray(colours).convert(mode)
    change = np.asarray(transform.apply(chart), int) - np.asarray(chart.convert("RGB"))
    return transform.apply if np.abs(change).max() > 1 else None
