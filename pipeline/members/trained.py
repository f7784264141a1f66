"""A trained member: one trunk, and a tail and a head for each fold."""

import threading
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from .. import learners
from ..backbones import BackboneSpec
from ..graphs.runtime import Session
from ..learners.base import Model
from ..learners.neighbours import Neighbours
from ..learners.ops import NUMPY
from ..store.model import NEIGHBOURS, MemberFiles
from ..store.tensors import Arrays, as_array, prefixed, under
from .device import Device
from .trunks import Forward, Trunk, build_network, open_trunk, pooled_features, runs_in_keras

_TIMED_PREDICTIONS = 3


@dataclass(frozen=True)
class FoldModel:
    """What one fold trained."""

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
    def read(cls, files: MemberFiles, fold: int) -> Self:
        arrays = files.fold(fold).read()
        head = learners.get(files.record.head, files.record.task).restore(under("head", arrays))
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


class TrainedMember:
    """Loads each fold once. It is safe to call from several threads.

    `spec` is needed only for a `KerasMember`, and `trunk` only saves opening it again.
    """

    def __init__(
        self,
        files: MemberFiles,
        device: Device,
        batch_size: int,
        spec: BackboneSpec | None = None,
        trunk: Trunk | None = None,
    ) -> None:
        self.record = record = files.record
        self._trunk = trunk or open_trunk(files, spec, device, batch_size)
        folds = [FoldModel.read(files, fold) for fold in range(record.n_folds)]
        self.heads = tuple(fold.head for fold in folds)
        self.neighbours = folds[0].neighbours
        self.in_keras = in_keras = runs_in_keras(record, device)
        self._lock = threading.Lock() if in_keras else nullcontext()
        self._tails: list[Forward | None] = []
        network = None
        for fold in folds:
            if record.depth == "head":
                self._tails.append(None)
            elif not in_keras:
                self._tails.append(Session(fold.tail_graph))
            else:
                # A user's model may not be clonable, so a whole network is built for each fold.
                if network is None or record.depth == "full":
                    network = build_network(record, spec, device)
                network.assign(fold.tail_weights)
                tail = network.tail if record.depth == "full" else network.copy_of_tail()
                self._tails.append(network.runner(tail, batch_size))

    def predict(self, pixels: np.ndarray) -> MemberOutput:
        """The folds share one trunk pass."""
        with self._lock:
            activations = self._trunk(pixels)
            features = [pooled_features(activations, tail) for tail in self._tails]
        return self.classify(features)

    def classify(self, features: Sequence[np.ndarray]) -> MemberOutput:
        """From each fold's (images, width) pooled features."""
        by_fold = [head.predict_proba(x) for head, x in zip(self.heads, features, strict=True)]
        if self.neighbours is None:
            return MemberOutput(np.array(by_fold, np.float32))
        embeddings = self.neighbours.embed(NUMPY, features[0])
        distances = self.neighbours.distance(NUMPY, embeddings).ravel()
        return MemberOutput(np.array(by_fold, np.float32), embeddings.astype(np.float32), distances)

    def measure_latency(self) -> float:
        """The milliseconds that one image takes on this machine, once the member is loaded."""
        pixels = np.full((1, *self.record.image_size, 3), 128, dtype=np.uint8)
        seconds = []
        for _ in range(_TIMED_PREDICTIONS):
            started = time.perf_counter()
            self.predict(pixels)
            seconds.append(time.perf_counter() - started)
        return 1000 * float(np.median(seconds))
