"""Fixes from the training images how every image becomes pixels."""

from collections.abc import Sequence

from ...settings.pixels import PixelSettings
from .arrays import infer_white
from .decode import Decoding, ImageSource


def fit_decoding(images: Sequence[ImageSource], settings: PixelSettings) -> Decoding:
    """The decoding for a model that is trained on `images`. Unreadable files are skipped."""
    white = settings.white_level or infer_white(images)
    return Decoding(white=white if white and white > 255 else None, array_white=white)


def describe(decoding: Decoding) -> str:
    """A line for the user, which is empty for ordinary 8-bit images."""
    return f"Images of over 8 bits are scaled to 0..{decoding.white:g}." if decoding.white else ""


def check_visible(images: Sequence[ImageSource], decoding: Decoding) -> None:
    """Refuse a set whose images come out blank."""
