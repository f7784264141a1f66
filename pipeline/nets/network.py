"""A backbone, cut once into a frozen trunk and a trainable tail."""

import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import keras
import numpy as np

from stackfold.backbones import convert
from stackfold.backbones.spec import BackboneSpec
from stackfold.config import Member
from stackfold.nets.device import Device

# Fixed, so that an image's activations on a CPU do not depend on the run that cached them.
_CPU_BATCH = 16
_FLOAT16_MAX = float(np.finfo(np.float16).max)


class Network:
    """pixels -> `run_trunk` -> activations at the cut -> `run_tail` -> pooled features.

    At `head` depth the tail is empty, and at `full` depth the trunk is.
    """

    def __init__(
        self, spec: BackboneSpec, member: Member, device: Device, max_batch: int | None = None
    ) -> None:
        self.device = device
        self.batch_size = member.batch_size if device.kind == "gpu" else _CPU_BATCH
        self.batch_size = min(self.batch_size, max_batch or self.batch_size)
        self.trunk: keras.Model | None = None
        self.tail: keras.Model | None = None

        with self.building():
            body = spec.build(member.image_size)
            self.layers = spec.name_layers(body)
            self.n_features = body.output_shape[-1]
            # Normalisation belongs to the checkpoint, so it lives inside the model.
            mean, std = np.array(spec.checkpoint.mean), np.array(spec.checkpoint.std)
            normalise = keras.layers.Rescaling((1 / (255 * std)).tolist(), (-mean / std).tolist())
            if member.depth == "tail":
                cut = body.get_layer(spec.tail_cut).output
                body, self.tail = keras.Model(body.input, cut), keras.Model(cut, body.output)
            pixels = keras.Input((*member.image_size, 3))
            from_pixels = keras.Model(pixels, body(normalise(pixels)))
        self._input_shape = pixels.shape[1:]
        if member.depth == "full":
            self.tail = from_pixels
        else:
            self.trunk = from_pixels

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
        if self.trunk is None:
            return math.prod(self._input_shape)
        return 2 * math.prod(self.trunk.output_shape[1:])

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

    def initialise(self, checkpoint: Path | None, seed: int) -> None:
        if checkpoint is None:
            convert.randomise(self.layers, seed)
        else:
            convert.load_checkpoint(self.layers, checkpoint)

    def weights(self) -> dict[str, np.ndarray]:
        return {name: np.array(variable.numpy()) for name, variable in self.variables.items()}

    def tail_weights(self) -> dict[str, np.ndarray]:
        return {name: np.array(self.variables[name].numpy()) for name in self._tail_names}

    def assign(self, weights: Mapping[str, np.ndarray]) -> None:
        for name, value in weights.items():
            self.variables[name].assign(value)

    def run_trunk(self, pixels: np.ndarray) -> np.ndarray:
        """Activations at the cut, rounded to float16 for training and prediction alike."""
        if self.trunk is None:
            return pixels
        activations = self._forward(self.trunk, pixels)
        return np.clip(activations, -_FLOAT16_MAX, _FLOAT16_MAX).astype(np.float16)

    def run_tail(self, activations: np.ndarray) -> np.ndarray:
        pooled = activations if self.tail is None else self._forward(self.tail, activations)
        return pooled.astype(np.float32)

    def _forward(self, model: keras.Model, inputs: np.ndarray) -> np.ndarray:
        outputs = []
        for start in range(0, len(inputs), self.batch_size):
            batch = inputs[start : start + self.batch_size]
            # Every batch has one shape, so the model is traced once.
            padded = np.zeros((self.batch_size, *batch.shape[1:]), dtype=np.float32)
            padded[: len(batch)] = batch
            outputs.append(np.asarray(model.predict_on_batch(padded))[: len(batch)])
        return np.concatenate(outputs)
