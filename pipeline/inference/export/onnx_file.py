"""The stack as one ONNX file: from uint8 pixels to probabilities and a label."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ... import __version__
from ...errors import StackfoldError
from ...graphs.builder import Graph, tensor
from ...graphs.runtime import open_session
from ...learners.boosting import BoostedModel
from ...members.network import FLOAT16_MAX, Network
from ...stacking.decision import DecisionRule
from ...stacking.features import MetaFeatures
from ..predictor import FirstLevel
from . import formulas

_MOST_BYTES = 2**31 - 2**24
_NAMES = {"subtract": "Sub", "multiply": "Mul", "maximum": "Max"}
_RESIZE_RULE = "whole frame, upright, RGB, Pillow bicubic, without keeping the aspect ratio"


class _OnnxAlgebra(Graph):
    def apply(self, function: str, x: str, *others: str | float) -> str:
        return self.op(_NAMES.get(function, function.title()), x, *others)

    def affine(self, x: str, scale: np.ndarray | float, shift: np.ndarray | float) -> str:
        return self.op("Add", self.op("Mul", x, scale), shift)

    def dense(self, x: str, kernel: np.ndarray, bias: np.ndarray) -> str:
        return self.op("Gemm", x, kernel, bias)

    def concatenate(self, parts: Sequence[str]) -> str:
        return self.op("Concat", *parts, axis=1)

    def one_hot_of_largest(self, x: str, width: int) -> str:
        return self.op("Hardmax", x)

    def trees(self, x: str, model: BoostedModel) -> str:
        forest = json.loads(model.booster.save_raw("json"))["learner"]["gradient_booster"]["model"]
        columns = defaultdict(list)
        for number, (tree, label) in enumerate(
            zip(forest["trees"], forest["tree_info"], strict=True)
        ):
            for node, left in enumerate(tree["left_children"]):
                value = float(tree["split_conditions"][node])  # In a leaf, its output.
                cells = {
                    "nodes_treeids": number,
                    "nodes_nodeids": node,
                    "nodes_modes": "LEAF" if left < 0 else "BRANCH_LT",
                    "nodes_featureids": 0 if left < 0 else tree["split_indices"][node],
                    "nodes_values": value,
                    "nodes_truenodeids": max(left, 0),
                    "nodes_falsenodeids": max(tree["right_children"][node], 0),
                }
                if left < 0:
                    cells |= {"target_treeids": number, "target_nodeids": node}
                    cells |= {"target_ids": label, "target_weights": value}
                for name, cell in cells.items():
                    columns[name].append(cell)
        options: dict[str, Any] = {"domain": "ai.onnx.ml", "n_targets": model.n_classes, **columns}
        return self.op("TreeEnsembleRegressor", x, **options)

    def mirrored(self, pixels: str) -> str:
        return self.op("Slice", pixels, (-1,), (np.iinfo(np.int64).min,), (2,), (-1,))

    def trunk(self, network: Network, views: Sequence[str]) -> list[str]:
        if not network.is_translatable:
            raise StackfoldError(
                f"{network.member.name} has layers that cannot be exported as onnx. "
                "Use --format keras or bundle."
            )
        cuts = (network.write_trunk(self, view) for view in views)
        clipped = (self.op("Clip", cut, -FLOAT16_MAX, FLOAT16_MAX) for cut in cuts)
        return [self.cast(self.cast(cut, np.float16), np.float32) for cut in clipped]

    def tail(self, network: Network, views: Sequence[str]) -> list[str]:
        return [network.write_tail(self, view) for view in views]

    def label(self, probabilities: str, rule: DecisionRule, n_classes: int) -> str:
        scores = self.op("Mul", probabilities, np.array(rule.weights or 1.0))
        if rule.positive is not None:
            reached = self.op("GreaterOrEqual", probabilities, rule.threshold)
            is_positive = self.op("Equal", np.arange(n_classes), (rule.positive,))
            scores = self.op("Where", is_positive, self.op("Where", reached, 1e30, -1.0), scores)
        return self.op("ArgMax", scores, name="label", axis=1, keepdims=0)


def write(
    first_level: FirstLevel, path: Path, pixels: Mapping[str, np.ndarray]
) -> tuple[np.ndarray, MetaFeatures]:
    """Also runs it on some pixels, and returns its probabilities and those of its members."""
    stack, graph = first_level.stack, _OnnxAlgebra()
    n_classes, decodings = len(stack.classes), formulas.inputs_of(first_level)
    floats = {name: graph.cast(name, np.float32) for name in decodings}
    result, members = formulas.whole_stack(graph, first_level, floats)
    graph.label(
        graph.op("Identity", result, name="probabilities"), stack.meta.choice.rule, n_classes
    )
    if sum(constant.ByteSize() for constant in graph.constants.values()) > _MOST_BYTES:
        raise StackfoldError("The stack is over ONNX's limit of 2 GB a file. Use --format bundle.")

    model = graph.model(
        [tensor(name, np.uint8, ["N", *size, 3]) for name, (size, _) in decodings.items()],
        [
            tensor("probabilities", np.float32, ["N", n_classes]),
            tensor("label", np.int64, ["N"]),
            *(tensor(name, np.float32) for name in members.values()),  # Only for the check.
        ],
    )
    del graph
    inputs = {
        name: {"height": height, "width": width, "white_level": white}
        for name, ((height, width), white) in decodings.items()
    }
    metadata = {"classes": json.dumps(stack.classes), "inputs": json.dumps(inputs)}
    onnx.helper.set_model_props(
        model, {**metadata, "resize": _RESIZE_RULE, "stackfold": __version__}
    )

    found, _, *by_member = open_session(model.SerializeToString()).run(None, pixels)
    del model.graph.output[2:]
    path.write_bytes(model.SerializeToString())
    return found, MetaFeatures(dict(zip(members, by_member, strict=True)))
