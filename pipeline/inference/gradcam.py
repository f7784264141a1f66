"""Grad-CAM: the places in a feature map that raise a class's score."""

from collections.abc import Callable

import keras
import numpy as np

from ..members.folds import TrainedMember

_STEP = 1e-4


def has_gradients(member: TrainedMember) -> bool:
    return hasattr(member.folds[0].head, "logits")


class GradCam:
    def __init__(self, member: TrainedMember) -> None:
        self._member, network = member, member.network
        body = network.body
        pools = [x for x in body.layers if isinstance(x, keras.layers.GlobalAveragePooling2D)]
        # The last map that all features come from. Where several are pooled, that is the cut.
        self._map = (
            pools[0].input if len(pools) == 1 else body.get_layer(network.spec.tail_cut).output
        )
        self._start = network.cut if network.member.depth == "tail" else body.input
        self._up_to_map = None if self._start is self._map else keras.Model(self._start, self._map)
        self._from_map = keras.Model(self._map, body.output)

    def heat(self, pixels: np.ndarray, label: int) -> np.ndarray:
        """A coarse map over one image, from 0 to 1, summed over the fold models."""
        network = self._member.network
        inputs = pixels[None] * network.scale + network.offset
        if network.member.depth == "tail":
            inputs = network.run_trunk(pixels[None])[:, 0]
        start = keras.ops.convert_to_tensor(inputs, "float32")

        features, total = None, 0.0
        for fold in self._member.each_fold():
            if features is None or fold.tail:
                features = start if self._up_to_map is None else self._up_to_map(start)
            total += self._of_fold(features, fold.head.logits, label)  # type: ignore[attr-defined]
        heat = np.maximum(total, 0)
        if heat.ndim == 1:
            heat = _as_grid(heat, pixels.shape[0] / pixels.shape[1])
        return heat / (heat.max() or 1)

    def _of_fold(
        self, features: object, logits: Callable[[np.ndarray], np.ndarray], label: int
    ) -> np.ndarray:
        # The head runs outside Keras, so its part of the gradient comes from small steps.
        pooled = _as_array(self._from_map(features))
        stepped = logits(np.vstack([pooled, pooled + _STEP * np.eye(pooled.shape[1])]))
        lead = stepped[:, label] - stepped.mean(axis=1)
        slope = ((lead[1:] - lead[0]) / _STEP).astype(np.float32)
        score = lambda x: keras.ops.sum(keras.ops.cast(self._from_map(x), "float32") * slope)  # noqa: E731
        values, gradient = _as_array(features)[0], _as_array(keras.ops.grad(score)(features))[0]
        if values.ndim == 2:  # Tokens, of which the first is the class token.
            values, gradient = values[1:], gradient[1:]
        heat = values @ gradient.reshape(-1, values.shape[-1]).mean(axis=0)
        # A head on standardised features sets no level for 'nothing', so the image's mean does.
        return heat - heat.mean()


def _as_array(tensor: object) -> np.ndarray:
    return keras.ops.convert_to_numpy(tensor).astype(np.float64)


def _as_grid(patches: np.ndarray, aspect: float) -> np.ndarray:
    heights = [rows for rows in range(1, len(patches) + 1) if len(patches) % rows == 0]
    return patches.reshape(
        min(heights, key=lambda r: abs(np.log(r * r / len(patches) / aspect))), -1
    )
