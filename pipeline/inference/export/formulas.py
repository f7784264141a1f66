"""How the members and the meta-learner are wired together, once for ONNX and for Keras."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ... import __version__, learners
from ...errors import StackfoldError
from ...learners.base import ExportableModel
from ...learners.ops import Ops, Tensor, mean, tempered
from ...members.trained import Networks
from ..predictor import Input, Predictor

#: A written export, as a function from uint8 pixels, by the name of each input, to probabilities.
Runner = Callable[[Mapping[str, np.ndarray]], np.ndarray]

_RESIZE_RULE = "whole frame, upright, RGB, Pillow bicubic, without keeping the aspect ratio"


def refuse_unless_expressible(predictor: Predictor, kind: str) -> None:
    record = predictor.stack.record
    for member in predictor.members.values():
        if reason := member.why_not_exportable(kind):
            raise StackfoldError(f"{reason} --format bundle takes any.")
    if kind not in learners.get(record.learner).formats:
        known = [name for name, other in learners.registry().items() if kind in other.formats]
        raise StackfoldError(
            f"The meta-learner {record.learner} cannot be exported as {kind}. These can: "
            f"{', '.join(known)}. --format bundle takes any."
        )
    if record.image_features:
        raise StackfoldError(f"Image features cannot be exported as {kind}. Use --format bundle.")


def inputs_of(predictor: Predictor) -> dict[str, Input]:
    """Each input by its name. There are several only if the members' sizes differ."""
    forms = dict.fromkeys(predictor.inputs.values())
    return {f"pixels_{index + 1}" if index else "pixels": f for index, f in enumerate(forms)}


def description(predictor: Predictor) -> dict[str, Any]:
    """What a program needs beside the file, to feed it and to read its answers."""
    rule, classes = predictor.stack.record.rule, predictor.classes
    # The probability from which a class is named, for each that has one.
    thresholds = dict(zip(classes, rule.thresholds or (), strict=False))
    if rule.positive is not None:
        thresholds[classes[rule.positive]] = rule.threshold
    return {
        "classes": classes,
        "task": predictor.stack.task.name,
        "inputs": {
            name: {"height": height, "width": width, **decoding.model_dump(mode="json")}
            for name, ((height, width), decoding) in inputs_of(predictor).items()
        },
        "resize": _RESIZE_RULE,
        "thresholds": thresholds,
        "rule": rule.model_dump(mode="json", exclude_defaults=True),
        "stackfold": __version__,
    }


class Outputs(NamedTuple):
    probabilities: Tensor
    #: The members' probabilities, side by side.
    features: Tensor
    #: Of each member that can give it, the distance to the nearest training image, when asked.
    distances: Mapping[str, Callable[[], Tensor]]


def whole_stack(
    ops: Ops, networks: Networks, predictor: Predictor, pixels: dict[str, Tensor]
) -> Outputs:
    by_form = {form: pixels[name] for name, form in inputs_of(predictor).items()}
    members, distances = {}, {}
    for name, member in predictor.members.items():
        view = by_form[predictor.inputs[name]]
        views = [view, networks.mirrored(view)] if member.record.flips else [view]
        by_fold, distance = member.export(ops, networks, views)
        members[name] = mean(ops, by_fold)
        if distance:
            distances[name] = distance
    stack = predictor.stack
    assert isinstance(stack.model, ExportableModel)
    features = ops.concatenate([members[name] for name in stack.record.inputs])
    result = tempered(ops, stack.model.forward(ops, features), stack.record.temperature, stack.task)
    return Outputs(result, features, distances)
