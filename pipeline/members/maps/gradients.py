"""The gradient of a head's logits, by reverse-mode differentiation of its `Ops`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np

from ...learners.base import LogitModel
from ...learners.ops import NUMPY, Function, Ops

#: From the gradient of an operation's result to that of one of its arguments.
_Backward = Callable[[np.ndarray], np.ndarray]


def logit_gradient(
    head: LogitModel, features: np.ndarray, weights: Callable[[int], np.ndarray]
) -> np.ndarray:
    """The gradient of `logits @ weights(n_classes)` at one image's features, in their shape."""
    tape = _Tape()
    start = tape.record(features[None].astype(np.float64))
    logits = head.forward_logits(cast(Ops, tape), start)
    logits.gradient += weights(logits.value.size)
    for node in reversed(tape.nodes):
        for source, backward in node.sources:
            change = backward(node.gradient)
            is_broadcast = source.value.shape[1] == 1
            source.gradient += change.sum(axis=1, keepdims=True) if is_broadcast else change
    return start.gradient[0]


def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a @ b` without BLAS, whose threads spin afterwards and take the cores from the networks."""
    return np.einsum("...ij,...jk->...ik", a, b)


@dataclass
class _Node:
    value: np.ndarray
    gradient: np.ndarray
    sources: Sequence[tuple["_Node", _Backward]]


class _Tape:
    """The differentiable part of `Ops`, for one row."""

    def __init__(self) -> None:
        self.nodes: list[_Node] = []

    def record(self, value: np.ndarray, *sources: tuple[_Node | float, _Backward]) -> _Node:
        varying = [(x, backward) for x, backward in sources if isinstance(x, _Node)]
        self.nodes.append(_Node(value, np.zeros_like(value), varying))
        return self.nodes[-1]

    def apply(self, function: Function, x: _Node, *others: _Node | float) -> _Node:
        values = [x.value, *(y.value if isinstance(y, _Node) else y for y in others)]
        result, a, b = NUMPY.apply(function, *values), x.value, values[-1]
        rules: dict[Function, Sequence[_Backward]] = {
            "add": (np.positive, np.positive),
            "subtract": (np.positive, np.negative),
            "multiply": (lambda g: g * b, lambda g: g * a),
            "maximum": (lambda g: g * (a >= b), lambda g: g * (a < b)),
            "exp": (lambda g: g * result,),
            "log": (lambda g: g / a,),
            "sigmoid": (lambda g: g * result * (1 - result),),
            "softmax": (lambda g: result * (g - (g * result).sum()),),
        }
        return self.record(result, *zip((x, *others), rules[function], strict=True))

    def affine(self, x: _Node, scale: np.ndarray | float, shift: np.ndarray | float) -> _Node:
        return self.record(NUMPY.affine(x.value, scale, shift), (x, lambda g: g * scale))

    def dense(self, x: _Node, kernel: np.ndarray, bias: np.ndarray) -> _Node:
        # In the kernel's own precision, since converting a large one costs more than the product.
        dtype = np.result_type(kernel, np.float32)
        result = product(x.value.astype(dtype), kernel).astype(np.float64) + bias
        return self.record(result, (x, lambda g: product(g.astype(dtype), kernel.T)))

    def columns(self, x: _Node, start: int, stop: int) -> _Node:
        margins = (0, 0), (start, x.value.shape[1] - stop)
        return self.record(x.value[:, start:stop], (x, lambda g: np.pad(g, margins)))

    def concatenate(self, parts: Sequence[_Node]) -> _Node:
        stops = np.cumsum([part.value.shape[1] for part in parts]).tolist()
        pieces = (
            partial(NUMPY.columns, start=stop - part.value.shape[1], stop=stop)
            for part, stop in zip(parts, stops, strict=True)
        )
        joined = np.hstack([part.value for part in parts])
        return self.record(joined, *zip(parts, pieces, strict=True))
