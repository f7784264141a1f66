"""Images in memory. They are written to files, and so take the same path as all others."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from ...errors import StackfoldError
from ..dataset import Row
from .bitdepth import rescale
from .decode import Decoding, ImageSource

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_RANGES = "uint8, uint16, or floats in 0..1 or 0..255"
_ROUNDING = 1e-3
# Fractions that all lie below this are on another scale, not dark pictures.
_DARKEST = 16


def as_images(images: Any) -> list[ImageSource]:
    """Each of the caller's images as a path, a PIL image or an array. Nothing is copied."""
    if isinstance(images, str | os.PathLike | Image.Image) or not hasattr(images, "__len__"):
        raise StackfoldError("X must be a list or array of images, even if there is only one.")
    is_table_column = getattr(images, "ndim", 1) == 2 and images.shape[1] == 1
    items = list(np.asarray(images)[:, 0] if is_table_column else images)
    if not items:
        raise StackfoldError("X holds no images.")
    return [_checked(item) for item in items]


def _checked(item: Any) -> ImageSource:
    if isinstance(item, str | os.PathLike):
        return Path(item)
    if isinstance(item, Image.Image):
        return item
    array = np.asarray(item)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    # Rows of three values are the rows of one colour picture, not narrow grey ones.
    is_grey = array.ndim == 2 and array.shape[1] > 4
    is_colour = array.ndim == 3 and array.shape[2] in (3, 4)
    if not (is_grey or is_colour) or array.dtype.kind not in "uif" or not array.size:
        raise StackfoldError(
            f"X holds an item of shape {array.shape} and type {array.dtype}. It takes a list or "
            "array of images, each (height, width) or (height, width, 1, 3 or 4)."
        )
    return array


def infer_white(images: Sequence[Any]) -> float | None:
    """The value that means white in all of the arrays. Files and PIL images carry their own."""
    arrays = [image for image in images if isinstance(image, np.ndarray)]
    if not arrays:
        return None
    high = max(float(array.max()) for array in arrays)
    if all(array.dtype.kind == "f" for array in arrays) and high <= 1 + _ROUNDING:
        return 1
    if all(array.dtype == np.uint16 for array in arrays) and high > 255:
        return 4095 if high <= 4095 else 65535
    return 255


def check_range(images: Sequence[ImageSource], decoding: Decoding) -> None:
    white = decoding.array_white or 255
    arrays = [image for image in images if isinstance(image, np.ndarray)]
    if not arrays:
        return
    low, high = np.min([a.min() for a in arrays]), np.max([a.max() for a in arrays])
    in_range = low >= -_ROUNDING * white and high <= (1 + _ROUNDING) * white  # False for NaN.
    fractional = [array for array in arrays if array.dtype.kind == "f" and (array % 1).any()]
    near_black = white > 1 and fractional and max(a.max() for a in fractional) <= _DARKEST
    eight_bits = white != 255 and any(array.dtype == np.uint8 for array in arrays)
    if not in_range or near_black or eight_bits:
        raise StackfoldError(
            f"X holds {arrays[0].dtype} values from {low:g} to {high:g}, where the scale, which "
            f"is fixed at fit, is 0..{white:g}. Pass plain pixels ({_RANGES}), without "
            "preprocessing, and on one scale throughout."
        )


def to_rows(images: Sequence[ImageSource], decoding: Decoding, folder: Path) -> list[Row]:
    white = decoding.array_white or 255
    check_range(images, decoding)
    rows, ids = [], set()
    for index, image in enumerate(images):
        name = f"image {index}"
        if isinstance(image, str | os.PathLike):
            path = Path(image)
            name = f"{path} ({name})" if str(path) in ids else str(path)
        else:
            path = _write(image, white, folder / str(index))
        ids.add(name)
        rows.append(Row(name, path))
    return rows


def _write(image: Any, white: float, path: Path) -> Path:
    if isinstance(image, np.ndarray):
        picture = Image.fromarray(rescale(image, 0, white))
    else:
        try:
            picture = ImageOps.exif_transpose(image)
        except (AssertionError, AttributeError, OSError, ValueError) as error:
            raise StackfoldError(
                f"Image {path.name} of X is closed or damaged. Pass its path instead."
            ) from error
    if picture.mode in _PNG_MODES:
        picture.save(path, "PNG", compress_level=1)
    else:
        picture.save(path, "TIFF")
    return path
