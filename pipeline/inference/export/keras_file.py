"""The stack as one `.keras` model of stock layers: from pixels to probabilities."""

import json
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

import keras
import numpy as np
from keras import KerasTensor, layers, ops

from ...learners.boosting import BoostedModel
from ...members.network import FLOAT16_MAX, Network
from ..predictor import FirstLevel
from . import formulas


class _KerasAlgebra:
    def apply(self, function: str, x: KerasTensor, *others: KerasTensor | float) -> KerasTensor:
        return getattr(ops, function)(x, *others)

    def affine(
        self, x: KerasTensor, scale: np.ndarray | float, shift: np.ndarray | float
    ) -> KerasTensor:
        return layers.Rescaling(np.asarray(scale).tolist(), np.asarray(shift).tolist())(x)

    def dense(self, x: KerasTensor, kernel: np.ndarray, bias: np.ndarray) -> KerasTensor:
        layer = layers.Dense(len(bias))
        result = layer(x)
        layer.set_weights([kernel, bias])
        return result

    def concatenate(self, parts: Sequence[KerasTensor]) -> KerasTensor:
        return ops.concatenate(list(parts), axis=1)

    def one_hot_of_largest(self, x: KerasTensor, width: int) -> KerasTensor:
        return ops.one_hot(ops.argmax(x, axis=1), width)

    def trees(self, x: KerasTensor, model: BoostedModel) -> NoReturn:
        raise TypeError("Keras has no trees.")

    def mirrored(self, pixels: KerasTensor) -> KerasTensor:
        return ops.flip(pixels, axis=2)

    def trunk(self, network: Network, views: Sequence[KerasTensor]) -> list[KerasTensor]:
        if network.trunk is None:
            return list(views)
        cuts = (ops.clip(network.trunk(view), -FLOAT16_MAX, FLOAT16_MAX) for view in views)
        return [ops.cast(ops.cast(cut, "float16"), "float32") for cut in cuts]

    def tail(self, network: Network, views: Sequence[KerasTensor]) -> list[KerasTensor]:
        if network.tail is None:
            return list(views)
        copy = keras.models.clone_model(network.tail, recursive=True)
        copy.set_weights(network.tail.get_weights())
        # The wrapper gives each copy a name of its own.
        wrapped = keras.Sequential([copy])
        return [wrapped(view) for view in views]


def write(first_level: FirstLevel, path: Path, pixels: Mapping[str, np.ndarray]) -> np.ndarray:
    """Also loads it back, and returns its probabilities for some pixels."""
    decodings = formulas.inputs_of(first_level)
    inputs = {name: keras.Input((*size, 3), name=name) for name, (size, _) in decodings.items()}
    result, _ = formulas.whole_stack(_KerasAlgebra(), first_level, inputs)
    keras.Model(_one_or_all(inputs), result, name="stackfold").save(path)
    with zipfile.ZipFile(path, "a") as archive:  # Keras has no place for names, and ignores this.
        archive.writestr("classes.json", json.dumps(first_level.stack.classes))
    floats = {name: values.astype(np.float32) for name, values in pixels.items()}
    return ops.convert_to_numpy(keras.saving.load_model(path)(_one_or_all(floats)))


def _one_or_all(inputs: Mapping[str, object]) -> object:
    return inputs["pixels"] if len(inputs) == 1 else dict(inputs)
