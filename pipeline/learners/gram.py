"""Standardised features and their Gram matrix, which the linear and kernel heads share."""

import numpy as np

from .base import Problem


def scale_for(spread: np.ndarray) -> np.ndarray:
    """What to divide each feature by, from its standard deviation."""
    # Without a floor, a feature that is nearly always zero would dominate its few other rows.
    return np.maximum(spread, max(0.25 * float(spread.mean()), 1e-6))


class Standardised:
    """A problem's features with mean 0 and about unit variance, in float32.

    The Gram matrix holds the dot product of every pair of rows. It is kept where it is the
    smaller of the two, and is then all that a solver reads.

    Attributes:
        features: (rows, features), which is (the problem's - `mean`) / `scale`.
    """

    def __init__(self, problem: Problem) -> None:
        features = problem.features.astype(np.float32)
        self.mean = features.mean(axis=0, dtype=np.float64).astype(np.float32)
        if not np.isfinite(self.mean).all():
            raise ValueError("the features contain NaN or infinity.")
        features -= self.mean
        spread = np.sqrt(np.einsum("ij,ij->j", features, features) / len(features))
        self.scale = scale_for(spread)
        features /= self.scale
        self.features = features
        self._gram = features @ features.T if len(features) <= features.shape[1] else None

    def gram_columns(self, rows: np.ndarray) -> np.ndarray:
        """A new array of every row's dot products with these rows."""
        if self._gram is None:
            return self.features @ self.features[rows].T
        return self._gram.take(rows, axis=1)

    def times_gram(self, x: np.ndarray) -> np.ndarray:
        """x @ Gram, for `x` of shape (..., rows)."""
        flat = x.reshape(-1, len(self.features))
        if self._gram is None:
            return (flat @ self.features @ self.features.T).reshape(x.shape)
        return (flat @ self._gram).reshape(x.shape)
