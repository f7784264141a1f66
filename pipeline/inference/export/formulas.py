"""How the members and the meta-learner are wired together, once for ONNX and for Keras."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from ... import learners
from ...errors import StackfoldError
from ...learners.base import ExportableModel, Model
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


def whole_stack(
    ops: Ops, networks: Networks, predictor: Predictor, pixels: dict[str, Tensor]
) -> tuple[Tensor, dict[str, Tensor]]:
    """The final probabilities, and each member's."""
    by_form = {form: pixels[name] for name, form in inputs_of(predictor).items()}
    members = {
        name: mean(ops, list(_by_fold(ops, networks, member, by_form[predictor.inputs[name]])))
        for name, member in predictor.member_files.items()
    }
    stack = predictor.stack
    features = ops.concatenate([members[name] for name in stack.record.inputs])
    return tempered(ops, _forward(ops, stack.model, features), stack.record.temperature), members


def _by_fold(ops: Ops, networks: Networks, member: MemberFiles, pixels: Tensor) -> Iterator[Tensor]:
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
        yield _forward(ops, fold.head, ops.concatenate([*frozen, *tuned]))


def _forward(ops: Ops, model: Model, features: Tensor) -> Tensor:
    assert isinstance(model, ExportableModel)
    return model.forward(ops, features)
