"""Turns an image's numbers into an 8-bit picture, on the scale that a `Decoding` fixes."""

import numpy as np
from PIL import Image

from ...utils.log import logger
from .decoding import Decoding, ImageSource, Range
from .frame import Raster
from .refusals import UnreadableImage, name_of
from .scales import OVERSHOOT, common_bounds, own_range, rescale, robust_bounds, type_white

# 8-bit values are multiplied by this to fill 16 bits, so such an image plainly has all 16.
_WIDENING = 257
_TWELVE_BITS, _FIFTEEN_BITS = 2**12 - 1, 2**15 - 1
# An image is decoded several times, and a whole folder is usually off the scale together.
_warned_of: set[Decoding] = set()


def to_eight_bits(
    source: ImageSource, raster: Raster, decoding: Decoding, strict: bool
) -> Image.Image:
    """One channel becomes grey, two become red and green, and three RGB."""
    channels = list(np.moveaxis(raster.values, 2, 0))
    if raster.is_deep:
        ranges = ranges_for(source, raster, decoding)
        channels = [rescale(c, *scale) for c, scale in zip(channels, ranges, strict=True)]
        _check_scale(source, raster, decoding, channels, strict)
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


def _check_scale(
    source: ImageSource,
    raster: Raster,
    decoding: Decoding,
    channels: list[np.ndarray],
    strict: bool,
) -> None:
    """Notice an image of another depth or in other units, which comes out black or white."""
    scale = decoding.float_scale if raster.is_float else decoding.integer_scale
    if scale == "each" or (decoding in _warned_of and not strict):
        return
    black, white = common_bounds(ranges_for(source, raster, decoding))
    # Where white is only guessed from the type, a dark image may have fewer bits than that holds.
    is_guess = scale == "type" and white >= _FIFTEEN_BITS
    is_guess = is_guess and (raster.is_float or bool((raster.values % _WIDENING).any()))
    is_white = all(np.count_nonzero(channel == 255) > 0.75 * channel.size for channel in channels)
    is_black = not any(channel.any() for channel in channels)
    if not (is_guess or is_white or is_black):
        return
    low, high = bounds_of(raster) or (0, 0)
    is_black |= is_guess and high <= _TWELVE_BITS
    if low == high or not (is_black or (is_white and high > 2 * white - black)):
        return
    finding = (
        f"comes out nearly {'black' if is_black else 'white'}, since it holds {low:g} to {high:g} "
        f"and the model's scale is {black:g} to {white:g}. Convert it to the bit depth and units "
        "of the training images"
    )
    # On a scale from the training images, a black image may simply be empty.
    if strict and (is_guess or is_white):
        raise UnreadableImage(source, f"it {finding}")
    if decoding not in _warned_of:
        _warned_of.add(decoding)
        logger.warning(f"{name_of(source)} {finding}. Further such images are not named.")
