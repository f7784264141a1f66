"""Makes a compiled trunk or tail also tell what each position adds to its features.

A graph's features are several vectors side by side, and each comes from a pool: a mean over
positions, or attention with one query, as of a class token. For each position, the pool's result is
moved a little towards that position's value, and goes through a copy of the layers that follow the
pool. Graphs run on one image at a time, so the positions can take the place of the batch.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper

from ...graphs.builder import Graph, read, tensor
from ...graphs.runtime import Session

# Small enough to follow the slope of the later layers, and large enough to outweigh int8 rounding.
_STEP = 0.1
_WINDOWS = ("Conv", "QLinearConv", "MaxPool", "AveragePool")


class Spacing(NamedTuple):
    """Where a feature map's cells are centred, as (y, x) in pixels from the first pixel."""

    first: np.ndarray
    stride: np.ndarray


PIXELS = Spacing(np.zeros(2), np.ones(2))


class Vector(NamedTuple):
    """One of the vectors that make up the features."""

    #: (views, positions, width): what the vector would gain if all positions were like that one.
    changes: np.ndarray
    #: (rows, columns) for a feature map, (tokens,) for a sequence, and () if no pool was found.
    shape: tuple[int, ...]
    spacing: Spacing


class UnpooledGraph:
    """Gives a graph's usual outputs, and the `Vector`s of one of them, in one pass.

    Args:
        features: the index of the output that holds the features, if there is such an output.
        start: the spacing of the graph's input.
    """

    def __init__(self, graph: bytes, features: int, start: Spacing = PIXELS) -> None:
        model = onnx.load_model_from_string(graph)
        source, added = _Source(model.graph), Graph(prefix="unpooled/")
        names = [output.name for output in model.graph.output]
        self._n_outputs = len(names)
        #: That of the first output, from which a tail goes on.
        self.spacing = source.spacing(names[0], start)
        self._spacings: list[Spacing] = []
        for vector in source.vectors(names[features]) if features < len(names) else []:
            pool = source.pool_of(vector)
            if pool is None:
                changes, shape = added.op("Mul", vector, 0.0), added.op("Shape", vector, end=0)
            else:
                changes, shape = _unpool(added, source, pool, vector)
            self._spacings.append(source.spacing(pool.input[0], start) if pool else start)
            model.graph.output.append(tensor(added.op("Unsqueeze", changes, (0,)), np.float32))
            model.graph.output.append(tensor(added.op("Unsqueeze", shape, (0,)), np.int64))
        model.graph.node.extend(added.nodes)
        model.graph.initializer.extend(
            constant for name, constant in added.constants.items() if name not in source.constants
        )
        self._session = Session(model.SerializeToString())

    def __call__(self, views: np.ndarray) -> tuple[list[np.ndarray], list[Vector]]:
        outputs = self._session(views)
        added = outputs[self._n_outputs :]
        return outputs[: self._n_outputs], [
            Vector(changes, tuple(shape[0].tolist()), spacing)
            for changes, shape, spacing in zip(added[::2], added[1::2], self._spacings, strict=True)
        ]


class _Source:
    """Reads a graph backwards from its outputs."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.nodes = list(graph.node)
        self.constants = {constant.name: constant for constant in graph.initializer}
        self._makers = {name: node for node in self.nodes for name in node.output}

    def lineage(self, name: str) -> list[onnx.NodeProto]:
        """The node that makes a tensor, the one that makes its first operand, and so on."""
        found = []
        while node := self._makers.get(name):
            found.append(node)
            name = node.input[0] if node.input else ""
        return found

    def ancestors(self, name: str) -> list[onnx.NodeProto]:
        """All nodes that a tensor depends on, from first to last."""
        needed, found = {name}, []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.output):
                needed.update(node.input)
                found.append(node)
        return found[::-1]

    def vectors(self, output: str) -> Sequence[str]:
        last = next(node for node in self.lineage(output) if node.op_type != "Identity")
        return list(last.input) if last.op_type == "Concat" else [output]

    def pool_of(self, vector: str) -> onnx.NodeProto | None:
        """The node that takes the positions away. For attention, its weighted sum."""
        lineage = self.lineage(vector)
        for index, node in enumerate(lineage):
            if node.op_type == "Softmax":
                return self._last_attention(vector)
            if not self.pooled_axes(node):
                continue
            before = lineage[index + 1 :]
            if not self._is_first_token(next((n for n in before if n.op_type != "Add"), node)):
                return node
            # A class token has attention of its own only in a block that computes nothing else.
            return self._last_attention(vector) if before[0].op_type == "Add" else None
        return None

    def pooled_axes(self, node: onnx.NodeProto) -> list[int]:
        """Those over which a node takes the mean, if they are positions."""
        if node.op_type == "GlobalAveragePool":
            return [2, 3]
        axes = self._constant(node, 1) if node.op_type == "ReduceMean" else []
        return axes if axes in ([1], [1, 2], [2, 3]) else []

    def spacing(self, name: str, start: Spacing) -> Spacing:
        """Padding on both sides, or none, shifts a map by up to a cell from an even grid."""
        first, stride = start
        for node in reversed(self.lineage(name)):
            if node.op_type in _WINDOWS:
                reach = (_pair(node, "kernel_shape", 1) - 1) * _pair(node, "dilations", 1)
                first = first + stride * (reach / 2 - _pair(node, "pads", 0))
                stride = stride * _pair(node, "strides", 1)
            elif node.op_type == "Pad" and len(pads := self._constant(node, 1)) == 8:
                # Of the first four, the channels' is 0, whether they come first or last.
                first = first - stride * (pads[1:3] if pads[1] else pads[2:4])
        return Spacing(first, stride)

    def _last_attention(self, vector: str) -> onnx.NodeProto | None:
        nodes = self.ancestors(vector)
        last = max((i for i, node in enumerate(nodes) if node.op_type == "Softmax"), default=0)
        return next((node for node in nodes[last:] if node.op_type == "MatMul"), None)

    def _is_first_token(self, node: onnx.NodeProto) -> bool:
        return node.op_type == "Slice" and self._constant(node, 2) == [1]

    def _constant(self, node: onnx.NodeProto, operand: int) -> Any:
        name = node.input[operand] if operand < len(node.input) else ""
        return read(self.constants[name]).tolist() if name in self.constants else []


def _pair(node: onnx.NodeProto, name: str, default: int) -> np.ndarray:
    values = (helper.get_attribute_value(a)[:2] for a in node.attribute if a.name == name)
    return np.array(next(values, [default] * 2))


def _unpool(graph: Graph, source: _Source, pool: onnx.NodeProto, vector: str) -> tuple[str, str]:
    """The (positions, width) changes of a vector, and the shape of the positions."""
    op, pooled = graph.op, pool.output[0]
    if axes := source.pooled_axes(pool):
        x = pool.input[0]
        shape = op("Gather", op("Shape", x), axes)
        x = op("Transpose", x, perm=(0, 2, 3, 1)) if axes == [2, 3] else x
        values = op("Reshape", x, op("Concat", (-1,), op("Shape", pooled, start=1), axis=0))
        towards = op("Sub", values, pooled)
    else:
        weights, values = pool.input
        shape = op("Shape", weights, start=-1)
        # Each head has its own values in a block, and all share them in an attention pool.
        in_block = source.lineage(weights)[0].op_type == "Softmax"
        weights = op("Transpose", weights, perm=(3, 1, 2, 0) if in_block else (2, 1, 0))
        values = op("Transpose", values, perm=(2, 1, 0, 3) if in_block else (1, 0, 2))
        weights = op("Mul", weights, graph.cast(shape, np.float32))
        towards = op("Mul", weights, op("Sub", values, pooled))

    copies = {pooled: op("Add", pooled, op("Mul", towards, _STEP))}
    for node in source.ancestors(vector):
        if not copies.keys().isdisjoint(node.input):
            copies |= {name: f"{copies[pooled]}/{name}" for name in node.output}
            copy = onnx.NodeProto(op_type=node.op_type, domain=node.domain)
            copy.attribute.extend(node.attribute)
            copy.input.extend(copies.get(name, name) for name in node.input)
            copy.output.extend(copies[name] for name in node.output)
            graph.nodes.append(copy)
    return op("Div", op("Sub", copies[vector], vector), _STEP), shape
