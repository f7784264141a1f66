"""Counts the arithmetic in a Keras network, from which the time that it takes is forecast."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..store.files import DamagedFile
from ..store.tensors import TensorFile
from ..utils.hashing import fingerprint
from .device import CPU
from .job import MemberJob
from .trunks import build_network

if TYPE_CHECKING:
    from .network import Network


@dataclass(frozen=True)
class Work:
    """One forward pass of one image."""

    multiply_adds: float = 0
    #: The values that layers with weights put out. Each also passes some cheap operations.
    values: float = 0
    weights: float = 0
    layers: float = 0

    def __add__(self, other: "Work") -> "Work":
        return Work(*np.add(list(vars(self).values()), list(vars(other).values())).tolist())

    def scaled(self, area: float) -> "Work":
        return Work(self.multiply_adds * area, self.values * area, self.weights, self.layers)


@dataclass(frozen=True)
class Workload:
    """A network's work before and after its cut, and the number of its pooled features."""

    before_cut: Work
    after_cut: Work
    n_features: int


def workload_of(job: MemberJob) -> Workload:
    """It is counted once for each architecture, at any size, and then comes from the cache."""
    if job.record.kind != "own":
        with suppress(DamagedFile):
            return _restored(_cached(job).read(), job)
    counts = count_and_cache(job, build_network(job.record, job.spec, CPU))
    return _restored(counts, job)


def count_and_cache(job: MemberJob, network: "Network") -> dict[str, np.ndarray]:
    body = network.body
    has_cut = any(layer.name == network.spec.tail_cut for layer in body.layers)
    late = network.layers_after_cut() if has_cut else []
    parts = [[layer for layer in body.layers if (layer in late) is side] for side in (False, True)]
    totals = [sum((work for layer in part for work in _count(layer)), Work()) for part in parts]
    counts = {
        "work": np.array([list(asdict(total).values()) for total in totals]),
        "shape": np.array(
            [math.prod(job.record.network_size), sum(x.shape[-1] for x in body.outputs)]
        ),
    }
    if job.record.kind != "own":
        _cached(job).write(counts, sync=False)
    return counts


def _restored(counts: dict[str, np.ndarray], job: MemberJob) -> Workload:
    n_pixels, n_features = counts["shape"].tolist()
    area = math.prod(job.record.network_size) / n_pixels
    before, after = (Work(*row).scaled(area) for row in counts["work"].tolist())
    return Workload(before, after, n_features)


def _cached(job: MemberJob) -> TensorFile:
    assert job.spec is not None
    return job.cache.model_file(fingerprint(job.spec.tail_cut), job.spec.architecture_digest())


def _count(layer: Any) -> Iterator[Work]:
    if hasattr(layer, "layers"):  # A model inside the model.
        for inner in layer.layers:
            yield from _count(inner)
        return
    yield Work(weights=sum(math.prod(variable.shape) for variable in layer.weights), layers=1)
    kernels = sum(math.prod(v.shape) for v in layer.weights if v.name == "kernel")
    with suppress(AttributeError):  # A layer of a subclassed model does not know its shapes.
        positions, width = math.prod(layer.output.shape[1:-1]), layer.output.shape[-1]
        if hasattr(layer, "num_heads"):
            # Half of the kernels make the keys and values, of which there may be more than queries.
            inputs = layer.input if isinstance(layer.input, list) else [layer.input]
            keys = max(x.shape[1] for x in inputs)
            products = kernels * (positions + keys) / 2 + 2 * positions * keys * width
            yield Work(
                products, 2 * (positions + keys) * width + layer.num_heads * positions * keys
            )
        elif kernels:
            yield Work(kernels * positions, positions * width)
