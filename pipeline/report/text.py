"""What the terminal shows: the data, the meta-learner and the scores."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..data.dataset import TEST, TRAIN, Dataset, Exclusion
from ..errors import count
from ..evaluation.results import Scores
from ..learners.per_label import BY_LABEL
from ..stacking.decision import Goal
from ..stacking.records import Cascade, MetaRecord
from ..tasks.names import gain_text
from . import tables
from .layout import printable, table
from .phrases import guess_name, target
from .verdict import wording

__all__ = ["data_summary", "meta_summary", "printable", "results", "table"]

_MAX_CLASSES_LISTED = 30


def data_summary(dataset: Dataset, excluded: Sequence[Exclusion]) -> str:
    train, test = (
        dataset.task.class_sizes(split.labels, len(dataset.classes))
        for split in (dataset.train, dataset.test)
    )
    rows = [(name, f"{train[c]:,}", f"{test[c]:,}") for c, name in enumerate(dataset.classes)]
    if len(rows) > _MAX_CLASSES_LISTED:
        rows = [rows[c] for c in np.argsort(-train, kind="stable")]
        rows[5:-5] = [(f"({len(rows) - 10:,} more)", "", "")]
    total = ("all", f"{len(dataset.train):,}", f"{len(dataset.test):,}")
    lines = [data_heading(dataset), table([("class", TRAIN, TEST), *rows, total])]
    if excluded:
        reasons = Counter(kind_of(item.reason) for item in excluded)
        lines.append("Left out, and listed in excluded.csv:")
        lines += [f"{number:7,}  {reason}" for reason, number in reasons.most_common()]
    return "\n".join(lines)


def data_heading(dataset: Dataset) -> str:
    groups = {sample.group.casefold() for sample in dataset.samples} - {""}
    heading = (
        f"{count(len(dataset.samples), 'image')}, {len(dataset.classes):,} {dataset.task.plural}, "
        f"{dataset.n_folds} folds"
    )
    return f"{heading}, {count(len(groups), 'group')}" if groups else heading


def kind_of(reason: str) -> str:
    """A reason without its details, which follow a colon or a bracket."""
    return re.split(r": | \(", reason)[0]


def meta_summary(record: MetaRecord) -> str:
    goal = record.goal
    heads, rows, _ = tables.learners(record, {})
    lines = [
        f"Cross-validated on the out-of-fold rows, best {goal.metric} first",
        table([["", *heads[1:]], *rows]),
    ]
    if record.learner != rows[0][0]:
        lines.append(f"{record.learner} is the simplest that is not clearly beaten.")
    chosen = ", ".join(
        f"{key} {value:.3g}" if isinstance(value, float) else f"{key} {value}"
        for key, value in record.parameters.items()
        if key != BY_LABEL
    )
    inputs = [*record.inputs, *(["image features"] if record.image_features else [])]
    lines.append(
        f"Fitted {record.learner}{f' ({chosen})' if chosen else ''} on {', '.join(inputs)}"
    )
    if idle := [name for name in record.members if name not in record.inputs]:
        lines.append(f"Not used, and so not run to predict: {', '.join(idle)}")
    if record.latency and record.latency.limit:
        lines.append(
            f"It needs {record.latency.total(record.inputs):.1f} ms for an image on "
            f"this machine, of the {record.latency.limit:g} ms allowed."
        )
    if record.cascade:
        lines.append(cascade_summary(record.cascade, goal))
    if acceptance := record.acceptance:
        lines.append(
            f"For {target(acceptance.target)} right, answers are accepted from a "
            f"confidence of {acceptance.threshold:.4g}: {acceptance.share:.1%} of all, out of fold."
        )
    if record.rule.weights:
        lines.append(f"Rare classes are weighted up, for {goal.metric}.")
    if goal.recall:
        lines.append(
            f"For a recall of {target(goal.recall)}, an image is labelled "
            f"{goal.positive!r} from a probability of {record.rule.threshold:.3g}."
        )
    return "\n".join(lines)


def cascade_summary(cascade: Cascade, goal: Goal) -> str:
    heads, rows, _ = tables.cascade(cascade)
    return (
        f"{table([heads, *rows])}\n"
        f"It needs {cascade.speedup:.1f} times less of the networks' time than the whole stack, "
        f"for {gain_text(goal.headline, cascade.gain)} on the training images."
    )


def results(scores: Scores, run: Path | None = None) -> str:
    """The tables and the verdict."""
    if not scores.are_true:
        return wording(scores).text(run)
    images = count(scores.n_images, "image")
    heading = (
        f"Scores on the held-out test set of {images}"
        if scores.scored_on == "test"
        else f"Scores by cross-validation on {images} (the run has no test set)"
    )
    models = {
        f"always {guess_name(scores)}": scores.largest_class,
        **scores.members,
        **({"mean of the members": scores.mean} if len(scores.members) > 1 else {}),
        f"stack ({scores.learner})": scores.stack,
    }
    heads, rows, _ = tables.of_scores("", models, scores.goal)
    parts = [
        f"{heading}\n{rule_note(scores.goal)}".strip(),
        table([heads, *rows]),
        _class_table(scores),
        wording(scores).text(run),
    ]
    return "\n\n".join(filter(None, parts))


def rule_note(goal: Goal) -> str:
    """How the rows of a table turn probabilities into labels, unless by the likeliest class."""
    if goal.recall:
        recall = target(goal.recall)
        return f"Each row has its own threshold, set out of fold for a recall of {recall}."
    if goal.is_balanced:
        return f"Each row weights the classes for {goal.metric}, as tuned out of fold."
    return goal.task.rule_note


def _class_table(scores: Scores) -> str:
    heads, rows, _ = tables.classes(scores)
    if (n_hidden := len(rows) - _MAX_CLASSES_LISTED) <= 0:
        return table([heads, *rows])
    more = f"({n_hidden:,} more, with no lower recall, are in metrics.json)"
    return f"{table([heads, *rows[:_MAX_CLASSES_LISTED]])}\n{more}"
