"""How the members and the meta-learner are wired together, once for ONNX and for Keras."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple, Protocol

from ... import learners
from ...errors import StackfoldError
from ...learners.base import ExportableModel, Model
from ...learners.neighbours import Neighbours
from ...learners.ops import Ops, Tensor, mean, tempered
from ...members.trained import FoldModel
from ...store.model import MemberFiles
from ..predictor import Input, Predictor


class Networks(Protocol):
    """A format's way to apply a member's networks."""

    def mirrored(self, pixels: Tensor) -> Tensor: ...

    def trunk(self, member: MemberFiles, views: Sequence[Tensor]) -> list[list[Tensor]]:
        """For each view, the trunk's outputs, rounded to float16 as in the cache."""

    def tail(self, member: MemberFiles, fold: FoldModel, cuts: Sequence[Tensor]) -> list[Tensor]:
        """For each view, the features that one fold's tail pools."""


def refuse_unless_expressible(predictor: Predictor, kind: str) -> None:
    record = predictor.stack.record
    roles = {f"The meta-learner {record.learner}": record.learner}
    for name, member in predictor.member_files.items():
        roles[f"The head {member.record.head} of {name}"] = member.record.head
        if member.record.is_own if kind == "onnx" else not member.record.has_keras_network:
            origin = "a Keras model of your own" if member.record.is_own else "an ONNX file"
            raise StackfoldError(
                f"{name} is {origin}, which cannot be exported as {kind}. Use --format bundle."
            )
    for role, learner in roles.items():
        if kind not in learners.get(learner).formats:
            known = [name for name, other in learners.registry().items() if kind in other.formats]
            raise StackfoldError(
                f"{role} cannot be exported as {kind}. These can: {', '.join(known)}. "
                "--format bundle takes any."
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
    for name, member in predictor.member_files.items():
        by_fold = []
        for fold, features in _by_fold(ops, networks, member, by_form[predictor.inputs[name]]):
            by_fold.append(_forward(ops, fold.head, features))
            if fold.neighbours:
                distances[name] = partial(_distance, ops, fold.neighbours, features)
        members[name] = mean(ops, by_fold)
    stack = predictor.stack
    features = ops.concatenate([members[name] for name in stack.record.inputs])
    result = tempered(
        ops, _forward(ops, stack.model, features), stack.record.temperature, stack.task
    )
    return Outputs(result, members, distances)


def _by_fold(
    ops: Ops, networks: Networks, member: MemberFiles, pixels: Tensor
) -> Iterator[tuple[FoldModel, Tensor]]:
    """Each fold's model, and the features that its head takes."""
    record = member.record
    views = [pixels, networks.mirrored(pixels)] if record.flips else [pixels]
    by_view = (
        [[view] for view in views] if record.depth == "full" else networks.trunk(member, views)
    )
    outputs = list(zip(*by_view, strict=True))
    cuts = None if record.depth == "head" else outputs.pop(0)
    frozen = [mean(ops, output) for output in outputs]
    for fold in (FoldModel.read(member, number) for number in range(record.n_folds)):
        tuned = [] if cuts is None else [mean(ops, networks.tail(member, fold, cuts))]
        yield fold, ops.concatenate([*frozen, *tuned])


def _distance(ops: Ops, neighbours: Neighbours, features: Tensor) -> Tensor:
    return neighbours.distance(ops, neighbours.embed(ops, features))


def _forward(ops: Ops, model: Model, features: Tensor) -> Tensor:
    assert isinstance(model, ExportableModel)
    return model.forward(ops, features)
