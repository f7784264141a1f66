"""Grad-CAM: the places in a feature map that raise a class's score."""

import math
from typing import Any

import keras
import numpy as np

from ..backbones import BackboneSpec
from ..learners.base import LogitModel
from ..members.device import CPU
from ..members.network import joined
from ..members.trained import FoldModel
from ..members.trunks import load_network
from ..store.model import MemberFiles

_STEP = 1e-4


def has_gradients(files: MemberFiles) -> bool:
    has_layers = files.record.has_keras_network and not files.record.is_own
    return has_layers and isinstance(FoldModel.read(files, 0).head, LogitModel)


class GradCam:
    """Explains the features that are pooled after a network's cut. Earlier ones count as given."""

    def __init__(self, files: MemberFiles, spec: BackboneSpec | None = None) -> None:
        self._network = network = load_network(files, spec, CPU)
        self._folds = [FoldModel.read(files, fold) for fold in range(files.record.n_folds)]
        body = network.body
        cut, before, after = network.split_at_cut()
        # The order in which the head reads them.
        self._outputs = [*before, *after] if files.record.depth == "tail" else body.outputs
        self._is_after = [any(x is y for y in after) for x in self._outputs]
        pools = [x for x in body.layers if isinstance(x, keras.layers.GlobalAveragePooling2D)]
        late_pools = [pool for pool in pools if any(pool.output is x for x in after)]
        # The last map that all of those features come from.
        feature_map = late_pools[0].input if len(late_pools) == len(after) == 1 else cut
        with CPU.scope():
            pixels = keras.Input((*files.record.image_size, 3))
            inner = keras.Model(body.inputs[0], [feature_map, *self._outputs])
            self._forward = keras.Model(pixels, inner(network.preprocess(pixels)))
            self._from_map = keras.Model(feature_map, joined(after))

    def heat(self, pixels: np.ndarray, label: int) -> np.ndarray:
        """A coarse map over one image, from 0 to 1, summed over the fold models."""
        outputs: list[Any] = []
        total = np.zeros(())
        with CPU.scope():
            for fold in self._folds:
                self._network.assign(fold.tail_weights)
                if fold.tail_weights or not outputs:
                    outputs = self._forward(pixels[None].astype(np.float32))
                assert isinstance(fold.head, LogitModel)
                total = total + self._of_fold(outputs[0], outputs[1:], fold.head, label)
        heat = np.maximum(total, 0)
        return heat / (heat.max() or 1)

    def _of_fold(
        self, features: Any, vectors: list[Any], head: LogitModel, label: int
    ) -> np.ndarray:
        # The head runs outside Keras, so its part of the gradient comes from small steps.
        pooled = np.hstack([_as_array(vector) for vector in vectors])
        is_after = np.repeat(self._is_after, [vector.shape[1] for vector in vectors])
        steps = _STEP * np.eye(pooled.shape[1])[is_after]
        logits = head.logits(np.vstack([pooled, pooled + steps]))
        lead = logits[:, label] - logits.mean(axis=1)
        slope = ((lead[1:] - lead[0]) / _STEP).astype(np.float32)

        def score(x: Any) -> Any:
            return keras.ops.sum(self._from_map(x) * slope)

        values, gradient = (
            self._as_grid(_as_array(x)[0]) for x in (features, keras.ops.grad(score)(features))
        )
        heat = values @ gradient.mean(axis=(0, 1))
        # A head on standardised features sets no level for 'nothing', so the image's mean does.
        return heat - heat.mean()

    def _as_grid(self, values: np.ndarray) -> np.ndarray:
        """A transformer's patch tokens by row and column, without any tokens that lead them."""
        if values.ndim == 3:
            return values
        stride = self._network.spec.stride
        rows, columns = (math.ceil(side / stride) for side in self._network.record.network_size)
        return values[-rows * columns :].reshape(rows, columns, -1)


def _as_array(tensor: object) -> np.ndarray:
    return keras.ops.convert_to_numpy(tensor).astype(np.float64)
