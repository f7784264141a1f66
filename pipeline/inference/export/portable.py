"""Rewrites graphs to standard operators and float arithmetic, with their weights stored small.

Runtimes round int8 activations differently, or lack the operators. Weights that are only stored as
integers or as float16 become the same floats everywhere, when the file is loaded.
"""

import numpy as np
import onnx

from ...graphs.builder import Graph, read

#: `graphs.int8` begins the name of each tensor that it adds like this.
_INT8 = "int8/"
_LEAST_WORTH_HALVING = 4096


def without_int8(graph: bytes) -> bytes:
    """A compiled trunk with its int8 products and convolutions computed in float32."""
    source = onnx.load_model_from_string(graph).graph
    writer = _FloatWriter(source)
    for node in source.node:
        writer.add(node)
    writer.prune(source.output)
    return writer.model(source.input, source.output).SerializeToString()


class _FloatWriter(Graph):
    """Undoes `graphs.int8`. The nodes that rounded the activations are left unused."""

    def __init__(self, source: onnx.GraphProto) -> None:
        super().__init__(prefix="float/")
        self.constants |= {constant.name: constant for constant in source.initializer}
        self._made_by = {name: node for node in source.node for name in node.output}

    def add(self, node: onnx.NodeProto) -> None:
        first = node.input[0] if node.input else ""
        before = self._made_by[first].op_type if first.startswith(_INT8) else ""
        if before == "MatMulIntegerToFloat":  # This node only undoes the scaling of its input.
            self._product(self._made_by[first], node.output[0])
        elif node.op_type == "DequantizeLinear" and before:
            self.op("Identity", first, name=node.output[0])
        elif node.op_type == "QLinearConv" and before:
            self._convolution(node)
        elif node.op_type == "QuantizeLinear" and self._is_calibrated(node):
            self._clipped(first, node.input[1], node.input[2], name=node.output[0])
        else:
            self.nodes.append(node)

    def _is_calibrated(self, rounding: onnx.NodeProto) -> bool:
        return rounding.output[0].startswith(_INT8) and rounding.input[1] in self.constants

    def _product(self, node: onnx.NodeProto, name: str) -> None:
        x, kernel, _, scale, _ = node.input
        while x.startswith(_INT8):
            x = self._made_by[x].input[0]
        self.op("MatMul", x, self.op("Mul", self.cast(kernel, np.float32), scale), name=name)

    def _convolution(self, node: onnx.NodeProto) -> None:
        x, input_scale, _, kernel, kernel_scale, _, scale, zero, steps = node.input
        scales = self._read(kernel_scale)
        weights = self.op("Mul", self.cast(kernel, np.float32), scales.reshape(-1, 1, 1, 1))
        y = self.op("Conv", x, weights, self._read(steps) * self._read(input_scale) * scales)
        self.nodes[-1].attribute.extend(node.attribute)
        self._clipped(y, scale, zero, name=node.output[0])

    def _clipped(self, x: str, scale: str, zero: str, name: str) -> None:
        """To the range of the bytes, which the heads were fitted on. It also stands for a ReLU."""
        lowest, highest = (np.array([0, 255]) - int(self._read(zero))) * self._read(scale)
        self.op("Clip", x, float(lowest), float(highest), name=name)

    def _read(self, name: str) -> np.ndarray:
        return read(self.constants[name])


def halve_weights(graph: Graph) -> None:
    """Store each large float32 matrix as float16."""
    nodes, graph.nodes = graph.nodes, []
    for name, constant in list(graph.constants.items()):
        is_large = len(constant.dims) > 1 and np.prod(constant.dims) >= _LEAST_WORTH_HALVING
        if is_large and constant.data_type == onnx.TensorProto.FLOAT:
            weights = read(graph.constants.pop(name))
            # A power of two changes no digit, and keeps the weights within float16's range.
            scale = 2.0 ** np.ceil(np.log2(np.abs(weights).max() + 1e-30) - 14)
            stored = graph.constant((weights / scale).astype(np.float16))
            widened = graph.op("Cast", stored, name=f"{name}/wide", to=onnx.TensorProto.FLOAT)
            graph.op("Mul", widened, float(scale), name=name)
    graph.nodes += nodes
