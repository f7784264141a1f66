"""A user's own Keras model as a backbone."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..backbones import BackboneSpec, Checkpoint
from ..errors import StackfoldError
from ..settings.schema import OWN_BACKBONE

if TYPE_CHECKING:
    import keras

ALREADY_BUILT = (
    "A Keras model that is already built cannot be a member: it may have seen the labels, and its "
    "out-of-fold scores would then be too good. Pass KerasMember(build, input_range), with a "
    "function that builds every layer anew each time it is called."
)


@dataclass(frozen=True)
class KerasMember:
    """A member that is trained whole, and built afresh for each fold.

    `build(input_shape, n_classes)` returns a Keras model that gives probabilities, logits or
    features. It may leave out the last argument, or both. `input_range` is what the model expects
    black and white to be. `settings` are any of a member's settings, such as `epochs`.
    """

    build: Callable[..., keras.Model]
    input_range: tuple[float, float]
    name: str = "own"
    settings: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if hasattr(self.build, "weights") or not callable(self.build):
            raise StackfoldError(ALREADY_BUILT)
        if len(self.input_range) != 2 or not self.input_range[0] < self.input_range[1]:
            raise StackfoldError("input_range is (black, white), as in (0, 1) or (-1, 1).")

    def spec(self, n_classes: int) -> BackboneSpec:
        black, white = self.input_range
        mean, std = -black / (white - black), 1 / (white - black)
        earlier: list[Any] = []

        def build(size: tuple[int, int]) -> keras.Model:
            model = self._call_builder((*size, 3), n_classes)
            network = _ending_in_logits(model, (*size, 3))
            if set(map(id, network.weights)) & set(map(id, earlier)):
                raise StackfoldError(ALREADY_BUILT)
            earlier[:] = network.weights
            return network

        return BackboneSpec(
            name=OWN_BACKBONE,
            checkpoint=Checkpoint("", "", (mean,) * 3, (std,) * 3),
            build=build,
            # By position, since Keras's automatic names change from one build to the next.
            name_layers=lambda network: {
                str(index): SimpleNamespace(weights=[variable])
                for index, variable in enumerate(network.weights)
            },
            tail_cut="",
        )

    def _call_builder(self, input_shape: tuple[int, int, int], n_classes: int) -> keras.Model:
        import keras

        parameters = inspect.signature(self.build).parameters.values()
        n_required = sum(
            p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
            for p in parameters
        )
        # A default, such as dropout=0.2, is replaced only if its name asks for it.
        offered = {"input_shape": input_shape, "n_classes": n_classes, "num_classes": n_classes}
        named = {
            p.name: offered[p.name] for p in list(parameters)[n_required:] if p.name in offered
        }
        model = self.build(*(input_shape, n_classes)[:n_required], **named)
        if not isinstance(model, keras.Model):
            raise StackfoldError(f"The builder of {self.name} must return a Keras model.")
        return model


def _ending_in_logits(model: keras.Model, input_shape: tuple[int, int, int]) -> keras.Model:
    import keras

    inputs = keras.Input(input_shape)
    try:
        outputs = keras.ops.cast(model(inputs), "float32")
    except ValueError as error:
        raise StackfoldError(
            f"The model must take images of shape {input_shape}. Build it from the shape that the "
            f"builder is given, or set image_size.\n({error})"
        ) from error
    if len(outputs.shape) != 2:
        raise StackfoldError(f"The model must give one vector per image, not {outputs.shape[1:]}.")

    probe = np.random.default_rng(0).random((4, *input_shape), dtype=np.float32)
    sample = keras.ops.convert_to_numpy(model(probe))
    if sample.shape[1] == 1:  # One unit for two classes.
        last = getattr(model.layers[-1], "activation", None)
        if last is not keras.activations.sigmoid:
            outputs = keras.ops.sigmoid(outputs)
        outputs = keras.ops.log(keras.ops.concatenate([1 - outputs, outputs], axis=1) + 1e-7)
    elif sample.min() >= 0 and np.allclose(sample.sum(axis=1), 1, atol=0.01):
        outputs = keras.ops.log(outputs + 1e-7)
    return keras.Model(inputs, outputs)
