"""How fast this machine is, from briefly timing the operations that networks are made of."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from ..graphs.builder import Graph, tensor
from ..graphs.runtime import Session
from ..members.device import Device
from ..utils.threads import n_cores

_PROBE_SECONDS = 0.06
# The shape of a product in a typical network, and how many of them a probe chains.
_ROWS, _WIDTH, _DEPTH = 196, 512, 8
# Real networks reach a small part of what a GPU does on one large product.
_GPU_EFFICIENCY = 0.05


@dataclass(frozen=True)
class Speed:
    """The seconds that one operation takes while all cores, or the GPU, are at work."""

    float_multiply_add: float
    int8_multiply_add: float
    #: A normalisation, an activation and a sum, on one value.
    elementwise: float
    #: One turn of a plain Python loop, which is what building and importing go by.
    python_step: float


@cache
def measure(device: Device) -> Speed:
    if device.kind == "gpu":
        product = _gpu_multiply_add(device) / _GPU_EFFICIENCY
        return Speed(product, product, 0.0, _python_step())
    n_values = _ROWS * _WIDTH * _DEPTH
    return Speed(
        _seconds_an_item(_float_product) / (n_values * _WIDTH),
        _seconds_an_item(_int8_product) / (n_values * _WIDTH),
        _seconds_an_item(_elementwise) / n_values,
        _python_step(),
    )


def _float_product(graph: Graph, x: str) -> str:
    return graph.op("MatMul", x, np.eye(_WIDTH))


def _int8_product(graph: Graph, x: str) -> str:
    weights = graph.constant(np.eye(_WIDTH, dtype=np.int8))
    return graph.op("DynamicQuantizeMatMul", x, weights, np.ones(_WIDTH), domain="com.microsoft")


def _elementwise(graph: Graph, x: str) -> str:
    return graph.op("Add", x, graph.op("Gelu", graph.op("LayerNormalization", x, np.ones(_WIDTH))))


def _seconds_an_item(step: Callable[[Graph, str], str]) -> float:
    graph, x = Graph(), "input"
    for _ in range(_DEPTH):
        x = step(graph, x)
    model = graph.model(
        [tensor("input", np.float32, ["N", _ROWS, _WIDTH])], [tensor(x, np.float32)]
    )
    session = Session(model.SerializeToString())
    batch = np.random.default_rng(0).random((4 * n_cores(), _ROWS, _WIDTH), np.float32)
    return _quickest(lambda: session(batch)) / len(batch)


def _python_step() -> float:
    steps = 20_000
    return _quickest(lambda: sum(len(str(step)) for step in range(steps))) / steps


def _gpu_multiply_add(device: Device) -> float:
    side = 2048
    with device.scope():
        from keras import ops

        matrix = ops.eye(side, dtype="float16")
        return _quickest(lambda: float(ops.max(ops.matmul(matrix, matrix)))) / side**3


def _quickest(work: Callable[[], object]) -> float:
    """The first call is left out, since it also sets things up."""
    work()
    seconds: list[float] = []
    while sum(seconds) < _PROBE_SECONDS or len(seconds) < 2:
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return min(seconds)
