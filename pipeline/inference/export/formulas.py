"""The stack as a formula, written once for ONNX and for Keras."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from ...errors import StackfoldError
from ...learners.base import Model
from ...learners.blends import Blend, Vote
from ...learners.boosting import BoostedModel
from ...learners.kernel import KernelModel, PairedModel
from ...learners.logistic import LinearModel
from ...learners.metrics import SMALLEST_PROBABILITY, SMOOTHING
from ...learners.tied import TiedModel
from ..predictor import FirstLevel, Stack

#: One of the format's own tensors, with a row for each image.
Tensor = Any

_SMOOTH = ("mean", "weighted", "vote", "tied", "logreg", "kernel_ridge", "logreg_kernel")
_EXPRESSIBLE = {"keras": _SMOOTH, "onnx": (*_SMOOTH, "xgboost")}


class Algebra(Protocol):
    def apply(self, function: str, x: Tensor, *others: Tensor | float) -> Tensor:
        """One of: add, subtract, multiply, maximum, exp, log, softmax."""

    def affine(self, x: Tensor, scale: np.ndarray | float, shift: np.ndarray | float) -> Tensor: ...

    def dense(self, x: Tensor, kernel: np.ndarray, bias: np.ndarray) -> Tensor: ...

    def concatenate(self, parts: Sequence[Tensor]) -> Tensor: ...

    def one_hot_of_largest(self, x: Tensor, width: int) -> Tensor: ...

    def trees(self, x: Tensor, model: BoostedModel) -> Tensor: ...

    def mirrored(self, pixels: Tensor) -> Tensor: ...

    def trunk(self, network: Any, views: Sequence[Tensor]) -> list[Tensor]:
        """Each view's activations at the cut, rounded as in the cache."""

    def tail(self, network: Any, views: Sequence[Tensor]) -> list[Tensor]:
        """Each view's pooled features, with the weights that the network holds now."""


def refuse_unless_expressible(stack: Stack, kind: str) -> None:
    choice, records, known = stack.meta.choice, stack.files.member_records(), _EXPRESSIBLE[kind]
    roles = {f"The meta-learner {choice.learner}": choice.learner}
    for name in records.keys() & choice.inputs:
        head = records[name].settings.head_learner
        roles[f"The head {head} of {name}"] = head
    for role, learner in roles.items():
        if learner not in known:
            raise StackfoldError(
                f"{role} cannot be exported as {kind}. These can: {', '.join(known)}. "
                "--format bundle takes any."
            )
    if choice.image_features:
        raise StackfoldError(f"Image features cannot be exported as {kind}. Use --format bundle.")


def is_stepwise(model: Model) -> bool:
    return isinstance(model, BoostedModel | Vote)


def inputs_of(first_level: FirstLevel) -> dict[str, tuple[tuple[int, int], float | None]]:
    """Each input's name and decoding. There are several only if the members' sizes differ."""
    decodings = list(dict.fromkeys(m.settings.decoding for m in first_level.members.values()))
    return {f"pixels_{index + 1}" if index else "pixels": d for index, d in enumerate(decodings)}


def whole_stack(
    algebra: Algebra, first_level: FirstLevel, pixels: dict[str, Tensor]
) -> tuple[Tensor, dict[str, Tensor]]:
    """The final probabilities, and each member's."""
    by_decoding = {decoding: pixels[name] for name, decoding in inputs_of(first_level).items()}
    members = {}
    for name, member in first_level.members.items():
        views = [by_decoding[member.settings.decoding]]
        views += [algebra.mirrored(views[0])] if member.settings.flips else []
        cuts = algebra.trunk(member.network, views)
        by_fold = [
            _probabilities(
                algebra, fold.head, _mean(algebra, algebra.tail(member.network, cuts)), []
            )
            for fold in member.each_fold()
        ]
        members[name] = _mean(algebra, by_fold)

    meta, parts = first_level.stack.meta, list(members.values())
    result = _probabilities(algebra, meta.model, algebra.concatenate(parts), parts)
    if meta.choice.temperature != 1:
        logits = algebra.affine(_log(algebra, result), 1 / meta.choice.temperature, 0.0)
        result = algebra.apply("softmax", logits)
    return result, members


def _probabilities(algebra: Algebra, model: Model, x: Tensor, members: Sequence[Tensor]) -> Tensor:
    if isinstance(model, Vote):
        votes = [algebra.one_hot_of_largest(p, model.n_classes) for p in members]
        weights = np.r_[np.ones(len(members)), model.weights / 2] / (len(members) + 0.5)
        return _weighted(algebra, [*votes, *members], weights)
    if isinstance(model, Blend):
        return _weighted(algebra, members, model.weights)
    return algebra.apply("softmax", _logits(algebra, model, x, members))


def _logits(algebra: Algebra, model: Model, x: Tensor, members: Sequence[Tensor]) -> Tensor:
    if isinstance(model, LinearModel):
        return algebra.dense(x, model.kernel, model.bias)
    if isinstance(model, PairedModel):
        return _mean(
            algebra, [_logits(algebra, part, x, []) for part in (model.linear, model.kernel)]
        )
    if isinstance(model, KernelModel):
        z, landmarks = (
            algebra.affine(x, 1 / model.scale, -model.mean / model.scale),
            model.landmarks,
        )
        near = algebra.dense(z, 2 * landmarks.T, -(landmarks**2).sum(axis=1))
        length = algebra.dense(
            algebra.apply("multiply", z, z), np.ones((len(model.mean), 1)), np.zeros(1)
        )
        kernel = algebra.apply("exp", algebra.apply("subtract", near, length))
        return algebra.dense(kernel, model.dual, model.offset)
    if isinstance(model, TiedModel):
        logs = [
            algebra.apply("log", algebra.apply("add", p, SMOOTHING / len(model.bias)))
            for p in members
        ]
        return algebra.affine(_weighted(algebra, logs, model.weights), 1.0, model.bias)
    assert isinstance(model, BoostedModel)
    margins = algebra.trees(x, model)
    return (
        algebra.apply("add", margins, _log(algebra, _mean(algebra, members)))
        if members
        else margins
    )


def _log(algebra: Algebra, x: Tensor) -> Tensor:
    return algebra.apply("log", algebra.apply("maximum", x, SMALLEST_PROBABILITY))


def _mean(algebra: Algebra, parts: Sequence[Tensor]) -> Tensor:
    return _weighted(algebra, parts, np.full(len(parts), 1 / len(parts)))


def _weighted(algebra: Algebra, parts: Sequence[Tensor], weights: np.ndarray) -> Tensor:
    total, *rest = (
        algebra.apply("multiply", p, float(w)) for p, w in zip(parts, weights, strict=True)
    )
    for part in rest:
        total = algebra.apply("add", total, part)
    return total
