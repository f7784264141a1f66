"""A backbone, cut once into a frozen trunk and a trainable tail."""

import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path

import keras
import numpy as np

from ..backbones import BackboneSpec, convert
from ..graphs import runtime
from ..graphs.builder import Graph, can_translate
from ..graphs.runtime import Forward
from ..settings.schema import Member
from .device import Device

FLOAT16_MAX = float(np.finfo(np.float16).max)


class Network:
    """pixels -> `run_trunk` -> activations at the cut -> `frozen_tail()` -> pooled features.

    At `head` depth the tail is empty, and at `full` depth the trunk is. Activations have an axis
    for the views of an image: itself and, with `flips`, its mirror. Pooling averages over them.
    """

    def __init__(
        self, spec: BackboneSpec, member: Member, device: Device, max_batch: int | None = None
    ) -> None:
        self.spec, self.member, self.device = spec, member, device
        self.batch_size = min(member.batch_size, max_batch or member.batch_size)
        self.trunk: keras.Model | None = None
        self.tail: keras.Model | None = None

        # Normalisation belongs to the checkpoint, so it lives inside the model.
        mean, std = np.array(spec.checkpoint.mean), np.array(spec.checkpoint.std)
        self.scale, self.offset = 1 / (255 * std), -mean / std
        with self.building():
            self.body = first_part = body = spec.build(member.image_size)
            self.layers = spec.name_layers(body)
            self.cut = body.inputs[0] if member.depth == "full" else body.outputs[0]
            if member.depth == "tail":
                self.cut = body.get_layer(spec.tail_cut).output
                first_part = keras.Model(body.input, self.cut)
                self.tail = keras.Model(self.cut, body.output)
            pixels = keras.Input((*member.image_size, 3))
            normalise = keras.layers.Rescaling(self.scale.tolist(), self.offset.tolist())
            from_pixels = keras.Model(pixels, first_part(normalise(pixels)))
        if member.depth == "full":
            self.tail = from_pixels
        else:
            self.trunk = from_pixels
        self.n_features = body.output_shape[-1]
        self.is_translatable = can_translate(body.operations)

        self.variables = {
            f"{prefix}.{variable.name}": variable
            for prefix, layer in self.layers.items()
            for variable in layer.weights
        }
        in_tail = {id(variable) for variable in self.tail.weights} if self.tail else set()
        self._tail_names = [name for name, v in self.variables.items() if id(v) in in_tail]

    @property
    def cut_bytes(self) -> int:
        """What one image's activations take in the cache."""
        per_value = 1 if self.trunk is None else 2
        return self.member.n_views * per_value * math.prod(self.cut.shape[1:])

    @property
    def pooled_bytes(self) -> int:
        return 4 * self.n_features

    @contextmanager
    def building(self) -> Iterator[None]:
        """Layers made in here use the device's precision. The caller's own policy is kept."""
        before = keras.config.dtype_policy()
        keras.config.set_dtype_policy(self.device.precision)
        try:
            with warnings.catch_warnings():
                # Advice about Keras's own pretrained weights, which are not used.
                warnings.filterwarnings("ignore", ".*input_shape.*")
                yield
        finally:
            keras.config.set_dtype_policy(before)

    # Weights

    def initialise(self, checkpoint: Path | None, seed: int) -> None:
        if checkpoint is None:
            convert.randomise(self.layers, seed)
        else:
            size = self.member.image_size
            convert.load_checkpoint(self.layers, checkpoint, lambda t: self.spec.adapt(t, size))

    def weights(self) -> dict[str, np.ndarray]:
        return {name: np.array(variable.numpy()) for name, variable in self.variables.items()}

    def tail_weights(self) -> dict[str, np.ndarray]:
        return {name: np.array(self.variables[name].numpy()) for name in self._tail_names}

    def assign(self, weights: Mapping[str, np.ndarray]) -> None:
        for name, value in weights.items():
            self.variables[name].assign(value)

    # Running

    def run_trunk(self, pixels: np.ndarray) -> np.ndarray:
        """Activations at the cut, rounded to float16 for training and prediction alike."""
        views = np.stack([pixels, pixels[:, :, ::-1]][: self.member.n_views], axis=1)
        if self.trunk is None:
            return views
        activations = _on_each_view(self._trunk_forward, views)
        return np.clip(activations, -FLOAT16_MAX, FLOAT16_MAX).astype(np.float16)

    def frozen_tail(self) -> Forward:
        """From activations to pooled features, with the weights that the tail has now."""
        forward: Forward = np.asarray
        if self.tail is not None and self._uses_runtime:
            forward = runtime.compiled(self.write_tail, self.cut.shape[1:])
        elif self.tail is not None:
            forward = partial(self._run_in_keras, self.tail, self.tail_weights())
        return lambda cut: _on_each_view(forward, cut).mean(axis=1, dtype=np.float32)

    @cached_property
    def _trunk_forward(self) -> Forward:
        if self._uses_runtime:
            return runtime.compiled(self.write_trunk, (*self.member.image_size, 3))
        return partial(self._run_in_keras, self.trunk, {})

    @property
    def _uses_runtime(self) -> bool:
        return self.device.kind == "cpu" and self.is_translatable

    def _run_in_keras(
        self, model: keras.Model, weights: Mapping[str, np.ndarray], inputs: np.ndarray
    ) -> np.ndarray:
        self.assign(weights)
        outputs = []
        for start in range(0, len(inputs), self.batch_size):
            batch = inputs[start : start + self.batch_size]
            # Every batch has one shape, so the model is traced once.
            padded = np.zeros((self.batch_size, *batch.shape[1:]), dtype=np.float32)
            padded[: len(batch)] = batch
            outputs.append(np.asarray(model.predict_on_batch(padded))[: len(batch)])
        return np.concatenate(outputs)

    # As ONNX, for one view

    def write_trunk(self, graph: Graph, pixels: str) -> str:
        return pixels if self.trunk is None else self._write(graph, pixels, None, self.cut)

    def write_tail(self, graph: Graph, cut: str) -> str:
        start = None if self.trunk is None else self.cut
        return cut if self.tail is None else self._write(graph, cut, start, self.body.outputs[0])

    def _write(
        self, graph: Graph, x: str, start: keras.KerasTensor | None, end: keras.KerasTensor
    ) -> str:
        if start is None:
            start = self.body.inputs[0]
            x = graph.op("Add", graph.op("Mul", x, self.scale), self.offset)
        return graph.layers(self.body.operations, start, end, x)


def _on_each_view(forward: Forward, views: np.ndarray) -> np.ndarray:
    outputs = forward(views.reshape(-1, *views.shape[2:]))
    return outputs.reshape(*views.shape[:2], *outputs.shape[1:])
