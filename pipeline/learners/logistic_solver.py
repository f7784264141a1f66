"""Multinomial logistic regression by preconditioned conjugate gradients, in NumPy.

It minimises scikit-learn's objective. It is here because it needs a fraction of the iterations on
image features, fits all the splits of a search at once, and spends its time outside the GIL.

The weights are always a combination of the rows, `coefficients @ features`, so an iteration is
one product with the Gram matrix. Arrays are (splits, classes, rows), in float32.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from .gram import Standardised

#: How many principal components the preconditioner rescales.
N_COMPONENTS = 128
_MAX_LINE_STEPS = 20
# Smaller probabilities change nothing, and their products are subnormal numbers, which are slow.
_LOWEST_LOGIT = -30.0

# Of the coefficients, and of the bias.
_Gradients = tuple[np.ndarray, np.ndarray]


def max_iterations(n_classes: int) -> int:
    """With many classes an iteration is dear, and those past the tenth barely change the scores."""
    return max(10, 3000 // n_classes)


class Preconditioner:
    """Evens out the leading principal components, whose huge variances slow the solver down."""

    def __init__(self, rows: Standardised) -> None:
        n_rows, n_features = rows.features.shape
        shape = min(N_COMPONENTS, n_rows, n_features), n_rows
        # Randomised subspace iteration. Its seed affects the solver's speed, not the optimum.
        sample = rows.times_gram(np.random.default_rng(0).standard_normal(shape, np.float32))
        basis = np.linalg.qr(sample.T)[0].T
        scores = rows.times_gram(basis)
        squared_norms, axes = np.linalg.eigh(basis @ scores.T)
        kept = squared_norms > 1e-4 * squared_norms.max()  # The rest is float32's rounding.
        orthonormalise = (axes[:, kept] / np.sqrt(squared_norms[kept])).T
        basis, scores = orthonormalise @ basis, orthonormalise @ scores
        self._variances, axes = np.linalg.eigh(scores @ scores.T)
        #: The components as coefficients, and each row's position along them.
        self._basis, self._scores = axes.T @ basis, axes.T @ scores

    def __call__(self, gradient: np.ndarray, curvature: np.ndarray, penalty: float) -> np.ndarray:
        """The gradient, divided by an estimate of the Hessian."""
        if not len(self._variances):  # Every feature is constant.
            return gradient / penalty
        of_components = 1 / (curvature * self._variances + penalty)
        of_the_rest = of_components[..., :1]
        along = (gradient @ self._scores.T) * (of_components - of_the_rest)
        result = along @ self._basis
        result += of_the_rest * gradient
        return result


@dataclass
class _Direction:
    coefficients: np.ndarray
    bias: np.ndarray
    #: coefficients @ Gram: how the logits move, apart from the bias.
    margins: np.ndarray

    def add(self, other: Self, share: float) -> None:
        self.coefficients += share * other.coefficients
        self.bias += share * other.bias
        self.margins += share * other.margins

    def dot(self, gradient: np.ndarray, bias_gradient: np.ndarray) -> float:
        return float(np.vdot(self.margins, gradient) + np.vdot(self.bias, bias_gradient))


class LogisticSolver:
    """One model for each split. Each call of `solve` starts where the one before ended.

    Parameters:
        labels: (rows,), from 0 up, without gaps.
        weights: (splits, rows). A row of weight 0 is held out, and still gets probabilities.
    """

    def __init__(
        self,
        rows: Standardised,
        preconditioner: Preconditioner,
        labels: np.ndarray,
        weights: np.ndarray,
    ) -> None:
        self._rows, self._precondition = rows, preconditioner
        self._weights = weights.astype(np.float32)
        self._truth = np.s_[:, labels, np.arange(len(labels))]
        class_weights = np.array([np.bincount(labels, each) for each in weights])
        self.bias = np.log(class_weights + 1e-5, dtype=np.float32)[..., None]
        self._logits = np.repeat(self.bias, len(labels), axis=2)
        self.coefficients = np.zeros_like(self._logits)
        self._probabilities = _softmax(self._logits)
        self._squared_norm = 0.0

    @property
    def on_truth(self) -> np.ndarray:
        """(splits, rows): the probability of each row's own class."""
        return self._probabilities[self._truth]

    def solve(self, C: float, tolerance: float) -> None:
        """Iterate until the objective falls by less than the share `tolerance` twice in a row."""
        # scikit-learn has one weight vector for two classes, which is twice each of these.
        penalty = (2 if self.bias.shape[1] == 2 else 1) / C
        objective, small_steps = self._objective(penalty), 0
        last: tuple[_Gradients, float, _Direction] | None = None
        for _ in range(max_iterations(self.bias.shape[1])):
            gradients, direction = self._descent(penalty)
            slope = direction.dot(*gradients)
            if not slope < 0:
                return
            if last:  # Polak and Ribière's rule.
                last_gradients, last_slope, last_direction = last
                share = (slope - direction.dot(*last_gradients)) / last_slope
                if share > 0 and slope + share * last_direction.dot(*gradients) < 0:
                    direction.add(last_direction, share)
            self._move_along(direction, penalty)
            last = gradients, slope, direction

            before, objective = objective, self._objective(penalty)
            small_steps = small_steps + 1 if before - objective <= tolerance * objective else 0
            if small_steps == 2:
                return

    def _objective(self, penalty: float) -> float:
        loss = -np.sum(self._weights * np.log(self.on_truth), dtype=np.float64)
        return float(loss) + penalty * self._squared_norm / 2

    def _descent(self, penalty: float) -> tuple[_Gradients, _Direction]:
        """The gradients, and the preconditioned way down."""
        gradient = self._probabilities * self._weights[:, None]
        curvature = np.vecdot(gradient, 1 - self._probabilities)[..., None]
        gradient[self._truth] -= self._weights
        bias_gradient = gradient.sum(axis=2, keepdims=True)
        gradient += penalty * self.coefficients

        step = self._precondition(gradient, curvature / gradient.shape[2], penalty)
        # Moving all classes alike changes no probability. This also turns the step downhill.
        np.subtract(step.mean(axis=1, keepdims=True), step, out=step)
        bias_step = -bias_gradient / (curvature + 1e-3)
        return (gradient, bias_gradient), _Direction(step, bias_step, self._rows.times_gram(step))

    def _move_along(self, direction: _Direction, penalty: float) -> None:
        """Go to about the lowest point on the line, by Newton's method within a bracket."""
        change = direction.margins + direction.bias
        overlap = float(np.vdot(self.coefficients, direction.margins))
        squared_length = float(np.vdot(direction.coefficients, direction.margins))

        def slope_and_curvature(step: float) -> tuple[float, float]:
            weighted = self._probabilities * change
            expected = weighted.sum(axis=1)
            variance = np.einsum("skr,skr->sr", weighted, change) - expected**2
            slope = float(np.vdot(self._weights, expected - change[self._truth]))
            curvature = float(np.vdot(self._weights, variance)) + penalty * squared_length
            return slope + penalty * (overlap + step * squared_length), max(curvature, 1e-30)

        step, low, high, logits = 0.0, 0.0, np.inf, self._logits
        slope, curvature = slope_and_curvature(step)
        flat_enough = -0.2 * slope
        for _ in range(_MAX_LINE_STEPS if slope < 0 else 0):
            step = min(step - slope / curvature, 4 * step or 4.0)
            step = step if low < step < high else (low + high) / 2
            logits = self._logits + step * change
            self._probabilities = _softmax(logits)
            slope, curvature = slope_and_curvature(step)
            if abs(slope) <= flat_enough:
                break
            low, high = (step, high) if slope < 0 else (low, step)

        self._logits = logits
        self.coefficients += step * direction.coefficients
        self.bias += step * direction.bias
        self._squared_norm += step * (2 * overlap + step * squared_length)


def _softmax(logits: np.ndarray) -> np.ndarray:
    result = logits - logits.max(axis=1, keepdims=True)
    np.exp(np.maximum(result, _LOWEST_LOGIT, out=result), out=result)
    result /= result.sum(axis=1, keepdims=True)
    return result
