"""Scores every cell of a feature map, learning from the images' labels and from any marks.

An image's logit is the log-sum-exp of its cells' scores, so its best cells speak for it. Training
sees only a *bag* of each image: its best cells so far, and a sample that stands for the others.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from ..tasks import Task
from .ops import NUMPY, Ops, Tensor

# A round fills the bags of at most so many images, which keeps memory flat, and trains on them.
_ROUND_IMAGES, _ROUND_STEPS = 512, 100
_LEAST_ROUNDS, _PASSES = 5, 3
_BEST_CELLS, _OTHER_CELLS, _MARK_CELLS = 24, 16, 4
_BATCH_IMAGES, _BATCH_MARKS = 32, 16
_LEARNING_RATE, _WEIGHT_DECAY, _MARK_WEIGHT = 0.01, 0.3, 0.3
# On features of unit variance. Without it, a scorer learns its training cells by heart.
_NOISE = 1.5


class MarkedCells(NamedTuple):
    """One mark, as positions among its image's cells."""

    row: int
    label: int
    #: Those at its centre, and those near it or near another mark of its label.
    centre: np.ndarray
    near: np.ndarray


@dataclass(frozen=True)
class CellProblem:
    #: From a row to its (cells, width) feature map.
    read: Callable[[int], np.ndarray]
    #: (rows, classes): whether an image has the class, and how much that counts in the loss.
    targets: np.ndarray
    weights: np.ndarray
    task: Task
    seed: Sequence[int]
    #: Is told of each round, as a share of the fit.
    advance: Callable[[float], object]


class CellScorer(NamedTuple):
    """One hidden layer, the same for every cell."""

    hidden: np.ndarray
    hidden_bias: np.ndarray
    output: np.ndarray
    output_bias: np.ndarray

    def scores(self, ops: Ops, cells: Tensor) -> Tensor:
        """From (cells, width) features to (cells, classes) scores."""
        active = ops.apply("maximum", ops.dense(cells, self.hidden, self.hidden_bias), 0.0)
        return ops.dense(active, self.output, self.output_bias)

    def forward(self, ops: Ops, maps: Tensor, n_cells: int, task: Task) -> Tensor:
        """From some images' feature maps to their (images, classes) probabilities."""
        scores = self.scores(ops, ops.reshape(maps, (-1, len(self.hidden))))
        by_image = ops.reshape(scores, (-1, n_cells, len(self.output_bias)))
        return ops.apply(task.link, ops.log_sum_exp(by_image))


def fit_scorer(problem: CellProblem, rows: np.ndarray, marks: Sequence[MarkedCells]) -> CellScorer:
    """From these rows, and from the marks that lie on them."""
    given = set(rows.tolist())
    return _Fit(problem, rows, [mark for mark in marks if mark.row in given]).run()


def work_of_fit(n_images: int) -> int:
    """What its time grows with. A step takes about as long as filling a bag."""
    return _n_rounds(n_images) * (min(n_images, _ROUND_IMAGES) + _ROUND_STEPS)


def _n_rounds(n_images: int) -> int:
    return max(_LEAST_ROUNDS, _PASSES * n_images // _ROUND_IMAGES)


class _Fit:
    def __init__(self, problem: CellProblem, rows: np.ndarray, marks: list[MarkedCells]) -> None:
        self.problem, self.rows, self.marks = problem, rows, marks
        self.rng = rng = np.random.default_rng(problem.seed)
        maps = map(problem.read, rng.permutation(rows)[:128])
        sample = np.vstack([rng.choice(cells, 128) for cells in maps], dtype=np.float32)
        self.mean, spread = sample.mean(axis=0), sample.std(axis=0) + 1e-6
        sample = (sample - self.mean) / spread
        variances, axes = np.linalg.eigh(sample.T @ sample / len(sample))
        axes, lengths = axes / spread[:, None], np.sqrt(variances + 0.01)
        # Rare things lie along the faintest axes. Whitening in full would also bring up noise.
        self.faint_axes = (axes / lengths)[:, : len(axes) // 4]
        self.whitening = axes / np.sqrt(lengths * lengths.mean())

        (n_cells, width), n_classes = problem.read(rows[0]).shape, problem.targets.shape[1]
        self.n_best = min(_BEST_CELLS, n_cells // 2)
        n_rest = n_cells - self.n_best
        #: For each place in a bag, the log of the number of cells that it stands for.
        self.log_counts = np.log([1] * self.n_best + [n_rest / _OTHER_CELLS] * _OTHER_CELLS)
        n_units = min(max(32, 4 * n_classes), 256)
        self.layers = CellScorer(
            rng.standard_normal((width, n_units), np.float32) / math.sqrt(width),
            np.zeros(n_units, np.float32),
            rng.standard_normal((n_units, n_classes), np.float32) / (10 * math.sqrt(n_units)),
            np.full(n_classes, -math.log(n_cells), np.float32),
        )
        # Drawn once, since drawing takes longer than a step. Each step takes a stretch of it.
        self.noise = _NOISE * rng.standard_normal((4096, width), np.float32)

    def run(self) -> CellScorer:
        """AdamW, with a learning rate that falls to zero in the second half."""
        numbers = range(_n_rounds(len(self.rows)))
        means, squares = ([np.zeros_like(layer) for layer in self.layers] for _ in range(2))
        rounds = (self.round(self.scorer() if number else None) for number in numbers)
        for step, slopes in enumerate(chain.from_iterable(rounds), 1):
            rate = _LEARNING_RATE * min(1, 2 - 2 * step / (len(numbers) * _ROUND_STEPS))
            for layer, slope, mean, square in zip(self.layers, slopes, means, squares, strict=True):
                mean += 0.1 * (slope - mean)
                square += 0.01 * (slope**2 - square)
                layer *= 1 - rate * _WEIGHT_DECAY * (layer.ndim > 1)
                layer -= rate * mean / (1 - 0.9**step) / np.sqrt(square / (1 - 0.99**step) + 1e-16)
        return self.scorer()

    def scorer(self) -> CellScorer:
        """The layers so far, made to take the features as they are."""
        hidden = self.whitening @ self.layers.hidden
        bias = self.layers.hidden_bias - self.mean @ hidden
        return self.layers._replace(hidden=hidden, hidden_bias=bias)

    def round(self, scorer: CellScorer | None) -> Iterator[list[np.ndarray]]:
        """Fill the bags, and give each layer's gradient for one batch after another."""
        problem, rng = self.problem, self.rng
        rows = rng.permutation(self.rows)[:_ROUND_IMAGES]
        marks = [self.marks[i] for i in rng.permutation(len(self.marks))[:_ROUND_IMAGES]]
        bags = {row: self.bag(row, scorer) for row in sorted({*rows, *(m.row for m in marks)})}
        contests = [self.contest(mark, *bags[mark.row]) for mark in marks]
        for _ in range(_ROUND_STEPS):
            batch = rng.choice(rows, _BATCH_IMAGES)
            scores, backward = self.trace(np.stack([bags[row][1] for row in batch]))
            logits, shares = _pooled(scores + self.log_counts[:, None])
            errors = NUMPY.apply(problem.task.link, logits) - problem.targets[batch]
            slopes = backward(shares * (errors * problem.weights[batch])[:, None])
            if contests:
                chosen = [contests[i] for i in rng.choice(len(contests), _BATCH_MARKS)]
                of_marks = self.slopes_of_marks(*map(np.stack, zip(*chosen, strict=True)))
                slopes = [a + _MARK_WEIGHT * b for a, b in zip(slopes, of_marks, strict=True)]
            yield slopes
        problem.advance(1 / _n_rounds(len(self.rows)))

    def bag(self, row: int, scorer: CellScorer | None) -> tuple[np.ndarray, np.ndarray]:
        """Its cells' positions, and their inputs. Before any training, the best are the rarest."""
        cells = self.problem.read(row).astype(np.float32)
        if scorer:
            merit = _pooled(scorer.scores(NUMPY, cells)[None])[1][0].max(axis=1)
        else:
            merit = np.square((cells - self.mean) @ self.faint_axes).sum(axis=1)
        best, rest = np.split(np.argsort(-merit, kind="stable"), [self.n_best])
        places = np.concatenate([best, self.rng.choice(rest, _OTHER_CELLS)])
        return places, (cells[places] - self.mean) @ self.whitening

    def contest(
        self, mark: MarkedCells, places: np.ndarray, inputs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A mark's cells before its image's bag, their log counts, and its label as one-hot."""
        centre = np.resize(self.rng.permutation(mark.centre), _MARK_CELLS)
        own = (self.problem.read(mark.row)[centre] - self.mean) @ self.whitening
        rivals = np.where(np.isin(places, mark.near), -np.inf, self.log_counts)
        log_counts = np.concatenate([np.full(_MARK_CELLS, -math.log(_MARK_CELLS)), rivals])
        label = np.arange(len(self.layers.output_bias)) == mark.label
        return np.vstack([own, inputs]), log_counts, label

    def slopes_of_marks(
        self, inputs: np.ndarray, log_counts: np.ndarray, labels: np.ndarray
    ) -> list[np.ndarray]:
        """A mark should outscore both the rest of its image and a logit of zero.

        Its best cells speak for it, so a loose box or a click a little off does no harm.
        """
        scores, backward = self.trace(inputs)
        scores = scores + log_counts[:, :, None]
        with_zero = np.pad(scores, ((0, 0), (0, 1), (0, 0)))
        slopes = _pooled(with_zero)[1][:, :-1]
        slopes[:, :_MARK_CELLS] -= _pooled(scores[:, :_MARK_CELLS])[1]
        return backward(slopes * labels[:, None])

    def trace(
        self, bags: np.ndarray
    ) -> tuple[np.ndarray, Callable[[np.ndarray], list[np.ndarray]]]:
        """(bags, cells, classes) scores, and the way from their gradient to the layers'."""
        layers, inputs = self.layers, bags.reshape(-1, bags.shape[-1])
        inputs += self.noise[self.rng.integers(len(self.noise) - len(inputs)) :][: len(inputs)]
        active = np.maximum(inputs @ layers.hidden + layers.hidden_bias, 0)

        def backward(gradient: np.ndarray) -> list[np.ndarray]:
            outer = gradient.reshape(len(inputs), -1).astype(np.float32) / len(bags)
            inner = (outer @ layers.output.T) * (active > 0)
            return [inputs.T @ inner, inner.sum(axis=0), active.T @ outer, outer.sum(axis=0)]

        return (active @ layers.output + layers.output_bias).reshape(*bags.shape[:2], -1), backward


def _pooled(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From (bags, cells, classes) scores to the bags' logits, and each cell's share of those."""
    logits = NUMPY.log_sum_exp(scores)
    # Shares that are smaller still would be denormal numbers, which are slow.
    return logits, np.exp(np.maximum(scores - logits[:, None], -40))
