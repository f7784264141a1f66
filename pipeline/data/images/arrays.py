"""Images that a Python program passes: checking them, and writing them to files for training."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from ...errors import StackfoldError
from ..dataset import Row
from . import colour, photos, readers
from .decoding import Decoding, ImageSource, Range
from .eight_bits import bounds_of, ranges_for
from .fitting import in_sampling_order
from .frame import Raster
from .scales import OVERSHOOT, common_bounds

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_MOST_CHECKED = 256
# Every usual `preprocess_input` gives colour values on both sides of zero, and within this.
_PREPROCESSED = 160
# Fractions that all lie below this are on another scale than 0..255, and not dark pictures.
_DARKEST = 4


def as_images(images: Any) -> list[ImageSource]:
    """Each of the caller's images as a path, a PIL image or an array. Nothing is copied."""
    if isinstance(images, str | os.PathLike | Image.Image) or not hasattr(images, "__len__"):
        raise StackfoldError("X must be a list or array of images, even if there is only one.")
    is_table_column = getattr(images, "ndim", 1) == 2 and images.shape[1] == 1
    items = list(np.asarray(images)[:, 0] if is_table_column else images)
    if not items:
        raise StackfoldError("X holds no images.")
    return [_as_image(item) for item in items]


def _as_image(item: Any) -> ImageSource:
    if isinstance(item, str | os.PathLike):
        return Path(item)
    if isinstance(item, Image.Image):
        return item
    array = np.asarray(item)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    # Rows of three values are the rows of one colour picture, not narrow grey ones.
    is_grey = array.ndim == 2 and array.shape[1] > 4
    has_channels = array.ndim == 3 and array.shape[2] < max(5, min(array.shape[:2]))
    if not (is_grey or has_channels) or array.dtype.kind not in "uif" or not array.size:
        raise StackfoldError(
            f"X holds an item of shape {array.shape} and type {array.dtype}. It takes a list or "
            "array of images, each (height, width) or (height, width, channels)."
        )
    return array


def check_range(images: Sequence[ImageSource], decoding: Decoding) -> None:
    """Refuse arrays that are preprocessed, or plainly not on the model's scale.

    It judges a sample as a whole, so that a few very dark or bright images pass.
    """
    deep = [image for image in images if isinstance(image, np.ndarray) and readers.is_deep(image)]
    if not deep:
        return
    bounds, ranges, has_fractions = [], [], False
    for array in in_sampling_order(deep)[:_MOST_CHECKED]:
        raster = readers.read(array, decoding).content
        assert isinstance(raster, Raster)
        if own := bounds_of(raster):
            bounds.append(own)
            ranges.append(common_bounds(ranges_for(array, raster, decoding)))
            has_fractions = has_fractions or bool(np.modf(raster.values)[0].any())
    if not bounds:
        raise StackfoldError("X holds arrays without a single value that is not nan or infinite.")

    low, high = common_bounds(bounds)
    holds = f"X holds {deep[0].dtype} values from {low:g} to {high:g}"
    is_colour = deep[0].shape[2:] == (3,) and deep[0].dtype.kind == "f"
    if is_colour and -_PREPROCESSED < low < -OVERSHOOT * high and high < _PREPROCESSED:
        raise StackfoldError(
            f"{holds}, as after preprocess_input. Pass plain pixels, without preprocessing. If "
            "they are measurements, add a constant that brings them above zero."
        )
    scale = common_bounds(ranges)
    # A model that saw no such integers shows 8-bit values in a 16-bit array as black.
    is_unseen = decoding.integer_scale == "type" and deep[0].dtype.kind != "f"
    if not _fits((low, high), scale, has_fractions) or (is_unseen and 0 < high < scale[1] / 256):
        raise StackfoldError(
            f"{holds}, where the scale, which is fixed at fit, is {scale[0]:g}..{scale[1]:g}. "
            "Pass plain pixels, without preprocessing, and on one scale throughout."
        )


def _fits(bounds: Range, scale: Range, has_fractions: bool) -> bool:
    (low, high), (black, white) = bounds, scale
    span = white - black
    is_near_black = has_fractions and span >= 255 and max(-low, high) <= _DARKEST
    return black - span / 4 <= low and high <= white + span / 2 and not is_near_black


def to_rows(images: Sequence[ImageSource], decoding: Decoding, folder: Path) -> list[Row]:
    """A row for each image. One in memory is written to a file that decodes to the same pixels."""
    check_range(images, decoding)
    rows, ids = [], set()
    for index, image in enumerate(images):
        name = f"image {index}"
        if isinstance(image, Path):
            path = image
            name = f"{path} ({name})" if str(path) in ids else str(path)
        else:
            path = folder / str(index)
            _write(image, decoding, path)
        ids.add(name)
        rows.append(Row(name, path))
    return rows


def _write(image: np.ndarray | Image.Image, decoding: Decoding, path: Path) -> None:
    if isinstance(image, np.ndarray):
        if image.dtype == np.uint8 and image.shape[2:] in ((), (3,), (4,)):
            Image.fromarray(image).save(path, "PNG", compress_level=1)
        else:
            _write_tiff(image, path)
        return
    frame = photos.from_memory(image, decoding)
    profile = frame.profile
    if image.mode not in _PNG_MODES:
        if photos.is_deep(image):
            _write_tiff(np.asarray(image), path, frame.orientation, profile)
            return
        if image.mode == "CMYK" and not decoding.channels:
            image, profile = colour.to_srgb(image, profile), None
        elif image.mode == "La":
            image = image.convert("LA")
        else:
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = frame.orientation if 1 <= frame.orientation <= 8 else 1
    # Saving sets attributes on an image, and this one may be the caller's.
    image.copy().save(path, "PNG", compress_level=1, exif=exif, icc_profile=profile)


def _write_tiff(
    values: np.ndarray, path: Path, orientation: int = 1, profile: bytes | None = None
) -> None:
    import tifffile

    n_channels = np.atleast_3d(values).shape[2]
    tifffile.imwrite(
        path,
        values,
        photometric="rgb" if n_channels in (3, 4) else "minisblack",
        planarconfig="contig" if n_channels > 1 else None,
        extrasamples=["unassalpha"] if n_channels == 4 else None,
        iccprofile=profile,
        extratags=[(ExifTags.Base.Orientation.value, "H", 1, orientation, True)],
        metadata=None,
    )
