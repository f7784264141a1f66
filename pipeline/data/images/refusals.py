"""Why an image cannot be used, and the limits on its size."""

from pathlib import Path

from ...errors import StackfoldError
from .decoding import ImageSource

MAX_PIXELS = 250_000_000
#: Of one frame with all its channels, once unpacked.
MAX_BYTES = 2_000_000_000
_SHRINK = "Shrink it, or leave it out with --exclude"


def name_of(image: ImageSource) -> str:
    return str(image) if isinstance(image, Path) else "An image in memory"


class UnreadableImage(StackfoldError):
    def __init__(self, image: ImageSource, reason: str) -> None:
        super().__init__(f"{name_of(image)} cannot be read: {reason}.")
        self.reason = reason


class RefusedImage(UnreadableImage):
    """A sound file that is too large or needs a decoder. Training does not go on without it."""


def too_many_pixels(image: ImageSource) -> RefusedImage:
    limit = f"{MAX_PIXELS // 10**6} million pixels"
    return RefusedImage(image, f"it is over the limit of {limit}. {_SHRINK}")


def refuse_oversized(image: ImageSource, n_pixels: int, n_bytes: int = 0) -> None:
    if n_pixels > MAX_PIXELS:
        raise too_many_pixels(image)
    if n_bytes > MAX_BYTES:
        limit = f"{MAX_BYTES // 10**9} GB"
        raise RefusedImage(image, f"unpacked, it is over the limit of {limit}. {_SHRINK}")
