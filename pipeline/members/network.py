"""A backbone in Keras, cut into a frozen trunk and a trainable tail.

Importing this starts Keras, so it is imported only where a network is built.
"""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np

from ..backbones import BackboneError, BackboneSpec
from ..errors import StackfoldError
from ..store.records import MemberRecord
from ..store.tensors import Arrays
from .device import Device, out_of_memory_explained

# Keras's settings are global, and its models are not safe to call from several threads.
_one_at_a_time = threading.Lock()


class Network:
    """pixels -> `trunk` -> activations at the cut -> `tail` -> pooled features.

    At `head` depth there is no tail, and the trunk gives the features. At `full` depth there is no
    trunk, and the tail takes the pixels. At `tail` depth the trunk gives the cut and, if depths
    before the cut are pooled, their features too.
    """

    def __init__(self, spec: BackboneSpec, record: MemberRecord, device: Device) -> None:
        self.spec, self.record, self.device = spec, record, device
        self.trunk: keras.Model | None = None
        self.tail: keras.Model | None = None
        with device.scope():
            try:
                self.body = body = spec.build(record.network_size)
            except BackboneError as error:
                raise StackfoldError(str(error)) from error
            if record.depth == "tail":
                cut, before, after = self.split_at_cut()
                self.trunk = self._from_pixels([cut, *([joined(before)] if before else [])])
                self.tail = keras.Model(cut, joined(after))
            elif record.depth == "head":
                self.trunk = self._from_pixels([joined(body.outputs)])
            else:
                self.tail = self._from_pixels([joined(body.outputs)])

        self._variables = {
            f"{prefix}.{variable.name}": variable
            for prefix, layer in spec.name_layers(body).items()
            for variable in layer.weights
        }
        in_tail = {id(variable) for variable in self.tail.weights} if self.tail else set()
        self._tail_names = [name for name, v in self._variables.items() if id(v) in in_tail]

    def split_at_cut(self) -> tuple[Any, list[Any], list[Any]]:
        """The tensor at the cut, and the pooled outputs that come before and after it."""
        late = {id(operation.output) for operation in self.layers_after_cut()}
        before = [output for output in self.body.outputs if id(output) not in late]
        after = [output for output in self.body.outputs if id(output) in late]
        return self.body.get_layer(self.spec.tail_cut).output, before, after

    def layers_after_cut(self) -> list[Any]:
        reached, found = {id(self.body.get_layer(self.spec.tail_cut).output)}, []
        for operation in self.body.operations:
            if any(id(source) in reached for source in keras.tree.flatten(operation.input)):
                reached.add(id(operation.output))
                found.append(operation)
        return found

    def preprocess(self, pixels: Any) -> Any:
        """Normalisation belongs to the checkpoint, so it lives inside the model."""
        if self.record.network_size != self.record.image_size:
            pixels = keras.layers.Resizing(*self.record.network_size)(pixels)
        mean, std = np.array(self.spec.checkpoint.mean), np.array(self.spec.checkpoint.std)
        return keras.layers.Rescaling((1 / (255 * std)).tolist(), (-mean / std).tolist())(pixels)

    def weights(self) -> Arrays:
        return {name: np.asarray(variable.numpy()) for name, variable in self._variables.items()}

    def tail_weights(self) -> Arrays:
        return {name: np.array(self._variables[name].numpy()) for name in self._tail_names}

    def assign(self, weights: Mapping[str, np.ndarray]) -> None:
        for name, value in weights.items():
            self._variables[name].assign(value)

    def copy_of_tail(self) -> keras.Model:
        """With the weights that it has now, which later assignments leave alone."""
        assert self.tail is not None
        with self.device.scope():
            copy = keras.models.clone_model(self.tail, recursive=True)
        copy.set_weights(self.tail.get_weights())
        return copy

    def runner(self, model: keras.Model, batch_size: int) -> "KerasRunner":
        return KerasRunner(model, self.device, self.record.name, batch_size)

    def _from_pixels(self, outputs: Sequence[Any]) -> keras.Model:
        pixels = keras.Input((*self.record.image_size, 3))
        inner = keras.Model(self.body.inputs[0], outputs[0] if len(outputs) == 1 else outputs)
        return keras.Model(pixels, inner(self.preprocess(pixels)))


class KerasRunner:
    """Calls a Keras model as `graphs.runtime.Session` calls a graph."""

    def __init__(self, model: keras.Model, device: Device, member: str, batch_size: int) -> None:
        self._model, self._device = model, device
        self._member, self._batch_size = member, batch_size

    def __call__(self, inputs: np.ndarray) -> list[np.ndarray]:
        outputs = []
        explained = out_of_memory_explained(self._member, self._batch_size)
        with _one_at_a_time, self._device.scope(), explained:
            for start in range(0, len(inputs), self._batch_size):
                batch = inputs[start : start + self._batch_size]
                # Every batch has one shape, so the model is traced once.
                padded = np.zeros((self._batch_size, *batch.shape[1:]), dtype=np.float32)
                padded[: len(batch)] = batch
                found = keras.tree.flatten(self._model.predict_on_batch(padded))
                outputs.append([np.asarray(output)[: len(batch)] for output in found])
        return [np.concatenate(parts) for parts in zip(*outputs, strict=True)]


def joined(vectors: Sequence[Any]) -> Any:
    return vectors[0] if len(vectors) == 1 else keras.layers.Concatenate()(list(vectors))
