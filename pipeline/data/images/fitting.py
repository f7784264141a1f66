"""Fixes from the training images how every image becomes pixels."""

import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice, zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from ...errors import StackfoldError
from ...settings.pixels import PixelSettings
from ...utils.log import logger
from . import readers
from .decode import load_pixels
from .decoding import Decoding, ImageSource, Range, Scale
from .eight_bits import bounds_of, channel_bounds, ranges_for
from .frame import Raster, raster_of
from .refusals import UnreadableImage, name_of
from .scales import common_bounds, is_faint, round_range

# The scale comes from this many deep images, or from fewer where they are large.
_MOST_IMAGES, _FEWEST_IMAGES, _MOST_VALUES = 256, 24, 100_000_000
# Sample sizes: a few images show that all is as usual, and more are read if it is not.
_GLANCE, _CLOSER_LOOK = 12, 60
# An image is blank if it varies by no more grey levels than this.
_MOST_VARIATION = 2
# Below a half, so that one blank class of two is noticed.
_MOST_BLANK = 0.4


class _Measured(NamedTuple):
    is_float: bool
    #: For each channel that is shown.
    bounds: list[Range | None]


def fit_decoding(images: Sequence[ImageSource], settings: PixelSettings) -> Decoding:
    """The decoding for a model that is trained on `images`, whatever their order.

    It reads the header of each file that could be deep, until it has a sample to decode. Files
    that cannot be read are skipped.
    """
    decoding = Decoding(channels=settings.channels)
    candidates = in_sampling_order(image for image in images if not _is_photo(image))
    glanced = islice(filter(_may_have_bands, candidates), _GLANCE)
    n_channels = [raster.n_channels for raster in _rasters(glanced, decoding)]
    if settings.white_level is None:
        measured, n_values = [], 0
        for raster in _rasters(filter(_is_deep, candidates), decoding):
            n_channels.append(raster.n_channels)
            measured.append(_Measured(raster.is_float, channel_bounds(raster)))
            n_values += raster.values.size // raster.values.shape[2] * raster.n_channels
            if len(measured) >= (_FEWEST_IMAGES if n_values > _MOST_VALUES else _MOST_IMAGES):
                break
        integer_scale, float_scale = _fit_scales(measured)
    elif settings.white_level == "each":
        integer_scale = float_scale = "each"
    else:
        integer_scale = float_scale = ((0, settings.white_level),)
    return Decoding(
        integer_scale=integer_scale,
        float_scale=float_scale,
        channels=settings.channels,
        n_channels=max((n for n in n_channels if n > 3), default=None),
    )


def describe(decoding: Decoding) -> str:
    """A line for the user, which is empty for ordinary 8-bit images."""
    scales = {"Integer images": decoding.integer_scale, "Float images": decoding.float_scale}
    if len(set(scales.values()) - {"type"}) == 1:
        scales = {"Images": next(scale for scale in scales.values() if scale != "type")}
    sentences = []
    for kind, scale in scales.items():
        if scale == "each":
            sentences.append(f"{kind} of over 8 bits are each scaled by their own range.")
        elif scale != "type":
            ranges = ", ".join(f"{black:g} to {white:g}" for black, white in scale)
            by_channel = ", channel by channel" if len(scale) > 1 else ""
            sentences.append(f"{kind} of over 8 bits are scaled from {ranges}{by_channel}.")
    if decoding.channels:
        sentences.append(f"The channels used are {', '.join(map(str, decoding.channels))}.")
    elif decoding.n_channels:
        sentences.append(
            f"Of {decoding.n_channels} channels, 1, 2 and 3 are used; --channels picks others."
        )
    return " ".join(sentences)


def check_visible(images: Sequence[ImageSource], decoding: Decoding) -> None:
    """Refuse a set of which a large part comes out blank, and warn of less. A sample is judged."""
    blanks: list[tuple[bytes, ImageSource]] = []
    n_seen = 0
    for image in in_sampling_order(images)[:_CLOSER_LOOK]:
        if n_seen == _GLANCE and not blanks:
            return
        with suppress(UnreadableImage):
            pixels = load_pixels(image, (128, 128), decoding)
            n_seen += 1
            if np.ptp(pixels, axis=(0, 1)).max() <= _MOST_VARIATION:
                blanks.append(((pixels[0, 0] // 4).tobytes(), image))
    # Plain swatches in many colours can be told apart. Black and white ones cannot.
    commonest = dict(Counter(colour for colour, _ in blanks).most_common(2))
    alike = [image for colour, image in blanks if colour in commonest]
    if len(alike) <= 2:
        return
    finding = (
        f"come out blank: {len(alike)} of the {n_seen} that were checked show one flat colour. "
        f"{name_of(alike[0])} {_why_blank(alike[0], decoding)}."
    )
    if len(alike) > _MOST_BLANK * n_seen:
        raise StackfoldError(f"The images {finding}")
    logger.warning(f"Some images {finding}")


def in_sampling_order(images: Iterable[ImageSource]) -> list[ImageSource]:
    """Shuffled by name or content, so that a sample stays much the same when images are added."""

    def key(image: ImageSource) -> tuple[int, str]:
        if isinstance(image, Path):
            return zlib.crc32(image.name.encode(errors="replace")), str(image)
        if isinstance(image, Image.Image):
            with suppress(AssertionError, AttributeError, OSError, ValueError):
                return zlib.crc32(image.resize((32, 32), Image.Resampling.NEAREST).tobytes()), ""
            return 0, ""
        rows, columns = (max(1, side // 32) for side in image.shape[:2])
        return zlib.crc32(image[::rows, ::columns].tobytes()), ""

    return sorted(images, key=key)


def _is_photo(image: ImageSource) -> bool:
    """Whether it plainly has 8 bits and at most three channels. No file is opened."""
    if isinstance(image, Path):
        return image.suffix.lower() in readers.PHOTO_SUFFIXES
    return not readers.is_deep(image) and (
        isinstance(image, Image.Image) or image.shape[2:] <= (4,)
    )


def _may_have_bands(image: ImageSource) -> bool:
    return not isinstance(image, Path) or image.suffix.lower() not in (".png", ".dcm", ".jp2")


def _is_deep(image: ImageSource) -> bool:
    try:
        return readers.is_deep(image)
    except UnreadableImage:
        return False


def _rasters(images: Iterable[ImageSource], decoding: Decoding) -> Iterator[Raster]:
    for image in images:
        with suppress(UnreadableImage):
            content = readers.read(image, decoding).content
            if isinstance(content, Raster):
                yield content


def _fit_scales(measured: list[_Measured]) -> tuple[Scale, Scale]:
    """For integers and for floats. They share one, unless the floats are plainly in other units."""
    floats = _fit_scale([image for image in measured if image.is_float])
    if isinstance(floats, str) or max(np.abs(floats).flat) < 16:
        return _fit_scale([image for image in measured if not image.is_float]), floats
    shared = _fit_scale(measured)
    return shared, shared


def _fit_scale(measured: list[_Measured]) -> Scale:
    by_image = [[bounds for bounds in image.bounds if bounds] for image in measured]
    if not any(by_image):
        return "type"
    is_float = any(image.is_float for image in measured)
    overall = common_bounds([common_bounds(bounds) for bounds in by_image if bounds])
    shared = round_range(*overall, is_float)
    # A channel in other units, such as a weak stain, would vanish on the others' scale.
    ranges = []
    for channel in zip_longest(*(image.bounds for image in measured)):
        bounds = common_bounds([bounds for bounds in channel if bounds] or [shared])
        ranges.append(round_range(*bounds, is_float) if is_faint(bounds, shared) else shared)
    return tuple(ranges) if len(set(ranges)) > 1 else (shared,)


def _why_blank(image: ImageSource, decoding: Decoding) -> str:
    raster = readers.read(image, decoding).content
    if isinstance(raster, Image.Image):
        raster = raster_of(image, np.asarray(raster.convert("RGBA")), None, "straight")
    if raster.alpha is not None and not raster.alpha.any():
        return "is fully transparent. Save the images without their alpha channel"
    low, high = bounds_of(raster) or (0, 0)
    if low < high and raster.is_deep:
        black, white = common_bounds(ranges_for(image, raster, decoding))
        or_each = "" if decoding.integer_scale == "each" else ", or to each if their units differ"
        return (
            f"holds {low:g} to {high:g}, and the scale is {black:g} to {white:g}. "
            f"Set --white-level to their highest value{or_each}"
        )
    if raster.n_channels > raster.values.shape[2]:
        return "shows nothing in the channels that are used. Pick others with --channels"
    if low < high <= _MOST_VARIATION:
        return f"holds only {low:g} to {high:g}, as a mask does. Check --data and --images"
    return (
        "shows nothing in its first frame, or within its DICOM window. Export the images anew, or "
        "leave the blank ones out with --exclude"
    )
