"""Describes a thumbnail by its key points, which survive cropping, turning and recolouring.

OpenCV's SIFT takes several times as long, finds next to nothing in a small smooth picture, and
does not know a patch in a mirror. Here a patch is described by its angular harmonics, so a
mirror only changes the sign of the sine terms.
"""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

N_POINTS = 32
#: A key point is stored as int8: x, y, size and direction, then cosine and sine terms.
_POSE = 4
_STEPS_PER_PIXEL = 2
_STEPS_PER_OCTAVE = 24

_BLURS = 0.9 * 1.35 ** np.arange(7, dtype=np.float32)
_FAINTEST = 0.02
#: The radii of the rings that sample a patch, as multiples of its blur.
_RINGS = np.array([1.2, 2.5, 3.9, 5.4])
_CIRCLE = np.exp(2j * np.pi * np.arange(16) / 16)
_PATCH = np.outer(_RINGS, _CIRCLE).astype(np.complex64)
#: By ring and harmonic. Higher harmonics are weaker, so they are raised to count alike.
_WEIGHTS = np.array(
    [
        [0.6, 1.5, 0.0, 0.0, 0.0],
        [0.6, 1.2, 1.5, 2.5, 0.0],
        [0.6, 0.9, 1.3, 2.0, 2.5],
        [0.6, 0.8, 1.2, 1.7, 2.2],
    ]
)
_HAS_COSINE = _WEIGHTS > 0
_HAS_SINE = _HAS_COSINE & (np.arange(5) > 0)
_N_COSINES = int(_HAS_COSINE.sum())
POINT_BYTES = _POSE + _N_COSINES + int(_HAS_SINE.sum())


@dataclass(frozen=True)
class KeyPoints:
    """The stored key points of several images, unpacked. Each array starts (images, points)."""

    #: x + iy, from the centre of the picture.
    positions: np.ndarray
    #: Complex too: each patch's size and direction.
    frames: np.ndarray
    #: Together of unit length, or zero where an image has fewer points.
    cosines: np.ndarray
    sines: np.ndarray

    @classmethod
    def unpack(cls, stored: np.ndarray) -> Self:
        values = stored.astype(np.float32)
        x, y, size, direction = np.moveaxis(values[..., :_POSE], -1, 0)
        frames = np.exp2(size / _STEPS_PER_OCTAVE) * np.exp(1j * np.pi / 128 * direction)
        return cls((x + 1j * y) / _STEPS_PER_PIXEL, frames, *descriptors(stored))


def descriptors(stored: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cosine and the sine terms of stored key points."""
    terms = stored[..., _POSE:] / np.float32(127)
    return terms[..., :_N_COSINES], terms[..., _N_COSINES:]


def reshaped(grey: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """A square thumbnail, brought halfway back to the proportions of the original's `size`.

    Halfway suits both a version that was cropped to a square and one that was squeezed into it.
    """
    stretch = min(max(size[1] / size[0], 1 / 4), 4) ** 0.25
    shape = round(len(grey) * stretch), round(len(grey) / stretch)
    return cv2.resize(grey.astype(np.float32), shape, interpolation=cv2.INTER_CUBIC)


def find_key_points(pictures: list[np.ndarray]) -> np.ndarray:
    """int8 of shape (pictures, N_POINTS, POINT_BYTES), with each picture's strongest first."""
    poses = np.zeros((len(pictures), N_POINTS, 3), np.float32)
    patches = np.zeros((len(pictures), N_POINTS, *_PATCH.shape), np.float32)
    for index, picture in enumerate(pictures):
        pose, patch = _sample_patches(picture)
        poses[index, : len(pose)], patches[index, : len(pose)] = pose, patch

    patches -= patches.mean(axis=(2, 3), keepdims=True)
    orders = np.arange(_WEIGHTS.shape[1])
    harmonics = np.fft.rfft(patches)[..., orders]
    # Each patch is turned so that its brighter side points the same way.
    direction = -np.angle(harmonics[..., 1].sum(axis=-1))
    harmonics *= np.exp(1j * direction[..., None, None] * orders) * _WEIGHTS
    terms = np.concatenate([harmonics.real[..., _HAS_COSINE], harmonics.imag[..., _HAS_SINE]], -1)
    terms *= 127 / np.maximum(np.linalg.norm(terms, axis=-1, keepdims=True), 1e-3)
    poses *= _STEPS_PER_PIXEL, _STEPS_PER_PIXEL, _STEPS_PER_OCTAVE
    stored = np.concatenate([poses, direction[..., None] * 128 / np.pi, terms], axis=-1)
    return stored.round().clip(-127, 127).astype(np.int8)


def _sample_patches(picture: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each key point's x, y and log2 of its size, and the grey levels on its rings."""
    height, width = picture.shape
    layers = np.stack([cv2.GaussianBlur(picture, (0, 0), float(blur)) for blur in _BLURS])
    level, y, x = _blobs(layers)
    blur = _BLURS[0] * (_BLURS[1] / _BLURS[0]) ** level
    rings = (x + 1j * y)[:, None] + blur[:, None] * _PATCH.ravel()
    columns = rings.real.clip(0, width - 1)
    rows = rings.imag.clip(0, height - 1) + height * (level.round()[:, None] - 1)
    patches = cv2.remap(
        layers.reshape(-1, width), columns.astype("f4"), rows.astype("f4"), cv2.INTER_LINEAR
    )
    pose = np.column_stack([x - (width - 1) / 2, y - (height - 1) / 2, np.log2(blur)])
    return pose, patches.reshape(-1, *_PATCH.shape)


def _blobs(layers: np.ndarray) -> np.ndarray:
    """The level, y and x of the strongest blobs and saddles: peaks of the Hessian's determinant.

    The middle of the picture comes first, at the largest size, so that a picture with no
    detail still has one point.
    """
    n_levels, height, width = layers.shape
    sheet = layers.reshape(-1, width)
    xx, yy, xy = (cv2.Sobel(sheet, -1, *order, ksize=1) for order in ((2, 0), (0, 2), (1, 1)))
    strength = np.abs(xx * yy - xy * xy / 16).reshape(layers.shape) * _BLURS[:, None, None] ** 4
    around = cv2.dilate(strength.reshape(sheet.shape), np.ones((3, 3))).reshape(layers.shape)
    highest = np.maximum(np.maximum(around[:-2], around[2:]), around[1:-1])
    found = np.flatnonzero(strength[1:-1] >= np.maximum(highest, _FAINTEST)) + height * width
    level, y, x = np.unravel_index(found, layers.shape)
    margin = np.minimum(np.minimum(x, width - 1 - x), np.minimum(y, height - 1 - y))
    found = found[margin >= 2.5 * _BLURS[level]]
    flat = strength.ravel()
    found = found[np.argsort(-flat[found], kind="stable")[: N_POINTS - 1]]

    # A parabola through each peak and its two neighbours places it between the pixels.
    steps = np.array([[height * width], [width], [1]])
    before, after = flat[found - steps], flat[found + steps]
    offsets = (after - before) / np.maximum(2 * (2 * flat[found] - before - after), 1e-6)
    middle = [n_levels - 1, (height - 1) / 2, (width - 1) / 2]
    return np.column_stack([middle, np.unravel_index(found, layers.shape) + offsets])
