"""The stack as one ONNX file, from uint8 pixels to probabilities and a label.

Its networks are the very graphs that the run was scored with.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx

from ... import __version__
from ...errors import StackfoldError
from ...graphs.builder import MAX_WEIGHT_BYTES, tensor
from ...graphs.runtime import open_session
from ...members.trained import FoldModel
from ...members.trunks import FLOAT16_MAX
from ...stacking.features import MetaFeatures
from ...store.model import MemberFiles
from ...tasks.rule import DecisionRule
from ..predictor import Predictor
from . import formulas
from .onnx_ops import OnnxOps

_RESIZE_RULE = "whole frame, upright, RGB, Pillow bicubic, without keeping the aspect ratio"


class _StackGraph(OnnxOps):
    def mirrored(self, pixels: str) -> str:
        return self.op("Slice", pixels, (-1,), (np.iinfo(np.int64).min,), (2,), (-1,))

    def trunk(self, member: MemberFiles, views: Sequence[str]) -> list[list[str]]:
        graph = member.trunk.read()["graph"].tobytes()
        return [[self._rounded(x) for x in self.inline(graph, view)] for view in views]

    def tail(self, member: MemberFiles, fold: FoldModel, cuts: Sequence[str]) -> list[str]:
        return [self.inline(fold.tail_graph, cut)[0] for cut in cuts]

    def label(self, probabilities: str, rule: DecisionRule, n_classes: int) -> str:
        if rule.thresholds is not None:
            reached = self.op("GreaterOrEqual", probabilities, np.array(rule.thresholds))
            return self.op("Identity", self.cast(reached, np.int64), name="label")
        if rule.least_distance:
            so_far = self.op("CumSum", self.columns(probabilities, 0, n_classes - 1), 1)
            below = self.cast(self.op("Less", so_far, 0.5), np.int64)
            return self.op("ReduceSum", below, (1,), name="label", keepdims=0)
        scores = self.op("Mul", probabilities, np.array(rule.weights or 1.0))
        if rule.positive is not None:
            reached = self.op("GreaterOrEqual", probabilities, rule.threshold)
            is_positive = self.op("Equal", np.arange(n_classes), (rule.positive,))
            scores = self.op("Where", is_positive, self.op("Where", reached, 1e30, -1.0), scores)
        return self.op("ArgMax", scores, name="label", axis=1, keepdims=0)

    def _rounded(self, x: str) -> str:
        clipped = self.op("Clip", x, -FLOAT16_MAX, FLOAT16_MAX)
        return self.cast(self.cast(clipped, np.float16), np.float32)


def write(
    predictor: Predictor, path: Path, pixels: Mapping[str, np.ndarray]
) -> tuple[np.ndarray, MetaFeatures]:
    """Also runs it on some pixels, and returns its probabilities and those of its members."""
    graph, inputs = _StackGraph(), formulas.inputs_of(predictor)
    record, n_classes = predictor.stack.record, len(predictor.classes)
    floats = {name: graph.cast(name, np.float32) for name in inputs}
    result, members, distances = formulas.whole_stack(graph, graph, predictor, floats)
    probabilities = graph.op("Identity", result, name="probabilities")
    graph.label(probabilities, record.rule, n_classes)
    outputs = [
        tensor("probabilities", np.float32, ["N", n_classes]),
        tensor("label", np.int64, ["N", n_classes] if record.rule.thresholds else ["N"]),
    ]
    if familiarity := record.familiarity:
        score = familiarity.score(graph, {name: distances[name]() for name in familiarity.weights})
        graph.op(
            "Greater", graph.op("Squeeze", score, (1,)), familiarity.threshold, name="unfamiliar"
        )
        outputs.append(tensor("unfamiliar", np.bool_, ["N"]))
    del distances  # They hold on to the graph.
    if sum(constant.ByteSize() for constant in graph.constants.values()) > MAX_WEIGHT_BYTES:
        raise StackfoldError("The stack is over ONNX's limit of 2 GB a file. Use --format bundle.")

    model = graph.model(
        [tensor(name, np.uint8, ["N", *size, 3]) for name, (size, _) in inputs.items()],
        # The members' are there only for the check.
        [*outputs, *(tensor(name, np.float32) for name in members.values())],
    )
    del graph  # It holds a copy of the weights.
    described = {
        name: {"height": height, "width": width, **decoding.model_dump(mode="json")}
        for name, ((height, width), decoding) in inputs.items()
    }
    metadata = {"classes": json.dumps(predictor.classes), "inputs": json.dumps(described)}
    metadata |= {"task": record.goal.task.name, **_described_rule(record.rule, predictor.classes)}
    onnx.helper.set_model_props(
        model, {**metadata, "resize": _RESIZE_RULE, "stackfold": __version__}
    )

    found, *by_member = open_session(model.SerializeToString()).run(
        ["probabilities", *members.values()], pixels
    )
    del model.graph.output[len(outputs) :]
    path.write_bytes(model.SerializeToString())
    return found, MetaFeatures(dict(zip(members, by_member, strict=True)))


def _described_rule(rule: DecisionRule, classes: Sequence[str]) -> dict[str, str]:
    """`thresholds` has the probability from which a class is named, for each that has one."""
    thresholds = dict(zip(classes, rule.thresholds or (), strict=False))
    if rule.positive is not None:
        thresholds[classes[rule.positive]] = rule.threshold
    return {
        "thresholds": json.dumps(thresholds),
        "rule": rule.model_dump_json(exclude_defaults=True),
    }
