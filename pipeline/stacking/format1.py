"""Turns the second level that version 0.1.0 saved into a `Stack` with the same predictions."""

from typing import Any

import numpy as np

from .. import learners
from ..learners.base import Learner
from .conformal import Conformal
from .decision import Goal
from .features import ALL_FOLDS, OutOfFold
from .fitting import fit_rivals, summarise_training
from .records import MetaRecord, Rivals, TrainingSummary
from .stack import Arrays, Stack


def upgrade(
    meta_json: dict[str, Any],
    meta_arrays: Arrays,
    conformal_arrays: Arrays,
    oof: OutOfFold | None,
    held_out: np.ndarray | None,
    own_learner: Learner | None = None,
) -> Stack:
    """A run gives `oof` and the stack's `held_out` probabilities. A bundle has neither."""
    settings, choice, old = meta_json["settings"], meta_json["choice"], meta_json["training"]
    goal = Goal(
        metric=settings["metric"], positive=settings["positive"], recall=settings["recall"] or None
    )
    record = MetaRecord(
        **choice,
        classes=meta_json["classes"],
        members=tuple(meta_json["members"]),
        goal=goal,
        latency=None,
        importance=old["importance"],
        training=TrainingSummary(
            class_sizes=old["class_sizes"],
            shares=(np.array(old["class_sizes"]) / sum(old["class_sizes"])).tolist(),
            stack=old["stack"],
            n_groups=None,
            false_alarms=None,
            members=old["members"],
        ),
        rivals=Rivals(
            members=old["member_rules"], mean=old["mean_rule"], mean_of_inputs=old["mean_rule"]
        ),
    )
    if oof is None or held_out is None:
        # A bundle did not keep which fold each score came from.
        labels, on_truth = conformal_arrays["labels"], conformal_arrays["on_truth"]
        folds = np.full(len(labels), ALL_FOLDS)
    else:
        folds, labels = oof.folds, oof.labels
        on_truth = held_out[np.arange(len(labels)), labels]
        rivals = fit_rivals(oof, goal, record.inputs)
        training = summarise_training(oof, goal, record.rule, held_out, rivals)
        record = record.model_copy(update={"rivals": rivals, "training": training})

    learner = own_learner or learners.get(record.learner)
    learner.check()
    # No fold's own meta-learner was saved, so the final one stands in for each.
    fold_arrays = dict.fromkeys(np.unique(folds).tolist(), meta_arrays)
    conformal = Conformal.of(folds, labels, on_truth)
    return Stack(record, learner, learner.restore(meta_arrays), conformal, fold_arrays)
