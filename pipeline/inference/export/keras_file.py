"""The stack as one `.keras` model of stock layers, from pixels to probabilities, in float32."""

import json
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import keras
import numpy as np
from keras import KerasTensor, ops

from ...backbones import BackboneSpec
from ...members import kinds
from ...members.device import CPU
from ...members.trained import FoldModel
from ...members.trunks import FLOAT16_MAX
from ...store.model import MemberFiles
from ..predictor import Predictor
from . import formulas
from .keras_ops import KerasOps


class _KerasNetworks:
    def __init__(self, predictor: Predictor, own_backbones: Mapping[str, BackboneSpec]) -> None:
        self._networks = {
            name: kinds.of(member.record).network(member, own_backbones.get(name), CPU)
            for name, member in predictor.member_files.items()
        }

    def mirrored(self, pixels: KerasTensor) -> KerasTensor:
        return ops.flip(pixels, axis=2)

    def trunk(self, member: MemberFiles, views: Sequence[KerasTensor]) -> list[list[KerasTensor]]:
        trunk = self._networks[member.record.name].trunk
        assert trunk is not None
        return [[_rounded(x) for x in keras.tree.flatten(trunk(view))] for view in views]

    def tail(
        self, member: MemberFiles, fold: FoldModel, cuts: Sequence[KerasTensor]
    ) -> list[KerasTensor]:
        network = self._networks[member.record.name]
        network.assign(fold.tail_weights)
        # The wrapper gives each copy a name of its own.
        wrapped = keras.Sequential([network.copy_of_tail()])
        return [wrapped(cut) for cut in cuts]


def build(predictor: Predictor, own: Mapping[str, BackboneSpec]) -> keras.Model:
    inputs = {
        name: keras.Input((*size, 3), name=name)
        for name, (size, _) in formulas.inputs_of(predictor).items()
    }
    result = formulas.whole_stack(KerasOps(), _KerasNetworks(predictor, own), predictor, inputs)
    return keras.Model(one_or_all(inputs), result.probabilities, name="stackfold")


def write(predictor: Predictor, path: Path, own: Mapping[str, BackboneSpec]) -> formulas.Runner:
    with CPU.scope():
        build(predictor, own).save(path)
        with zipfile.ZipFile(path, "a") as archive:  # Keras has no place for names.
            archive.writestr("classes.json", json.dumps(predictor.classes))
        model = keras.saving.load_model(path)

    def run(pixels: Mapping[str, np.ndarray]) -> np.ndarray:
        floats = {name: values.astype(np.float32) for name, values in pixels.items()}
        with CPU.scope():
            return ops.convert_to_numpy(model(one_or_all(floats)))

    return run


def _rounded(x: KerasTensor) -> KerasTensor:
    return ops.cast(ops.cast(ops.clip(x, -FLOAT16_MAX, FLOAT16_MAX), "float16"), "float32")


def one_or_all(inputs: Mapping[str, object]) -> object:
    return inputs["pixels"] if len(inputs) == 1 else dict(inputs)
