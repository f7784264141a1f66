"""How the members and the meta-learner are wired together, once for ONNX and for Keras."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from ... import learners
from ...errors import StackfoldError
from ...learners.base import ExportableModel
from ...learners.ops import Ops, Tensor, mean, tempered
from ...members.trained import Networks
from ..predictor import Input, Predictor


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


class Outputs(NamedTuple):
    probabilities: Tensor
    members: dict[str, Tensor]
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
    return Outputs(result, members, distances)
