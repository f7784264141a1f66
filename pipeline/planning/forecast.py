"""How long a member will take on this machine, from a brief measurement of it."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np
from joblib import cpu_count

from ..data.dataset import Dataset
from ..data.images.decode import load_pixels
from ..graphs import runtime
from ..graphs.builder import Graph
from ..members.device import Device
from ..members.job import MemberJob, cache_key
from ..settings.schema import OWN_BACKBONE
from ..store.cache import ActivationCache
from ..utils.threads import in_threads

_PROBE_SECONDS = 0.3
# Work that runs on one core is given in seconds on a core of this many GFLOP/s.
_REFERENCE_CORE = 150.0
_START_SECONDS = {"head": 3.0, "tail": 8.0, "full": 30.0}
# A training step in Keras, against a forward pass in the runtime.
_TRAINING_COST = {"tail": 5.0, "full": 8.0}
_STEP_SECONDS = 0.01
# Real networks reach a small part of what a GPU does on one large product.
_GPU_EFFICIENCY = 0.05


@dataclass(frozen=True)
class Machine:
    device: Device
    gflops: float
    #: How much longer than the reference one core takes.
    slowness: float
    decode_seconds: float

    @classmethod
    def measure(cls, device: Device, images: Sequence[Path]) -> Self:
        sample = images[:: math.ceil(len(images) / 8)]
        started = time.perf_counter()
        list(in_threads(lambda path: load_pixels(path, (224, 224)), sample))
        decode_seconds = (time.perf_counter() - started) / len(sample)
        cpu = _cpu_gflops()
        gflops = cpu if device.kind == "cpu" else max(cpu, _GPU_EFFICIENCY * _gpu_gflops())
        return cls(device, gflops, _REFERENCE_CORE * cpu_count() / cpu, decode_seconds)

    def seconds_for(self, job: MemberJob) -> float:
        """For the job's unfinished folds, and the images that are not cached yet."""
        member, dataset, cost = job.record.settings, job.dataset, job.backbone.cost
        cached = ActivationCache(job.cache_root, cache_key(job.record, job.backbone, self.device))
        n_new = len(cached.missing(sample.digest for sample in dataset.samples))
        n_fitted = len(dataset.train) * (1 - 1 / dataset.n_folds)
        n_predicted = len(dataset.samples) - n_fitted

        per_gflop = math.prod(member.image_size) / 224**2 / self.gflops
        whole = cost.network * per_gflop
        tail = {"head": 0.0, "tail": cost.tail * per_gflop, "full": whole}[member.depth]
        serial, parallel = _START_SECONDS[member.depth], n_predicted * member.n_views * tail
        per_fold = _START_SECONDS["head"] if member.backbone == OWN_BACKBONE else 0.0
        if member.depth == "head" or member.head_start == "fitted":
            per_fold += _head_seconds(n_fitted, len(dataset.classes), member.head_learner)
        if member.depth != "head":
            per_fold += member.epochs * n_fitted / member.batch_size * _STEP_SECONDS
            parallel += member.epochs * n_fitted * tail * _TRAINING_COST[member.depth]
        return (
            n_new * (self.decode_seconds + member.n_views * whole)
            + len(job.folds) * (parallel + per_fold * self.slowness)
            + serial * self.slowness
        )

    def seconds_to_finish(self, dataset: Dataset) -> float:
        """For the meta-learner and the scores. Without a test set, every fold repeats them."""
        once = 1 + 6e-5 * len(dataset.train) * min(len(dataset.classes), 100)
        return (2 + once * (1 if len(dataset.test) else 1 + dataset.n_folds)) * self.slowness


def _head_seconds(n_rows: float, n_classes: int, learner: str) -> float:
    logistic = n_rows * (6e-4 + 3e-5 * n_classes)
    return logistic if learner == "logreg" else logistic + 4e-7 * n_rows * min(n_rows, 1500)


def _rate(work: Callable[[], object], gflop: float) -> float:
    work()
    started, repeats = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - started) < _PROBE_SECONDS:
        work()
        repeats += 1
    return repeats * gflop / elapsed


@cache
def _cpu_gflops() -> float:
    side, depth = 384, 12

    def products(graph: Graph, x: str) -> str:
        for _ in range(depth):
            x = graph.op("MatMul", x, np.eye(side))
        return x

    run, batch = runtime.compiled(products, (side, side)), np.ones((2 * cpu_count(), side, side))
    return _rate(lambda: run(batch), len(batch) * depth * 2e-9 * side**3)


@cache
def _gpu_gflops() -> float:
    from keras import ops

    side = 1024
    matrix = ops.eye(side, dtype="float32")
    return _rate(lambda: float(ops.sum(ops.matmul(matrix, matrix))), 2e-9 * side**3)
