"""Brings 12-bit, 16-bit and floating-point pictures to 8 bits.

Pillow's own conversion clips them to white, and a fixed divisor turns 12-bit ones black.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile

_INTEGER_WHITES = (255, 4095, 65535)
# Resampled floats overshoot their range a little.
_OVERSHOOT = 0.1
_TIFF_PHOTOMETRIC, _WHITE_IS_ZERO = 262, 0


def to_eight_bits(
    image: Image.Image, path: Path, white_level: float | None
) -> tuple[Image.Image, float | None]:
    """Load `image`, and return it with the value that was taken as white, if it was scaled."""
    if image.mode == "F" or image.mode.startswith("I"):
        values = np.asarray(image)
    elif (deep := _sixteen_bit_colour(image, path)) is not None:
        values = deep
    else:
        image.load()
        return image, None

    colour = values[..., :3] if values.ndim == 3 else values
    black, white = (0.0, white_level) if white_level else value_range(colour)
    pixels = rescale(colour, black, white)
    if getattr(image, "tag_v2", {}).get(_TIFF_PHOTOMETRIC) == _WHITE_IS_ZERO:
        pixels = 255 - pixels
    picture = Image.fromarray(pixels)
    if image.mode == "RGBA":
        picture.putalpha(image.getchannel("A"))
    elif "transparency" in image.info:
        opaque = np.atleast_3d(values != image.info["transparency"]).any(axis=2)
        picture.putalpha(Image.fromarray(opaque))
    return picture, white


def value_range(values: np.ndarray) -> tuple[float, float]:
    """Black and white: the narrowest usual range that holds the values, else their own."""
    is_float = values.dtype.kind == "f"
    known = values[np.isfinite(values)] if is_float else values
    low, high = (float(known.min()), float(known.max())) if known.size else (0.0, 0.0)
    slack = _OVERSHOOT if is_float else 0.0
    for white in (1, *_INTEGER_WHITES) if is_float else _INTEGER_WHITES:
        if high <= (1 + slack) * white:
            # Floats that reach 3 or -200 are measurements, not a dark picture.
            plausible = low >= -slack * high and (white != 255 or not is_float or high > 16)
            return (0.0, white) if plausible else (low, high)
    return low, high


def rescale(values: np.ndarray, black: float, white: float) -> np.ndarray:
    scaled = (values.astype(np.float32) - black) * (255 / ((white - black) or 1))
    return np.nan_to_num(scaled).clip(0, 255).round().astype(np.uint8)


def _sixteen_bit_colour(image: Image.Image, path: Path) -> np.ndarray | None:
    """Pillow keeps only each value's high byte. Decoding in the other byte order gives the low."""
    if image.format not in ("PNG", "TIFF") or not isinstance(image, ImageFile.ImageFile):
        return None
    arguments = image.tile[0].args if image.tile else None
    raw_mode = arguments[0] if isinstance(arguments, tuple) else arguments
    if not isinstance(raw_mode, str) or raw_mode[:-1] not in ("RGB;16", "RGBA;16"):
        return None
    is_little = raw_mode[-1] == "L" or (raw_mode[-1] == "N" and sys.byteorder == "little")
    swapped = raw_mode[:-1] + ("B" if is_little else "L")
    with Image.open(path) as low:
        low.tile = [
            tile._replace(
                args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped
            )
            for tile in low.tile
        ]
        return np.asarray(image).astype(np.uint16) << 8 | np.asarray(low)
