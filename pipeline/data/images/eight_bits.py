"""Turns an image's numbers into an 8-bit picture, on the scale that a `Decoding` fixes."""

import numpy as np
from PIL import Image

from ...utils.log import logger
from .decoding import Decoding, ImageSource, Range
from .frame import Raster
from .refusals import name_of
from .scales import OVERSHOOT, common_bounds, own_range, rescale, robust_bounds, type_white

_NEAR_BLACK = 16
# An image is decoded several times, and a whole folder is usually off the scale together.
_warned_of: set[Decoding] = set()


def to_eight_bits(source: ImageSource, raster: Raster, decoding: Decoding) -> Image.Image:
    """One channel becomes grey, two become red and green, and three RGB."""
    channels = list(np.moveaxis(raster.values, 2, 0))
    if raster.is_deep:
        ranges = ranges_for(source, raster, decoding)
        channels = [rescale(c, *scale) for c, scale in zip(channels, ranges, strict=True)]
        _warn_if_off_scale(source, raster, decoding, channels, ranges)
    if raster.inverted:
        channels = [255 - channel for channel in channels]
    if raster.missing is not None:
        channels = [np.where(missing_in(raster, i), 0, c) for i, c in enumerate(channels)]
    if len(channels) == 2:
        channels.append(np.zeros_like(channels[0]))
    mode = "L" if len(channels) == 1 else "RGB"
    if raster.alpha is not None:
        mode += "a" if raster.premultiplied else "A"
        channels.append(raster.alpha)
    return Image.merge(mode, [Image.fromarray(channel) for channel in channels])


def missing_in(raster: Raster, channel: int) -> np.ndarray:
    """(height, width): where the file declares that the channel has no data."""
    missing = False if raster.missing is None else raster.missing
    return np.broadcast_to(missing, raster.values.shape)[..., channel]


def channel_bounds(raster: Raster) -> list[Range | None]:
    """The lowest and highest real value of each channel. None for a channel without data."""
    hidden = False if raster.alpha is None else raster.alpha == 0
    return [
        robust_bounds(raster.values[..., index], missing_in(raster, index) | hidden)
        for index in range(raster.values.shape[2])
    ]


def bounds_of(raster: Raster) -> Range | None:
    """The same, over all channels."""
    known = [bounds for bounds in channel_bounds(raster) if bounds]
    return common_bounds(known) if known else None


def ranges_for(source: ImageSource, raster: Raster, decoding: Decoding) -> list[Range]:
    """Black and white for each channel of a deep image."""
    n_shown = raster.values.shape[2]
    scale = decoding.float_scale if raster.is_float else decoding.integer_scale
    if decoding.array_white and isinstance(source, np.ndarray):
        return [(0, decoding.array_white)] * n_shown
    if scale == "each":
        return [_own_range(raster)] * n_shown
    if scale == "type":
        if white := type_white(raster.values.dtype, raster.bits):
            return [(0, white)] * n_shown
        scale = _scale_of_unseen_type(raster, decoding)
    return list(scale) if len(scale) == n_shown else [common_bounds(scale)] * n_shown


def _own_range(raster: Raster) -> Range:
    if raster.bits and raster.values.dtype.kind == "u":
        return 0, 2**raster.bits - 1
    if raster.missing is None:
        return own_range(raster.values)
    return own_range(raster.values[~np.broadcast_to(raster.missing, raster.values.shape)])


def _scale_of_unseen_type(raster: Raster, decoding: Decoding) -> tuple[Range, ...]:
    """For floats and wide integers, if training had none: their type says nothing of white."""
    low, high = bounds_of(raster) or (0, 0)
    if raster.is_float and low >= -OVERSHOOT and high <= 1 + OVERSHOOT:
        return ((0, 1),)
    if not isinstance(decoding.integer_scale, str):
        return decoding.integer_scale
    return ((0, 255 if high <= 255 * (1 + OVERSHOOT) else 65535),)


def _warn_if_off_scale(
    source: ImageSource,
    raster: Raster,
    decoding: Decoding,
    channels: list[np.ndarray],
    ranges: list[Range],
) -> None:
    scale = decoding.float_scale if raster.is_float else decoding.integer_scale
    if scale == "each" or decoding in _warned_of:
        return
    brightest = max(channel.max() for channel in channels)
    # On a scale from the training images, a dark image is simply dark.
    is_black = brightest < (_NEAR_BLACK if scale == "type" else 1)
    is_white = all(np.count_nonzero(channel == 255) > 0.75 * channel.size for channel in channels)
    if not (is_black or is_white) or not (bounds := bounds_of(raster)):
        return
    (low, high), (black, white) = bounds, common_bounds(ranges)
    if low < high and (is_black or high > 2 * white - black):
        _warned_of.add(decoding)
        logger.warning(
            f"{name_of(source)} comes out nearly {'black' if is_black else 'white'}: it holds "
            f"{low:g} to {high:g}, and the model's scale is {black:g} to {white:g}. If its depth "
            "or units are not those of the training images, convert it. Further such images are "
            "not named."
        )
