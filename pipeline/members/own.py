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
            network = _ending_in_logits(model, (*size, 3), n_classes, spec.architecture)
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


def _ending_in_logits(
    model: keras.Model,
    input_shape: tuple[int, int, int],
    n_classes: int,
    architecture: Mapping[str, Any],
) -> keras.Model:
    """The model with logits in place of probabilities. Features stay as they are.

    The last activation is taken off where it can be found. The logarithm of a probability has no
    gradient once that rounds to zero, so a model that starts out sure and wrong would stay so.
    """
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

    width, has_floor = shape[1], bool(architecture.get("log_probabilities"))
    if width == 1 or (width == n_classes and not has_floor):
        model, _ = _without_last_activation(model)
    outputs = ops.cast(model(inputs), "float32")
    if width == 1:  # One unit for two classes.
        outputs = ops.concatenate([0 * outputs, outputs], axis=1)
        if has_floor:
            outputs = ops.log(ops.softmax(outputs) + _FLOOR)
        return keras.Model(inputs, outputs)
    probe = np.random.default_rng(0).random((4, *input_shape), dtype=np.float32)
    sample = ops.convert_to_numpy(model(probe))
    if sample.min() >= 0 and np.allclose(sample.sum(axis=1), 1, atol=0.01):
        outputs = ops.log(outputs + _FLOOR)  # The softmax is still there, in code of its own.
    return keras.Model(inputs, outputs)


def _without_last_activation(model: keras.Model) -> tuple[keras.Model, str | None]:
    """The model without a softmax or sigmoid at its end, and which of the two it had."""
    import keras

    def strip(layer: Any) -> tuple[Any, str | None]:
        """The layer or what replaces it. '' means that it changes nothing, as Dropout does."""
        name = getattr(getattr(layer, "activation", None), "__name__", type(layer).__name__.lower())
        if isinstance(layer, keras.Model):
            return _without_last_activation(layer)
        if name not in ("softmax", "sigmoid"):
            is_linear = isinstance(layer, keras.layers.Activation) and name == "linear"
            return layer, "" if is_linear or name in ("flatten", "reshape", "identity") else None
        if hasattr(layer, "activation"):
            layer.activation = keras.activations.linear
            return layer, name
        return keras.layers.Identity(), name

    for last in reversed(getattr(model, "operations", model.layers)):
        replacement, name = strip(last)
        if name is None:
            break
        if name and replacement is last:
            return model, name
        if name and getattr(model, "inputs", None):
            if not isinstance(last, keras.Layer):  # keras.ops.softmax
                return keras.Model(model.inputs[0], last.input), name
            return _with_layer_replaced(model, last, replacement), name
    return model, None


def _with_layer_replaced(model: keras.Model, old: keras.Layer, new: keras.Layer) -> keras.Model:
    """The other layers, and so the weights, are shared with `model`."""
    import keras

    return keras.models.clone_model(model, clone_function=lambda x: new if x is old else x)
