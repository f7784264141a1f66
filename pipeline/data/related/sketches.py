"""Knows a picture again after it was re-encoded or resized, when the original is not at hand."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress

import cv2
import numpy as np
from scipy.spatial import KDTree

from ..dataset import Row
from ..images.decode import Decoding, UnreadableImage
from .duplicates import Thumbnail
from .index import SKETCH_LENGTH

_GREY_SIDE, _COLOUR_SIDE = 16, 4
_N_VALUES = _GREY_SIDE**2 + 3 * _COLOUR_SIDE**2
#: Sketches are whole numbers, with this many steps to a grey level.
_STEPS = 32
#: The root mean square difference that compression and resizing can cause, in grey levels.
_TOLERANCE = 2.0
# Sketches are stored, so the signs come from a hash. NumPy's random streams may change.
_BITS = np.frombuffer(hashlib.shake_128(b"sketch").digest(_N_VALUES * SKETCH_LENGTH), np.uint8)
_PROJECTION = (_BITS % 2 * 2.0 - 1).reshape(_N_VALUES, -1) / np.sqrt(_N_VALUES * SKETCH_LENGTH)


def sketches_of(looks: Sequence[Thumbnail]) -> np.ndarray:
    """Random projections, which keep the distances between pictures but not the pictures."""
    values = np.empty((len(looks), _N_VALUES), np.float32)
    for row, look in zip(values, looks, strict=True):
        grey, colour = _shrunk(look.grey, _GREY_SIDE), _shrunk(look.colour, _COLOUR_SIDE)
        row[:] = np.concatenate([grey, colour])
    return np.round(values @ _PROJECTION * _STEPS).astype(np.int16)


def recognise(sketches: np.ndarray, known: np.ndarray, exact_only: bool = False) -> np.ndarray:
    """For each sketch, the row of `known` with the same picture, or -1."""
    if not len(sketches) or not len(known):
        return np.full(len(sketches), -1)
    distinct, rows = np.unique(known, axis=0, return_index=True)
    tolerance = 1 if exact_only else _TOLERANCE * _STEPS
    distances, nearest = KDTree(distinct).query(
        sketches, 2, eps=0.5, distance_upper_bound=3 * tolerance
    )
    # A fixed camera's shots are all close. A copy is much closer to its original than to the rest.
    is_copy = (distances[:, 0] <= tolerance) & (3 * distances[:, 0] < distances[:, 1])
    return np.where(is_copy, np.append(rows, -1)[nearest[:, 0]], -1)


def recognise_files(rows: Sequence[Row], known: Sequence[str], decoding: Decoding) -> list[int]:
    """The same for files that are yet to be read, and for sketches in hexadecimal."""
    stored, found = from_hex(known), [-1] * len(rows)
    looks = {}
    for at, row in enumerate(rows):
        with suppress(UnreadableImage):
            looks[at] = Thumbnail.at(row.path, row.digest, decoding)
    for at, position in zip(looks, recognise(sketches_of([*looks.values()]), stored), strict=True):
        found[at] = int(position)
    return found


def to_hex(sketch: np.ndarray) -> str:
    return sketch.astype("<i2").tobytes().hex()


def from_hex(sketches: Sequence[str]) -> np.ndarray:
    return np.frombuffer(bytes.fromhex("".join(sketches)), "<i2").reshape(-1, SKETCH_LENGTH)


def _shrunk(picture: np.ndarray, side: int) -> np.ndarray:
    return cv2.resize(
        picture.astype(np.float32), (side, side), interpolation=cv2.INTER_AREA
    ).ravel()
