"""Compiles a Keras model to an ONNX graph, and holds the graph to Keras's own output.

The general converters trace through TensorFlow, take half a minute a network, and break up the
operations that a runtime has fast kernels for. This translates layer by layer instead.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from ..errors import first_line
from .builder import MAX_WEIGHT_BYTES, Graph, tensor, with_weights
from .layers import LAYERS, activate
from .quantise import quantise
from .runtime import Session, Weights
from .values import Untranslatable, Value, require

__all__ = ["Untranslatable", "compile_model"]

# As a share of an output's length. On a CPU the two agree a thousand times more closely, but on a
# GPU Keras multiplies float32 numbers with only ten bits of their fraction.
_TOLERANCE = 0.01


def compile_model(
    model: keras.Model, example: np.ndarray | None = None, int8: bool = False
) -> bytes:
    """The model as it predicts with its present weights, serialised for `runtime.Session`.

    Args:
        model: a float32 functional model with one input, of a fixed shape.
        example: a small, realistic batch to check the graph on. The default is seeded noise.
        int8: whether to `quantise` it, which suits only a trunk.

    Returns:
        A graph with Keras's shapes at both ends. Equal models give equal bytes.

    Raises:
        Untranslatable: a layer or option has no translation, or the outputs differ from Keras's.
    """
    inputs = getattr(model, "inputs", None) or []
    if len(inputs) != 1 or None in inputs[0].shape[1:]:
        raise Untranslatable(
            f"The model '{model.name}' must be built from one keras.Input of a fixed shape."
        )
    if 4 * sum(math.prod(variable.shape) for variable in model.weights) > MAX_WEIGHT_BYTES:
        raise Untranslatable(f"The model '{model.name}' is over ONNX's limit of 2 GB.")
    shape = tuple(inputs[0].shape[1:])
    outside: Weights = {}
    graph = _serialise(model, shape, outside)
    if example is None:
        example = np.random.default_rng(0).normal(size=(2, *shape))
    _check(model, Session(graph, outside), np.asarray(example, np.float32))
    return quantise(graph, outside) if int8 else with_weights(graph, outside)


def _serialise(model: keras.Model, shape: tuple[int, ...], outside: Weights) -> bytes:
    graph = Graph(outside=outside)
    outputs = []
    for index, value in enumerate(_apply_model(model, [Value(graph, "input", shape)])):
        name = graph.op("Identity", value.last().name, name=f"output{index}")
        outputs.append(tensor(name, np.float32, ["N", *value.shape]))
    return graph.model([tensor("input", np.float32, ["N", *shape])], outputs).SerializeToString()


def _check(model: keras.Model, session: Session, example: np.ndarray) -> None:
    try:
        results = session(example)
    except Exception as error:  # ONNX Runtime's errors share no other base.
        raise Untranslatable(
            f"The ONNX graph of '{model.name}' does not run.\n"
            f"({first_line(error.__cause__ or error)})"
        ) from error
    batch = keras.tree.pack_sequence_as(model.input, [example])  # It may take a list of one.
    # Called eagerly: tracing the model would take far longer than running it once.
    outputs = keras.tree.flatten(model(batch, training=False))
    for symbol, output, found in zip(model.outputs, outputs, results, strict=True):
        if not _agree(found, keras.ops.convert_to_numpy(output).astype(np.float64)):
            raise Untranslatable(
                f"The ONNX graph of '{model.name}' does not give Keras's result at the layer "
                f"'{_call_of(symbol).operation.name}'."
            )


def _agree(found: np.ndarray, expected: np.ndarray) -> bool:
    if found.shape != expected.shape:
        return False
    finite = np.isfinite(expected)  # Training that diverged is no fault of the translation.
    error = np.linalg.norm(found[finite] - expected[finite])
    return bool(error <= _TOLERANCE * np.linalg.norm(expected[finite]) + 1e-6)


def _call_of(symbol: keras.KerasTensor) -> Any:
    """The call that made a tensor. Keras has no public way to tell a layer's calls apart."""
    operation, index, _ = symbol._keras_history
    return operation._inbound_nodes[index]


def _calls(model: keras.Model) -> Iterator[Any]:
    """The model's calls, each after those it depends on, in an order that ignores their names."""
    known = set(map(id, model.inputs))
    pending = list(reversed(model.outputs))
    while pending:
        if id(pending[-1]) in known:
            pending.pop()
            continue
        call = _call_of(pending[-1])
        missing = [symbol for symbol in call.input_tensors if id(symbol) not in known]
        pending += reversed(missing)
        if not missing:
            known.update(map(id, call.outputs))
            yield call


def _apply_model(model: keras.Model, inputs: Sequence[Value]) -> list[Value]:
    values = dict(zip(map(id, model.inputs), inputs, strict=True))
    for call in _calls(model):
        arguments = (call.arguments.args, call.arguments.kwargs)
        args, kwargs = keras.tree.map_structure(lambda x: values.get(id(x), x), arguments)
        operation = call.operation
        if type(operation).__name__ == "Functional" and not kwargs.get("training"):
            given = [x for x in keras.tree.flatten((args, kwargs)) if isinstance(x, Value)]
            results = _apply_model(operation, given)
        else:
            try:
                result = _apply_layer(operation, args, kwargs)
            except Untranslatable as error:
                raise Untranslatable(
                    f"The layer '{operation.name}' ({type(operation).__name__}) cannot be "
                    f"translated to ONNX: {error}."
                ) from None
            results = [replace(result, shape=tuple(call.outputs[0].shape[1:]))]
        values.update(zip(map(id, call.outputs), results, strict=True))
    return [values[id(symbol)] for symbol in model.outputs]


def _apply_layer(layer: keras.Operation, args: Sequence[Any], kwargs: dict[str, Any]) -> Value:
    # A user's own class may share a name with one of Keras's, and do something else.
    is_stock = type(layer).__module__.startswith("keras.")
    is_known = isinstance(layer, keras.Layer) or type(layer).__name__ == "Gelu"
    require(not kwargs.get("training"), "training=True")
    require(is_stock and is_known and type(layer).__name__ in LAYERS, "this kind of layer")
    if isinstance(layer, keras.Layer):
        require(layer.dtype_policy.name == "float32", f"dtype={layer.dtype_policy.name}")
        require(getattr(layer, "data_format", "") != "channels_first", "data_format=channels_first")

    translation = LAYERS[type(layer).__name__]
    given = {
        name: value
        for name, value in inspect.signature(layer.call).bind(*args, **kwargs).arguments.items()
        if name != "training"
        and not all(x is None or x is False for x in keras.tree.flatten(value))
    }
    # The first argument goes by many names. Any other must be one that the translation takes.
    (_, first), *others = given.items()
    for name, _ in others:
        require(name in inspect.signature(translation).parameters, f"the argument {name}")
    result = translation(layer, first, **dict(others))
    return activate(layer.activation, result) if hasattr(layer, "activation") else result
