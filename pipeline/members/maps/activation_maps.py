"""Class activation maps: each position's features, weighed by the gradient of the head."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ...learners.base import LogitModel, Model
from ...learners.per_label import parts_of
from ...store.model import MemberFiles
from ...store.records import MemberRecord
from ..trained import FoldModel
from ..trunks import POOLED, Forward, Trunk, pooled_features
from .gradients import logit_gradient, product
from .unpooling import PIXELS, Spacing, UnpooledGraph, Vector

# In cells. It lets a peak lie between them.
_BLUR = 0.5
# An ONNX file does not declare its patches, nor how many class and register tokens lead them.
_USUAL_PATCHES, _MOST_LEADING_TOKENS = (16, 14, 32, 8), 8


@dataclass(frozen=True)
class Trace:
    """One image's pass through a member."""

    #: For each fold, the (1, width) features that its head takes.
    features: list[np.ndarray]
    trunk: list[Vector]
    tails: list[list[Vector]]


class MemberMaps:
    """A member's saved graphs, prepared to give maps. It is safe to call from several threads."""

    def __init__(self, files: MemberFiles, trunk: Trunk, folds: Sequence[FoldModel]) -> None:
        self._record, self._plain_trunk = files.record, trunk
        self._heads = [fold.head for fold in folds]
        self._trunk: UnpooledGraph | None = None
        if trunk.forward:
            graph = files.trunk.read()["graph"].tobytes()
            self._trunk = UnpooledGraph(graph, trunk.outputs.index(POOLED))
        start = self._trunk.spacing if self._trunk else PIXELS
        self._tails = [
            UnpooledGraph(fold.tail_graph, 0, start) if fold.tail_graph else None for fold in folds
        ]

    @classmethod
    def open(cls, files: MemberFiles, trunk: Trunk, folds: Sequence[FoldModel]) -> Self | None:
        """`None` if the member has no head with gradients, or no positions."""
        if not all(isinstance(part, LogitModel) for part in parts_of(folds[0].head)):
            return None
        maps, record = cls(files, trunk, folds), files.record
        trial = maps.trace(np.zeros((*record.image_size, 3), np.uint8))
        has_grid = any(_grid(vector, record) for vector in trial.trunk + trial.tails[0])
        return maps if has_grid else None

    def trace(self, pixels: np.ndarray) -> Trace:
        """The pass that predicts, on (height, width, 3) pixels."""
        trunk: list[Vector] = []
        tails: list[list[Vector]] = [[] for _ in self._tails]
        activations = replace(self._plain_trunk, forward=_noting(self._trunk, trunk))(pixels[None])
        forwards = map(_noting, self._tails, tails)
        return Trace([pooled_features(activations, tail) for tail in forwards], trunk, tails)

    def evidence(
        self, trace: Trace, label: int, size: tuple[int, int], folds: Sequence[int]
    ) -> np.ndarray:
        """A map of `size` over the whole frame, in logits, and positive where it favours a class.

        It is the sum over all pooled layers, and the mean over the folds and views.
        """
        by_fold = [self._gradient(self._heads[k], trace.features[k][0], label) for k in folds]
        gradients = np.array(by_fold, np.float32) / len(folds)
        shared = sum(vector.changes.shape[2] for vector in trace.trunk)
        total = self._weighed(trace.trunk, gradients[:, :shared].sum(axis=0), size)
        for fold, gradient in zip(folds, gradients[:, shared:], strict=True):
            total += self._weighed(trace.tails[fold], gradient, size)
        total[1:] = total[1:, :, ::-1]  # The second view is the mirror image.
        return total.mean(axis=0)

    def _gradient(self, head: Model, features: np.ndarray, label: int) -> np.ndarray:
        """That of the label's logit, less the mean logit of its rivals."""
        task = self._record.task
        if task.has_several:
            head, label = parts_of(head)[label], 1
        assert isinstance(head, LogitModel)

        def lead(n_classes: int) -> np.ndarray:
            classes = np.arange(n_classes)
            # Against higher grades too, a middle grade would be shown by the lack of damage.
            rivals = classes < label if task.is_ordered and label else classes != label
            return (classes == label) - rivals / rivals.sum()

        return logit_gradient(head, features, lead)

    def _weighed(
        self, vectors: Sequence[Vector], gradient: np.ndarray, size: tuple[int, int]
    ) -> np.ndarray:
        total, stop = np.zeros((self._record.n_views, *size), np.float32), 0
        for vector in vectors:
            start, stop = stop, stop + vector.changes.shape[2]
            if grid := _grid(vector, self._record):
                (rows, columns), spacing = grid
                cells = product(vector.changes[:, -rows * columns :], gradient[start:stop, None])
                # A head on standardised features sets no level for 'nothing', so the mean does.
                cells = (cells - cells.mean(axis=1, keepdims=True)).reshape(-1, rows, columns)
                down, across = map(
                    _enlarging, (rows, columns), *spacing, self._record.network_size, size
                )
                total += product(down, product(cells, across.T))
        return total


def _noting(graph: UnpooledGraph | None, vectors: list[Vector]) -> Forward | None:
    """The graph as a plain forward pass, which leaves its vectors in a list."""
    if graph is None:
        return None

    def forward(views: np.ndarray) -> list[np.ndarray]:
        outputs, vectors[:] = graph(views)
        return outputs

    return forward


def _grid(vector: Vector, record: MemberRecord) -> tuple[tuple[int, int], Spacing] | None:
    """The rows and columns of a vector's last positions, and where they lie in the image."""
    sides, stride = np.array(record.network_size), record.declaration.get("stride")
    if len(vector.shape) == 2 and math.prod(vector.shape) > 1:
        rows, columns = vector.shape
        spacing = vector.spacing if stride else _even(sides / vector.shape)
        return (rows, columns), spacing
    if len(vector.shape) == 1:
        patches = [stride] if stride else _USUAL_PATCHES
        for patch in patches:
            # Our own transformers pad to whole patches, and others drop the rest.
            rows, columns = -(-sides // patch) if stride else sides // patch
            if rows * columns > 1 and 0 <= vector.shape[0] - rows * columns <= _MOST_LEADING_TOKENS:
                return (rows, columns), _even(np.full(2, patch))
    return None


def _even(stride: np.ndarray) -> Spacing:
    return Spacing((stride - 1) / 2, stride)


def _enlarging(n_cells: int, first: float, stride: float, side: int, length: int) -> np.ndarray:
    """The (length, cells) weights that spread one axis's cells over a side of the image."""
    pixels = (np.arange(length) + 0.5) * side / length - 0.5
    distances = (pixels[:, None] - first) / stride - np.arange(n_cells)
    squares = (distances / _BLUR) ** 2
    weights = np.exp((squares.min(axis=1, keepdims=True) - squares) / 2)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
