"""Writes an ONNX graph, one operation or one compiled graph at a time."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..errors import StackfoldError
from .runtime import Weights

OPSETS = {"": 20, "ai.onnx.ml": 3, "com.microsoft": 1}
_IR_VERSION = 9
#: Protocol buffers stop at 2 GB. The rest is room for the operations.
MAX_WEIGHT_BYTES = 2**31 - 2**24
_LEAST_OUTSIDE_BYTES = 2**20

#: The name of a tensor in the graph, or a constant.
Operand = str | np.ndarray | float | Sequence[int]


class Graph:
    """An ONNX graph under construction. Tensors are referred to by name.

    Args:
        prefix: starts the name of each result, to keep it apart from those of another graph.
        outside: takes the large constants, which the graph then only names. Every step from a
            constant to a running graph copies it, which a large network has no memory for.

    Example:
        graph = Graph()
        y = graph.op("Mul", graph.op("Relu", "x"), 2.0)
        model = graph.model([tensor("x", np.float32, ["N", 4])], [tensor(y, np.float32)])
    """

    def __init__(self, prefix: str = "", outside: Weights | None = None) -> None:
        self._prefix, self._outside = prefix, outside
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, onnx.TensorProto] = {}

    def op(self, kind: str, *operands: Operand, name: str = "", **attributes: Any) -> str:
        """Add an operation, and return the name of its result.

        Operands that are not names become float32 or int64 constants.
        """
        name = name or f"{self._prefix}{kind}_{len(self.nodes)}"
        inputs = [x if isinstance(x, str) else self.constant(_standard(x)) for x in operands]
        self.nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def cast(self, x: str, dtype: type | np.dtype) -> str:
        return self.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def constant(self, array: np.ndarray) -> str:
        """Store an array in its own type. It is named by content, so equal ones are stored once."""
        content = array.tobytes()
        name = f"{hashlib.sha256(content).hexdigest()[:20]}_{array.dtype}{list(array.shape)}"
        if self._outside is not None and array.nbytes >= _LEAST_OUTSIDE_BYTES:
            self._outside[name] = np.ascontiguousarray(array)
            self.constants[name] = onnx.TensorProto(
                name=name,
                dims=array.shape,
                data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
                data_location=onnx.TensorProto.EXTERNAL,
                external_data=[onnx.StringStringEntryProto(key="location", value=name)],
            )
        elif name not in self.constants:
            self.constants[name] = numpy_helper.from_array(array, name)
        return name

    def inline(self, graph: bytes, *inputs: str) -> list[str]:
        """Splice in a compiled graph, applied to `inputs`, and return the names of its outputs."""
        source = onnx.load_model_from_string(graph).graph
        names = {value.name: name for value, name in zip(source.input, inputs, strict=True)}
        names |= {stored.name: self.constant(read(stored)) for stored in source.initializer}
        prefix = f"{self._prefix}part{len(self.nodes)}/"

        def renamed(name: str) -> str:
            # An empty name stands for an optional operand that is left out.
            return name and names.get(name, prefix + name)

        for node in all_nodes(source):
            node.name = ""
            node.input[:] = map(renamed, list(node.input))
            node.output[:] = map(renamed, list(node.output))
            for body in _bodies(node):
                for value in (*body.input, *body.output, *body.value_info):
                    value.name = renamed(value.name)
                for stored in body.initializer:
                    stored.name = renamed(stored.name)
        for node in source.node:
            # A copy, since a view would keep the source's weights in memory.
            self.nodes.append(onnx.NodeProto())
            self.nodes[-1].CopyFrom(node)
        return [renamed(value.name) for value in source.output]

    def prune(self, outputs: Sequence[onnx.ValueInfoProto]) -> None:
        """Drop the operations and constants that these outputs do not need."""
        needed, kept = {output.name for output in outputs}, []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.output):
                kept.append(node)
                inner = all_nodes(onnx.GraphProto(node=[node]))
                needed.update(name for each in inner for name in each.input)
        self.nodes = kept[::-1]
        self.constants = {name: value for name, value in self.constants.items() if name in needed}

    def model(
        self, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[onnx.ValueInfoProto]
    ) -> onnx.ModelProto:
        graph = helper.make_graph(self.nodes, "stackfold", inputs, outputs)
        domains = {"", *(node.domain for node in all_nodes(graph))}
        opsets = [helper.make_opsetid(domain, OPSETS[domain]) for domain in sorted(domains)]
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="stackfold"
        )
        # Added last, because each helper above copies all that it is given.
        for constant in self.constants.values():
            model.graph.initializer.add().CopyFrom(constant)
        return model


def tensor(
    name: str, dtype: type | np.dtype, shape: Sequence[int | str] | None = None
) -> onnx.ValueInfoProto:
    """Declare an input or output. A string in `shape` names a length that may vary."""
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, shape)


def with_weights(graph: bytes, outside: Weights) -> bytes:
    """The graph by itself, with the constants that it names moved into it from `outside`."""
    model = onnx.load_model_from_string(graph)
    for stored in model.graph.initializer:
        if stored.name in outside:
            stored.CopyFrom(numpy_helper.from_array(outside.pop(stored.name), stored.name))
    return model.SerializeToString()


def read(stored: onnx.TensorProto, outside: Weights | None = None) -> np.ndarray:
    """A constant's value. It is never fetched from another file, as ONNX would allow."""
    if outside and stored.name in outside:
        return outside[stored.name]
    if stored.data_location == onnx.TensorProto.EXTERNAL:
        raise StackfoldError(
            "A network in this model refers to another file, which stackfold never writes. "
            "Use an intact copy of the model, or train it again."
        )
    return numpy_helper.to_array(stored)


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """Every operation, including those inside loops and branches."""
    for node in graph.node:
        yield node
        for body in _bodies(node):
            yield from all_nodes(body)


def _bodies(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _standard(value: Operand) -> np.ndarray:
    array = np.asarray(value)
    return array.astype(np.float32 if array.dtype.kind == "f" else np.int64, copy=False)
