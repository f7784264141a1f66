"""A user's own Keras model as a backbone."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..backbones import BackboneSpec, Checkpoint, Family
from ..errors import StackfoldError
from ..settings.members import OWN_BACKBONE
from ..store.records import OWN_FAMILY

if TYPE_CHECKING:
    import keras

_FLOOR = 1e-7

ALREADY_BUILT = (
    "A Keras model that is already built cannot be a member: it may have seen the labels, and its "
    "out-of-fold scores would then be too good. Pass KerasMember(build, input_range), with a "
    "function that builds every layer anew each time it is called."
)


@dataclass(frozen=True)
class KerasMember:
    """A member that is trained whole, and built afresh for each fold.

    Args:
        build: `build(input_shape, n_classes)` returns a Keras model that maps images of shape
            (n, height, width, 3) to probabilities, logits or features. It may leave out the last
            argument, or both.
        input_range: the values that the model expects for black and for white.
        name: what the member is called in the run.
        settings: any of a member's settings, such as `epochs`.

    Example:
        >>> mine = KerasMember(build, input_range=(0, 1), settings={"epochs": 20})
        >>> StackClassifier("fast", backbones=["mobilenetv2", mine]).fit(images, labels)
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

        def build(spec: BackboneSpec, size: tuple[int, int]) -> keras.Model:
            model = self._call_builder((*size, 3), n_classes)
            if set(map(id, model.weights)) & set(map(id, earlier)):
                raise StackfoldError(ALREADY_BUILT)
            network = _ending_in_logits(model, (*size, 3))
            earlier[:] = network.weights
            return network

        def name_layers(network: keras.Model) -> dict[str, Any]:
            # By position, since Keras's automatic names change from one build to the next.
            return {str(n): SimpleNamespace(weights=[w]) for n, w in enumerate(network.weights)}

        return BackboneSpec(
            name=OWN_BACKBONE,
            family=Family(OWN_FAMILY, build, name_layers),
            architecture={},
            checkpoint=Checkpoint("", "", (mean,) * 3, (std,) * 3),
            pooled=("final",),
            tail_cut="",
            min_side=1,
            stride=1,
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
    """The model with log-probabilities in place of probabilities. Other outputs stay."""
    import keras
    from keras import ops

    inputs = keras.Input(input_shape)
    try:
        shape = model(inputs).shape
    except ValueError as error:
        raise StackfoldError(
            f"The model must take images of shape {input_shape}. Build it from the shape that the "
            f"builder is given, or set image_size.\n({error})"
        ) from error
    if len(shape) != 2:
        raise StackfoldError(f"The model must give one vector per image, not {shape[1:]}.")

    probe = np.random.default_rng(0).random((4, *input_shape), dtype=np.float32)
    model, activation = _without_last_activation(model, "sigmoid" if shape[1] == 1 else "softmax")
    outputs = ops.cast(model(inputs), "float32")
    if shape[1] == 1:  # One unit for two classes.
        outputs = ops.concatenate([0 * outputs, outputs], axis=1)
    elif not activation:
        sample = ops.convert_to_numpy(model(probe))
        if sample.min() >= 0 and np.allclose(sample.sum(axis=1), 1, atol=0.01):
            outputs = ops.log(outputs + _FLOOR)  # Its softmax is hidden in code of its own.
        return keras.Model(inputs, outputs)
    # The value has a floor, which keeps the head's input bounded. The gradient must have none, or
    # a model that starts out sure and wrong would stay at chance.
    exact = ops.log_softmax(outputs)
    floored = ops.log(ops.softmax(outputs) + _FLOOR)
    return keras.Model(inputs, ops.stop_gradient(floored) + (exact - ops.stop_gradient(exact)))


def _without_last_activation(model: keras.Model, name: str) -> tuple[keras.Model, bool]:
    """The model without the activation `name` at its end, and whether it had that."""
    import keras

    last = model
    while isinstance(last, keras.Model) and (parts := getattr(last, "operations", last.layers)):
        parent, last = last, parts[-1]
    if getattr(last, "activation", None) is keras.activations.get(name):
        last.activation = keras.activations.linear
        return model, True
    if type(last).__name__.lower() == name and parent is model and hasattr(model, "inputs"):
        # A Softmax layer, or keras.ops.softmax. Its input may have been made by an earlier build.
        before = model.layers[-2].output if isinstance(model, keras.Sequential) else last.input
        return keras.Model(model.inputs[0], before), True
    return model, False
