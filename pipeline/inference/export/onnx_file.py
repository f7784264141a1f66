"""The stack as one ONNX file, from uint8 pixels to probabilities and a label.

Its networks are the very graphs that the run was scored with, unless it is portable.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx

from ...errors import StackfoldError
from ...graphs.builder import MAX_WEIGHT_BYTES, tensor
from ...graphs.runtime import open_session
from ...members.trained import FoldModel
from ...members.trunks import FLOAT16_MAX
from ...stacking.cascade import CascadeModel
from ...stacking.stack import Stack
from ...store.model import MemberFiles
from ...tasks.rule import DecisionRule
from ..predictor import Predictor
from . import formulas, portable
from .onnx_ops import OnnxOps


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

    def confidence(self, probabilities: str, rule: DecisionRule, n_classes: int) -> str:
        """As `Task.confidence`, of the output `label`."""
        if rule.thresholds is not None:
            has = self.cast("label", np.bool_)
            each = self.op("Where", has, probabilities, self.op("Sub", 1.0, probabilities))
            return self.op("ReduceProd", each, (1,), keepdims=0)
        is_label = self.op("Equal", self.op("Unsqueeze", "label", (1,)), range(n_classes))
        own = self.op("Mul", self.cast(is_label, np.float32), probabilities)
        return self.op("ReduceSum", own, (1,), keepdims=0)

    def _rounded(self, x: str) -> str:
        clipped = self.op("Clip", x, -FLOAT16_MAX, FLOAT16_MAX)
        return self.cast(self.cast(clipped, np.float16), np.float32)


class _PortableGraph(_StackGraph):
    def trunk(self, member: MemberFiles, views: Sequence[str]) -> list[list[str]]:
        graph = portable.without_int8(member.trunk.read()["graph"].tobytes())
        return [self.inline(graph, view) for view in views]


def _excess_distance(
    graph: OnnxOps, stack: Stack, features: str, distances: Mapping[str, Callable[[], str]]
) -> str:
    """Above 0 for an unfamiliar image. In a cascade, the stage that answers is the judge."""
    judges = [*filter(None, [*stack.record.early_familiarity, stack.record.familiarity])]
    found = {name: distances[name]() for name in sorted({n for j in judges for n in j.weights})}
    excess = [graph.op("Sub", judge.score(graph, found), judge.threshold) for judge in judges]
    if isinstance(stack.model, CascadeModel) and stack.record.early_familiarity:
        return str(stack.model.of_answering_stage(graph, features, excess))
    return excess[-1]


def write(predictor: Predictor, path: Path, is_portable: bool) -> formulas.Runner:
    graph, inputs = (
        _PortableGraph() if is_portable else _StackGraph(),
        formulas.inputs_of(predictor),
    )
    record, n_classes = predictor.stack.record, len(predictor.classes)
    floats = {name: graph.cast(name, np.float32) for name in inputs}
    result, features, distances = formulas.whole_stack(graph, graph, predictor, floats)
    probabilities = graph.op("Identity", result, name="probabilities")
    graph.label(probabilities, record.rule, n_classes)
    outputs = [
        tensor("probabilities", np.float32, ["N", n_classes]),
        tensor("label", np.int64, ["N", n_classes] if record.rule.thresholds else ["N"]),
    ]
    if familiarity := record.familiarity:
        excess = _excess_distance(graph, predictor.stack, features, distances)
        graph.op("Greater", graph.op("Squeeze", excess, (1,)), 0.0, name="unfamiliar")
        outputs.append(tensor("unfamiliar", np.bool_, ["N"]))
    if acceptance := record.acceptance:
        confidence = graph.confidence(probabilities, record.rule, n_classes)
        is_unsure = graph.op("Less", confidence, acceptance.threshold)
        graph.op("Or", is_unsure, "unfamiliar" if familiarity else is_unsure, name="refer")
        outputs.append(tensor("refer", np.bool_, ["N"]))
    del distances  # They hold on to the graph.
    if is_portable:
        portable.halve_weights(graph)
    if sum(constant.ByteSize() for constant in graph.constants.values()) > MAX_WEIGHT_BYTES:
        raise StackfoldError("The stack is over ONNX's limit of 2 GB a file. Use --format bundle.")

    model = graph.model(
        [tensor(name, np.uint8, ["N", *size, 3]) for name, (size, _) in inputs.items()], outputs
    )
    del graph  # It holds a copy of the weights.
    metadata = formulas.description(predictor).items()
    onnx.helper.set_model_props(
        model, {key: text if isinstance(text, str) else json.dumps(text) for key, text in metadata}
    )
    path.write_bytes(model.SerializeToString())
    del model
    session = open_session(path.read_bytes())
    return lambda pixels: session.run(["probabilities"], pixels)[0]
