"""Which values of a 12-bit, 16-bit or floating-point image are black and white.

Pillow's own conversion clips such images to white, and a fixed divisor turns 12-bit ones black.
"""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from .decoding import Range

#: Resampled floats overshoot their range by up to this share.
OVERSHOOT = 0.1
_USUAL_WHITES = (1, 255, 4095, 65535)
_SENSOR_WHITES = (1, 255, 1023, 4095, 16383, 65535)
# A scale must leave the values at least this share of the grey levels.
_LEAST_CONTRAST = 1 / 8
# This share of the images may lie outside a set's scale at either end.
_STRAY_IMAGES = 0.02
# What programs write for "no data" or "saturated" above the real values.
_HIGH_FILL_VALUES = (999, 9999, 32767, 65535, 99_999, 999_999)
_HUGE = 2e9
_MOST_INSPECTED = 2**22
_BLOCK = 2**20


def rescale(values: np.ndarray, black: float, white: float) -> np.ndarray:
    """To uint8, with NaN as black. It works on blocks of rows, which bounds the memory."""
    pixels = np.empty(values.shape, np.uint8)
    n_rows = max(1, _BLOCK // values[0].size)
    factor = 255 / ((white - black) or 1)
    with np.errstate(over="ignore", invalid="ignore"):
        for start in range(0, len(values), n_rows):
            block = (values[start : start + n_rows].astype(np.float32) - black) * factor
            pixels[start : start + n_rows] = np.fmin(np.fmax(block, 0), 255).round()
    return pixels


def type_white(dtype: np.dtype, bits: int | None = None) -> int | None:
    """The highest value of a type. Floats and wide integers are never filled, so they have none."""
    if dtype.kind == "f" or dtype.itemsize > 2:
        return None
    return 2 ** ((bits or 8 * dtype.itemsize) - (dtype.kind == "i")) - 1


def own_range(values: np.ndarray) -> Range:
    """For one image alone: the narrowest usual range that holds its values, or else their own."""
    is_float = values.dtype.kind == "f"
    known = values[np.isfinite(values)] if is_float else values
    low, high = (float(known.min()), float(known.max())) if known.size else (0.0, 0.0)
    slack = OVERSHOOT if is_float else 0.0
    for white in _USUAL_WHITES if is_float else _USUAL_WHITES[1:]:
        if high <= (1 + slack) * white:
            # Floats that reach 3 or -200 are measurements, not a dark picture.
            plausible = low >= -slack * high and (white != 255 or not is_float or high > 16)
            return (0.0, white) if plausible else (low, high)
    return low, high


def robust_bounds(channel: np.ndarray, missing: np.ndarray | None = None) -> Range | None:
    """The lowest and highest value of a (height, width) array, without hot pixels and fill values.

    None if it holds no data.
    """
    step = math.ceil(math.sqrt(channel.size / _MOST_INSPECTED))
    with np.errstate(over="ignore"):
        values = channel[::step, ::step].astype(np.float32)
    if missing is not None:
        values[missing[::step, ::step]] = np.nan
    values[np.isinf(values)] = np.nan
    if np.isnan(values).all():
        return None
    low, high = _bounds_of_patches(values)
    rest = np.where((values > low) & (values < high), values, np.nan)
    if np.isnan(rest).all():
        return (0.0, 0.0) if max(-low, high) > _HUGE else (low, high)
    # A fill value is a single value that lies far from all the others.
    next_low, next_high = float(np.nanmin(rest)), float(np.nanmax(rest))
    if spread := next_high - next_low:
        if next_low - low > spread / 2:
            low = _bounds_of_patches(rest)[0]
        if high - next_high > 4 * spread and (high in _HIGH_FILL_VALUES or high > _HUGE):
            high = _bounds_of_patches(rest)[1]
    return low, high


def _bounds_of_patches(values: np.ndarray) -> Range:
    """The extremes that a whole 3x3 patch reaches: a small spot does, hot pixels or rows not."""

    def of_each_patch(extreme: np.ufunc) -> np.ndarray:
        rows = reduce(extreme, (values[:-2], values[1:-1], values[2:]))
        return reduce(extreme, (rows[:, :-2], rows[:, 1:-1], rows[:, 2:]))

    if min(values.shape) > 2:
        low = np.fmin.reduce(of_each_patch(np.maximum), axis=None)
        high = np.fmax.reduce(of_each_patch(np.minimum), axis=None)
        if low < high:
            return float(low), float(high)
    return float(np.nanmin(values)), float(np.nanmax(values))


def common_bounds(bounds: Sequence[Range]) -> Range:
    """What holds all but a few stray images."""
    lows, highs = np.sort(bounds, axis=0).T
    n_strays = math.ceil(_STRAY_IMAGES * len(bounds)) if len(bounds) >= 10 else 0
    return float(lows[n_strays]), float(highs[-1 - n_strays])


def round_range(low: float, high: float, is_float: bool) -> Range:
    """A range in round numbers that holds `low` to `high`, so that more images seldom move it."""
    slack = OVERSHOOT if is_float else 0
    white = next((w for w in _SENSOR_WHITES if high <= (1 + slack) * w), None)
    starts_at_zero = low >= -OVERSHOOT * high
    if white and starts_at_zero and (low == high or high - low >= _LEAST_CONTRAST * white):
        return 0, white
    step = 2.0 ** math.ceil(math.log2(high - low or abs(high) or 1)) / 4
    # Values that pass a step by a hair are clipped, as noise around zero does.
    first, last = math.floor(low / step + 0.05), math.ceil(high / step - 0.05)
    return first * step, max(last, first + 1) * step


def is_faint(bounds: Range, scale: Range) -> bool:
    """Whether values that vary within `bounds` get fewer than 16 grey levels on `scale`."""
    return 0 < bounds[1] - bounds[0] < (scale[1] - scale[0]) * _LEAST_CONTRAST / 2
