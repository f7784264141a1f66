"""A trained member, whatever its kind: it predicts, exports and explains."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np

from ..learners.base import Model
from ..learners.neighbours import Neighbours
from ..learners.ops import Ops, Tensor
from ..store.model import NEIGHBOURS, MemberFiles
from ..store.tensors import Arrays, as_array, prefixed, under
from .trunks import Trunk

_TIMED_PREDICTIONS = 4


@dataclass(frozen=True)
class FoldModel:
    """What one fold trained on pooled features."""

    head: Model
    #: The tail as Keras weights, and as an ONNX graph. Both are empty at `head` depth.
    tail_weights: Arrays
    tail_graph: bytes = b""
    #: Only the first fold has them.
    neighbours: Neighbours | None = None

    def arrays(self) -> Arrays:
        graph = {"graph": as_array(self.tail_graph)} if self.tail_graph else {}
        near = prefixed(NEIGHBOURS, self.neighbours.arrays()) if self.neighbours else {}
        return (
            prefixed("head", self.head.arrays())
            | prefixed("tail", self.tail_weights)
            | graph
            | near
        )

    @classmethod
    def restore(cls, arrays: Arrays, restore_head: Callable[[Arrays], Model]) -> Self:
        head = restore_head(under("head", arrays))
        graph = arrays["graph"].tobytes() if "graph" in arrays else b""
        return cls(
            head, under("tail", arrays), graph, Neighbours.restore(under(NEIGHBOURS, arrays))
        )


class MemberOutput(NamedTuple):
    #: Probabilities of shape (folds, images, classes).
    by_fold: np.ndarray
    #: (images, dimensions) and (images,), if the member has `Neighbours`.
    embeddings: np.ndarray | None = None
    distances: np.ndarray | None = None


class Networks(Protocol):
    """An export format's way to apply a member's networks."""

    def mirrored(self, pixels: Tensor) -> Tensor: ...

    def trunk(self, member: MemberFiles, views: Sequence[Tensor]) -> list[list[Tensor]]:
        """For each view, the trunk's outputs, rounded to float16 as in the cache."""

    def tail(self, member: MemberFiles, fold: FoldModel, cuts: Sequence[Tensor]) -> list[Tensor]:
        """For each view, the features that one fold's tail pools."""


class Exported(NamedTuple):
    #: Each fold's (images, classes) probabilities.
    by_fold: Sequence[Tensor]
    #: Adds the distance to the nearest training image, if the member can give it.
    distance: Callable[[], Tensor] | None = None


class Explained(NamedTuple):
    """One image's pass through a member."""

    output: MemberOutput
    #: From a class, a (height, width) and some folds to their map of that size over the whole
    #: frame. It is in logits, and positive where it favours the class.
    evidence: Callable[[int, tuple[int, int], Sequence[int]], np.ndarray]


class TrainedMember(ABC):
    """All folds share one pass through the trunk. It is safe to call from several threads."""

    def __init__(self, files: MemberFiles, trunk: Trunk) -> None:
        self.files, self.record, self.trunk = files, files.record, trunk

    def predict(self, pixels: np.ndarray) -> MemberOutput:
        """From uint8 pixels of shape (images, height, width, 3)."""
        return self.classify(self.trunk(pixels))

    @abstractmethod
    def classify(self, activations: Arrays) -> MemberOutput:
        """From the trunk's outputs, which may come from the cache."""

    def why_not_exportable(self, form: str) -> str:
        """A sentence, or nothing if it can be exported in this format."""
        return ""

    @abstractmethod
    def export(self, ops: Ops, networks: Networks, views: Sequence[Tensor]) -> Exported:
        """`predict` in an export's operations, from the pixels and, with `flips`, their mirror."""

    @property
    @abstractmethod
    def can_explain(self) -> bool:
        """The first call may take a moment, to prepare."""

    @abstractmethod
    def explain(self, pixels: np.ndarray) -> Explained:
        """From one image's (height, width, 3) pixels."""

    def measure_latency(self) -> float:
        """The milliseconds that one image takes on this machine, once the member is loaded."""
        pixels = np.full((1, *self.record.image_size, 3), 128, dtype=np.uint8)
        seconds = []
        for _ in range(_TIMED_PREDICTIONS):
            clock, busy = time.perf_counter(), time.process_time()
            self.predict(pixels)
            # On a busy machine the process's own time is truer. Windows may round it to zero.
            seconds.append(min(time.perf_counter() - clock, time.process_time() - busy or math.inf))
        return 1000 * min(seconds)
