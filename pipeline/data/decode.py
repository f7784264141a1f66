"""The one path from an image file to 8-bit RGB pixels, for training and prediction alike."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image, ImageOps

from stackfold.errors import StackfoldError

#: Part of every cache key. Raise it whenever a file would decode to other pixels.
DECODER_VERSION = 1
IMAGE_SUFFIXES = frozenset(
    [".avif", ".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".mpo", ".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"]
)

Item = TypeVar("Item")
Result = TypeVar("Result")


class UnreadableImage(StackfoldError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path} cannot be read: {reason}.")
        self.reason = reason


def load_pixels(path: Path, size: tuple[int, int]) -> np.ndarray:
    """The whole frame as uint8 (height, width, 3). A crop could cut off what decides the class."""
    try:
        with Image.open(path) as image:
            # JPEG can decode at a fraction of its size. Twice the target loses nothing visible.
            image.draft(None, (2 * max(size), 2 * max(size)))
            picture = ImageOps.exif_transpose(image).convert("RGB")
    except OSError as error:
        raise UnreadableImage(path, str(error)) from error
    return np.asarray(picture.resize(size[::-1], Image.Resampling.BICUBIC))


def in_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` on several cores, which never runs far ahead of its consumer."""
    workers = min(os.cpu_count() or 1, 8)
    remaining = iter(items)
    with ThreadPoolExecutor(workers) as pool:
        while block := list(islice(remaining, 16 * workers)):
            yield from pool.map(work, block)
