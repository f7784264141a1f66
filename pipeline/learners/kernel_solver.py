"""Kernel ridge regression on one-hot labels, for every penalty from one eigendecomposition.

With U and s the kernel's eigenvectors and eigenvalues, the fitted values are H @ targets, where
H = U diag(s / (s + alpha)) U'. Had a block B of rows been left out, its residuals would be
inv(I - H[B, B]) times those of the full fit. So cross-validation needs no further fit.
"""

from collections.abc import Sequence
from copy import copy
from typing import Self

import numpy as np

from .base import Problem
from .gram import Standardised

#: The exact solution is cubic in the rows. Past this many, a sample of them stands in (Nyström).
MAX_LANDMARKS = 1500


class KernelSolver:
    """Factorises the RBF kernel. `gamma` is relative to the mean squared distance between rows.

    Attributes:
        width: the kernel is exp(-|difference / width|^2), on standardised features.
        landmarks: the rows with which a new one is compared.
        prior: (classes,), the mean target, which the regression corrects.
    """

    def __init__(self, problem: Problem, gamma: float) -> None:
        rows, n_rows = problem.of_features(Standardised), len(problem.labels)
        squared_norms = np.vecdot(rows.features, rows.features)
        self.width = float(np.sqrt(2 * squared_norms.mean() / gamma)) or 1.0
        shuffled = np.random.default_rng(problem.seed).permutation(n_rows)
        self.landmarks = np.sort(shuffled[:MAX_LANDMARKS])

        kernel = rows.gram_columns(self.landmarks)
        kernel -= squared_norms[:, None] / 2
        kernel -= squared_norms[self.landmarks] / 2
        kernel *= 2 / self.width**2
        np.exp(kernel.clip(-30, 0, out=kernel), out=kernel)

        # Weighted least squares is the plain kind on rows scaled by their weights' roots.
        weights = np.ones(n_rows) if problem.weights is None else problem.weights
        self._roots = np.sqrt(weights, dtype=np.float32)[:, None]
        if n_rows <= MAX_LANDMARKS:
            self._values, self._vectors, self._to_dual = self._exact(kernel)
        else:
            self._values, self._vectors, self._to_dual = self._approximate(kernel)

        counts = np.bincount(problem.labels, weights, problem.n_classes)
        self.prior = (counts / counts.sum()).astype(np.float32)
        is_class = problem.labels[:, None] == np.arange(problem.n_classes)
        self._targets = self._roots * (is_class - self.prior)
        self._projected = self._vectors.T @ self._targets

    def _exact(self, kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        values, vectors = np.linalg.eigh(self._roots * kernel * self._roots.T)
        return values.clip(0), vectors, self._roots * vectors

    def _approximate(self, kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        jitter = 1e-3 * np.eye(MAX_LANDMARKS, dtype=np.float32)  # Landmarks may be copies.
        whiten = np.linalg.inv(np.linalg.cholesky(kernel[self.landmarks] + jitter)).T
        mapped = kernel @ whiten
        mapped *= self._roots
        values, axes = np.linalg.eigh(mapped.T @ mapped)
        kept = values > 1e-8 * values.max()
        values, axes = values[kept], axes[:, kept]
        return values, mapped @ (axes / np.sqrt(values)), whiten @ (axes * np.sqrt(values))

    def correcting(self, guess: np.ndarray) -> Self:
        """A solver for what a (rows, classes) guess gets wrong, with the same factorisation."""
        other, mean = copy(self), np.average(guess, axis=0, weights=self._roots.ravel() ** 2)
        other.prior = (self.prior - mean).astype(np.float32)
        other._targets = self._targets - self._roots * (guess - mean).astype(np.float32)
        other._projected = self._vectors.T @ other._targets
        return other

    def dual(self, alpha: float) -> np.ndarray:
        """(landmarks, classes): what each landmark's similarity adds to `prior`."""
        return self._to_dual @ (self._projected / (self._values + alpha)[:, None])

    def held_out(self, alpha: float, blocks: Sequence[np.ndarray]) -> np.ndarray:
        """(rows, classes): the scores that each block gets from a fit to all other rows.

        Each item of `blocks` is a (blocks, rows) array of row numbers, so that blocks of one size
        are solved together. The result follows their order.
        """
        damping = np.sqrt(self._values / (self._values + alpha))
        projected = damping[:, None] * self._projected
        scores = []
        for rows in blocks:
            flat = rows.ravel()
            factor = self._vectors[flat] * damping  # H[B, B] is factor @ factor'.
            residuals = self._targets[flat] - factor @ projected
            left_out = _solve(factor.reshape(*rows.shape, -1), residuals.reshape(*rows.shape, -1))
            fitted = self._targets[flat] - left_out.reshape(len(flat), -1)
            scores.append(fitted / self._roots[flat] + self.prior)
        return np.vstack(scores)


def _solve(factor: np.ndarray, x: np.ndarray) -> np.ndarray:
    """inv(I - factor @ factor') @ x for each block, through the smaller of two equal forms."""
    _, n_rows, rank = factor.shape
    if n_rows <= rank:
        return np.linalg.inv(np.eye(n_rows, dtype=np.float32) - factor @ factor.mT) @ x
    inner = np.eye(rank, dtype=np.float32) - factor.mT @ factor
    return x + factor @ np.linalg.solve(inner, factor.mT @ x)
