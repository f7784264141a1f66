"""How far an image is from the nearest training image, in one member's features."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from .gram import scale_for
from .ops import NUMPY, Ops, Tensor

#: A random projection to this many dimensions keeps distances to within about 5%.
N_DIMENSIONS = 256
# The usual distances come from this many training images at most, so their cost stays linear.
_MOST_MEASURED = 2000
_BLOCK_ROWS = 256


@dataclass(frozen=True)
class Neighbours:
    """The training images' embeddings, which are standardised features, randomly projected.

    The projection is random, since one that was fitted would drop just the directions in which an
    unfamiliar image stands out.
    """

    mean: np.ndarray
    scale: np.ndarray
    #: (features, dimensions), of 1 and -1.
    signs: np.ndarray
    #: (training images, dimensions).
    points: np.ndarray
    #: The squared distance of each training image to the nearest of another unit, or NaN where it
    #: was not measured, and then that of each test image to the nearest training image.
    distances: np.ndarray

    @classmethod
    def fit(
        cls, train: np.ndarray, units: np.ndarray, unseen: np.ndarray, test: np.ndarray, seed: int
    ) -> Self:
        """`unseen` are the rows of `train` that the network was not trained on."""
        rng, scale = np.random.default_rng(seed), scale_for(train.std(axis=0))
        # The mean squared distance from the centre then comes to about 1.
        scale *= np.sqrt(len(scale) * N_DIMENSIONS)
        signs = rng.choice(np.array([-1, 1], np.int8), (len(scale), N_DIMENSIONS))
        empty = cls(train.mean(axis=0), scale, signs, np.empty(0), np.empty(0))
        points = empty._embedded(train).astype(np.float16)

        distances = np.full(len(train) + len(test), np.nan, np.float32)
        rows = rng.permutation(unseen)[:_MOST_MEASURED]
        distances[rows] = _nearest(points[rows], points, units[rows], units)
        distances[len(train) :] = _nearest(
            empty._embedded(test), points, -np.ones(len(test)), units
        )
        return cls(empty.mean, scale, signs, points, distances)

    def embed(self, ops: Ops, features: Tensor) -> Tensor:
        standardised = ops.affine(features, 1 / self.scale, -self.mean / self.scale)
        return ops.dense(standardised, self.signs.astype(np.float32), np.zeros(N_DIMENSIONS))

    def distance(self, ops: Ops, embeddings: Tensor) -> Tensor:
        """The squared distance to the nearest training image, as one column."""
        nearest = ops.smallest(ops.dense(embeddings, *self._terms))
        squares = ops.apply("multiply", embeddings, embeddings)
        return ops.apply(
            "add", nearest, ops.dense(squares, np.ones((N_DIMENSIONS, 1)), np.zeros(1))
        )

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @classmethod
    def restore(cls, arrays: Mapping[str, np.ndarray]) -> Self | None:
        """`None` if none were saved."""
        return cls(**arrays) if arrays else None

    @cached_property
    def _terms(self) -> tuple[np.ndarray, np.ndarray]:
        points = self.points.astype(np.float32)
        return -2 * points.T, np.vecdot(points, points)

    def _embedded(self, features: np.ndarray) -> np.ndarray:
        blocks = np.split(features, range(_BLOCK_ROWS, len(features), _BLOCK_ROWS))
        return np.vstack([self.embed(NUMPY, block) for block in blocks])


def _nearest(
    rows: np.ndarray, points: np.ndarray, their_units: np.ndarray, units: np.ndarray
) -> np.ndarray:
    """Each row's squared distance to the nearest point of another unit, or NaN if there is none."""
    rows, points = rows.astype(np.float32), points.astype(np.float32)
    found, squared_norms = np.vecdot(rows, rows), np.vecdot(points, points)
    for start in range(0, len(rows), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        partial = squared_norms - 2 * rows[block] @ points.T
        partial[their_units[block, None] == units] = np.inf
        found[block] += partial.min(axis=1)
    return np.where(np.isfinite(found), found.clip(0), np.nan)
