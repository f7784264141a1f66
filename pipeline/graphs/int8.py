"""Rewrites a graph's matrix products and convolutions to work on 8-bit integers.

A product scales each token (each row of its input) by that token's own range, as the graph runs.
One scale for a whole tensor would be a little faster, but a few tokens of a transformer carry huge
values and would round all the others to nothing. It would also tie a result to the rest of its
batch. The runtime's fast convolutions need their scales beforehand, so those are calibrated.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from .builder import Graph, all_nodes, read
from .runtime import Weights

#: The lowest and highest value that each tensor is expected to take.
Ranges = Mapping[str, tuple[float, float]]

# Seven bits. Without VNNI, a CPU adds two products of bytes in 16 bits, and 2 * 255 * 64 just fits.
_MAX_WEIGHT = 64
# With fewer channels, rounding the input costs more than the integers save.
_MIN_CHANNELS = {"MatMul": 64, "Conv": 16}
_GELU_MINIMUM = -0.171
_TINY = 1e-20


@dataclass(frozen=True)
class Site:
    """A MatMul or Conv that could run in int8, and the nodes after it that would merge into it."""

    node: onnx.NodeProto
    n_weights: int
    result: str
    batch_norm: onnx.NodeProto | None = None

    @property
    def source(self) -> str:
        return self.node.input[0]


def find_sites(graph: onnx.GraphProto, kind: str) -> list[Site]:
    """The nodes of a kind, "MatMul" or "Conv", that would gain from int8, in order."""
    shapes = {c.name: c.dims for c in graph.initializer if c.data_type == onnx.TensorProto.FLOAT}
    uses = Counter(name for node in all_nodes(graph) for name in node.input)
    uses.update(output.name for output in graph.output)
    only_user = {name: node for node in graph.node for name in node.input if uses[name] == 1}

    def following(name: str, op_type: str) -> onnx.NodeProto | None:
        node = only_user.get(name)
        return node if node and node.op_type == op_type and has_weights(node) else None

    def has_weights(node: onnx.NodeProto) -> bool:
        return all(name in shapes for name in node.input[1:])

    sites = []
    for node in _after_first_layer(graph):
        if node.op_type != kind or not has_weights(node):
            continue
        shape = shapes[node.input[1]]
        if len(shape) != (4 if kind == "Conv" else 2) or min(shape[:2]) < _MIN_CHANNELS[kind]:
            continue
        last, batch_norm = node, None
        if kind == "Conv":
            batch_norm = following(node.output[0], "BatchNormalization")
            last = batch_norm or node
            # Bytes whose range starts at zero are rectified already.
            last = following(last.output[0], "Relu") or last
        sites.append(Site(node, int(np.prod(shape)), last.output[0], batch_norm))
    return sites


def _after_first_layer(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The layer that reads the pixels stays exact, or faint images would lose their contrast."""
    learned: set[str] = set()
    nodes = []
    for node in graph.node:
        if not learned.isdisjoint(node.input):
            nodes.append(node)
        elif node.op_type not in _MIN_CHANNELS:
            continue
        learned.update(node.output)
    return nodes


def rewrite(
    source: onnx.GraphProto, sites: Sequence[Site], ranges: Ranges, outside: Weights
) -> bytes:
    """The graph with these sites in int8. Convolutions need the ranges of both their ends."""
    writer = _Writer(source, sites, ranges, outside)
    for node in source.node:
        writer.add(node)

    writer.prune(source.output)
    return writer.model(source.input, source.output).SerializeToString()


class _Writer(Graph):
    """Copies a graph, node by node. What the int8 nodes replace is left unused, to be pruned."""

    def __init__(
        self, source: onnx.GraphProto, sites: Sequence[Site], ranges: Ranges, outside: Weights
    ) -> None:
        super().__init__("int8/", outside)
        self.constants |= {constant.name: constant for constant in source.initializer}
        self._sites = {site.result: site for site in sites}
        self._ranges = ranges
        self._after_gelu = {node.output[0] for node in source.node if node.op_type == "Gelu"}
        self._rectified = {n.input[0]: n.output[0] for n in source.node if n.op_type == "Relu"}
        #: For each tensor that is rounded already: its bytes, their scale, and the byte for zero.
        self._bytes: dict[str, tuple[str, str, str]] = {}

    def add(self, node: onnx.NodeProto) -> None:
        site = self._sites.get(node.output[0])
        if site and site.node.op_type == "MatMul":
            self._product(site)
        elif site:
            self._convolution(site)
        elif node.op_type == "BatchNormalization" and self._feeds_convolution(node):
            # Int8 convolutions run with channels last, which only plain arithmetic can follow.
            scale, shift = (part[:, None, None] for part in self._as_affine(node))
            self.op("Add", self.op("Mul", node.input[0], scale), shift, name=node.output[0])
        else:
            self.nodes.append(node)

    def _feeds_convolution(self, batch_norm: onnx.NodeProto) -> bool:
        result = batch_norm.output[0]
        has_weights = all(name in self.constants for name in batch_norm.input[1:])
        return has_weights and self._rectified.get(result, result) in self._ranges

    def _product(self, site: Site) -> None:
        if site.source not in self._bytes:
            self._bytes[site.source] = self._round_tokens(site.source)
        tokens, token_scale, zero = self._bytes[site.source]
        kernel, kernel_scale = _round_kernel(self._read(site.node.input[1]), output_axis=1)
        operands = (tokens, self.constant(kernel), 1.0, kernel_scale, zero)
        y = self.op("MatMulIntegerToFloat", *operands, domain="com.microsoft")
        self.op("Mul", y, token_scale, name=site.result)

    def _round_tokens(self, x: str) -> tuple[str, str, str]:
        op = self.op
        highest = op("ReduceMax", x, (-1,))
        if x in self._after_gelu:
            # Its values are never far below zero, so most bytes can go to the positive ones.
            zero = 32
            scale = op("Max", op("Div", highest, 255.0 - zero), -_GELU_MINIMUM / zero)
        else:
            zero = 128
            scale = op(
                "Div", op("Max", highest, op("Neg", op("ReduceMin", x, (-1,))), _TINY), 127.0
            )
        zero_byte = self.constant(np.array(zero, np.uint8))
        # QuantizeLinear takes a scale for each index of one axis, so the tokens go along one.
        scales = op("Reshape", scale, (-1,))
        zeros = op("Expand", zero_byte, op("Shape", scales))
        tokens = op("QuantizeLinear", op("Flatten", x, axis=-1), scales, zeros, axis=0)
        return op("Reshape", tokens, op("Shape", x)), scale, zero_byte

    def _convolution(self, site: Site) -> None:
        kernel, *biases = map(self._read, site.node.input[1:])
        bias = biases[0] if biases else np.zeros(len(kernel), np.float32)
        if site.batch_norm:
            scale, shift = self._as_affine(site.batch_norm)
            kernel, bias = kernel * scale[:, None, None, None], bias * scale + shift

        if site.source not in self._bytes:
            grid = self._grid(site.source)
            self._bytes[site.source] = (self.op("QuantizeLinear", site.source, *grid), *grid)
        x = self._bytes[site.source]
        input_scale = self._read(x[1])
        # The bias counts in steps of both scales, and must fit 32 bits even if weights vanish.
        kernel, kernel_scale = _round_kernel(kernel, 0, np.abs(bias) / input_scale / 2**30)
        steps = self.constant(np.rint(bias / input_scale / kernel_scale).astype(np.int32))
        weights = (self.constant(kernel), kernel_scale, self.constant(np.array(0, np.int8)))
        grid = self._grid(site.result)
        y = self.op("QLinearConv", *x, *weights, *grid, steps)
        self.nodes[-1].attribute.extend(site.node.attribute)
        self._bytes[site.result] = (y, *grid)
        self.op("DequantizeLinear", y, *grid, name=site.result)

    def _grid(self, name: str) -> tuple[str, str]:
        """The scale and the byte for zero that cover a tensor's range."""
        lowest, highest = self._ranges[name]
        lowest, highest = min(lowest, 0), max(highest, 0)
        scale = max((highest - lowest) / 255, _TINY)
        zero = np.array(round(-lowest / scale), np.uint8)
        return self.constant(np.array(scale, np.float32)), self.constant(zero)

    def _as_affine(self, batch_norm: onnx.NodeProto) -> tuple[np.ndarray, np.ndarray]:
        gamma, beta, mean, variance = map(self._read, batch_norm.input[1:])
        epsilon = next((a.f for a in batch_norm.attribute if a.name == "epsilon"), 1e-5)
        scale = gamma / np.sqrt(variance + epsilon)
        return scale, beta - mean * scale

    def _read(self, name: str) -> np.ndarray:
        return read(self.constants[name], self._outside)


def _round_kernel(
    kernel: np.ndarray, output_axis: int, min_scale: np.ndarray | float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """Integer weights, and a scale for each output channel."""
    others = tuple(axis for axis in range(kernel.ndim) if axis != output_axis)
    largest = np.maximum(kernel.max(others), -kernel.min(others))
    scale = np.maximum(largest / _MAX_WEIGHT, min_scale).clip(min=_TINY)
    scaled = kernel / np.expand_dims(scale, others)
    return np.rint(scaled, out=scaled).astype(np.int8), scale
