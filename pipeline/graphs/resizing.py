"""Makes a compiled trunk take images of another size, without Keras.

Only the start of a trunk depends on the size: the scaling of the pixels and, in a transformer,
their cutting into patches and the patches' positions. That part is written anew.
"""

import math
from collections.abc import Callable

import numpy as np
import onnx

from .builder import Graph, read, tensor
from .values import Value

Size = tuple[int, int]


def resized(
    trunk: bytes, image_size: Size, network_size: Size, positions: Callable[[], np.ndarray]
) -> bytes:
    """The graph that translating the same network at these sizes would give.

    Args:
        trunk: one that does not shrink its input.
        positions: gives a transformer's bias for each token at `network_size`.
    """
    source = onnx.load_model_from_string(trunk).graph
    graph, nodes = Graph(prefix="resized/"), list(source.node)
    graph.constants |= {constant.name: constant for constant in source.initializer}

    x = Value(graph, "input", (*image_size, 3))
    x = x if network_size == image_size else x.resized(network_size)
    scale, shift = (read(graph.constants[node.input[1]])[0] for node in nodes[:2])
    x, n_replaced = x.affine(scale, shift).last(), 2
    first = next(node for node in nodes if node.op_type in ("Conv", "MatMul"))
    if first.op_type == "MatMul":
        kernel, bias = first.input[1], positions()
        x = _patches(x, math.isqrt(graph.constants[kernel].dims[0] // 3), len(bias))
        x, n_replaced = x.op("MatMul", kernel).op("Add", bias), nodes.index(first) + 2
    graph.op("Identity", x.name, name=nodes[n_replaced - 1].output[0])
    graph.nodes += nodes[n_replaced:]

    outputs = [tensor(output.name, np.float32) for output in source.output]
    graph.prune(outputs)
    return graph.model(
        [tensor("input", np.float32, ["N", *image_size, 3])], outputs
    ).SerializeToString()


def _patches(x: Value, side: int, n_tokens: int) -> Value:
    """As a transformer's `embed` cuts them, with a blank one first for any class token."""
    height, width, _ = x.shape
    rows, columns = math.ceil(height / side), math.ceil(width / side)
    x = x.op("Pad", (0, 0, 0, 0, 0, -height % side, -width % side, 0))
    x = x.reshape(rows, side, columns, 3 * side).op("Transpose", perm=(0, 1, 3, 2, 4))
    x = x.reshape(rows * columns, 3 * side * side)
    return x.op("Pad", (0, n_tokens - rows * columns, 0, 0, 0, 0))
