"""Colour, texture and size: what a network that sees a small, normalised picture may miss."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from scipy import ndimage, stats

from ...errors import StackfoldError
from ...utils.hashing import is_unchanged
from ...utils.log import progress_bar
from ...utils.threads import in_threads
from ..dataset import Dataset
from .decode import Decoding, ImageSource, decode

_SIZE = (128, 128)


def describe(image: ImageSource, decoding: Decoding) -> np.ndarray:
    decoded = decode(image, _SIZE, decoding)
    rgb = decoded.pixels / 255
    grey = rgb.mean(axis=2)
    colour = [*rgb.mean(axis=(0, 1)), *rgb.std(axis=(0, 1)), np.ptp(rgb, axis=2).mean()]
    texture = [
        *(np.abs(np.diff(grey, axis=axis)).mean() for axis in (0, 1)),
        *(ndimage.gaussian_laplace(grey, sigma).std() for sigma in (1, 4)),
        stats.entropy(np.histogram(grey, bins=32, range=(0, 1))[0]),
    ]
    height, width = np.log(decoded.original_size)
    return np.array([*colour, *texture, height + width, height - width], dtype=np.float32)


def describe_dataset(dataset: Dataset, paths: Mapping[str, Path], decoding: Decoding) -> np.ndarray:
    """One row for each training image, and then for each test image."""

    def describe_unchanged(digest: str) -> np.ndarray:
        path = paths[digest]
        if not is_unchanged(path, digest):
            raise StackfoldError(
                f"Image features need the images, and {path} has moved or changed. "
                "Run 'stackfold prepare' with --run and --data first."
            )
        return describe(path, decoding)

    digests, rows = (*dataset.train.digests, *dataset.test.digests), []
    with progress_bar("Image features", len(digests), "images") as bar:
        for row in in_threads(describe_unchanged, digests):
            rows.append(row)
            bar.update()
    return np.stack(rows)
