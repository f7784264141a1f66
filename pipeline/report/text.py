"""What the terminal shows: the data, the meta-learner and the scores."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from ..data.dataset import TEST, TRAIN, Dataset, Exclusion
from ..errors import count, some
from ..evaluation.results import ModelScores, Scores
from ..learners.per_label import BY_LABEL
from ..stacking.decision import Goal
from ..stacking.records import MetaRecord
from ..stacking.subsets import latency_of
from ..tasks import MULTILABEL, ORDINAL, SINGLE
from ..tasks.names import score_name, score_text
from . import verdict
from .layout import percent, printable, table

__all__ = ["data_summary", "meta_summary", "percent", "printable", "results", "table"]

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
    kind = {MULTILABEL: "labels", ORDINAL: "grades"}.get(dataset.task, "classes")
    heading = (
        f"{count(len(dataset.samples), 'image')}, {len(dataset.classes):,} {kind}, "
        f"{dataset.n_folds} folds"
    )
    return f"{heading}, {count(len(groups), 'group')}" if groups else heading


def kind_of(reason: str) -> str:
    """A reason without its details, which follow a colon or a bracket."""
    return re.split(r": | \(", reason)[0]


def meta_summary(record: MetaRecord) -> str:
    goal = record.goal
    board = {entry["learner"]: ModelScores.model_validate(entry) for entry in record.leaderboard}
    lines = [
        f"Cross-validated on the out-of-fold rows, best {goal.metric} first",
        _score_table(board, goal),
    ]
    if record.learner != next(iter(board)):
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
    if record.latency:
        lines.append(
            f"It needs {latency_of(record.inputs, record.latency.members):.1f} ms for an image on "
            f"this machine, of the {record.latency.limit:g} ms allowed."
        )
    if record.rule.weights:
        lines.append(f"Rare classes are weighted up, for {goal.metric}.")
    if goal.recall:
        lines.append(
            f"For a recall of {verdict.target(goal.recall)}, an image is labelled "
            f"{goal.positive!r} from a probability of {record.rule.threshold:.3g}."
        )
    return "\n".join(lines)


def results(scores: Scores) -> str:
    """The tables, the verdict and any advice."""
    images = count(scores.n_images, "image")
    heading = (
        f"Scores on the held-out test set of {images}"
        if scores.scored_on == "test"
        else f"Scores by cross-validation on {images} (the run has no test set)"
    )
    models = {
        f"always {verdict.guess_name(scores)}": scores.largest_class,
        **scores.members,
        **({"mean of the members": scores.mean} if len(scores.members) > 1 else {}),
        f"stack ({scores.learner})": scores.stack,
    }
    parts = [
        f"{heading}\n{rule_note(scores.goal)}".strip(),
        _score_table(models, scores.goal),
        _class_table(scores),
        "\n".join(verdict.sentences(scores)),
        _rare_class_advice(scores),
    ]
    return "\n\n".join(filter(None, parts))


def rule_note(goal: Goal) -> str:
    """How the rows of a table turn probabilities into labels, unless by the likeliest class."""
    if goal.recall:
        recall = verdict.target(goal.recall)
        return f"Each row has its own threshold, set out of fold for a recall of {recall}."
    if goal.is_balanced:
        return f"Each row weights the classes for {goal.metric}, as tuned out of fold."
    return {
        MULTILABEL: "Each row has a threshold for each label, tuned out of fold for F1. "
        "Accuracy is the share of the images that get every label right.",
        ORDINAL: "Each row answers with the grade at the least expected distance from the truth.",
    }.get(goal.task, "")


def score_columns(goal: Goal) -> tuple[str, ...]:
    return (*(("recall", "false_alarms") if goal.recall else ()), *goal.task.shown)


def _score_table(models: Mapping[str, ModelScores], goal: Goal) -> str:
    columns = score_columns(goal)
    rows = [
        (name, *(score_text(column, getattr(scores, column)) for column in columns))
        for name, scores in models.items()
    ]
    return table([("", *(score_name(column, short=True) for column in columns)), *rows])


def by_recall(scores: Scores) -> list[str]:
    """The classes, the most often missed first, and last those that were not scored."""
    recalls = {name: score.recall for name, score in scores.per_class.items()}
    return sorted(recalls, key=lambda name: (recalls[name] is None, recalls[name]))


def _class_table(scores: Scores) -> str:
    n_hidden = max(len(scores.classes) - _MAX_CLASSES_LISTED, 0)
    names = by_recall(scores)[:_MAX_CLASSES_LISTED] if n_hidden else scores.classes
    rows = [
        (
            name,
            percent(s.precision),
            percent(s.recall),
            f"{s.support:,}",
            threshold_text(s.threshold),
        )
        for name, s in ((name, scores.per_class[name]) for name in names)
    ]
    header = (
        "class",
        "precision",
        "recall",
        "images",
        "threshold" * (scores.goal.task == MULTILABEL),
    )
    more = f"\n({n_hidden:,} more, with no lower recall, are in metrics.json)" if n_hidden else ""
    return table([header, *rows]) + more


def threshold_text(threshold: float | None) -> str:
    return "" if threshold is None else f"{threshold:.2f}"


def _rare_class_advice(scores: Scores) -> str:
    usual_size = scores.n_images / len(scores.per_class)
    missed = [
        printable(name)
        for name, score in scores.per_class.items()
        if score.recall is not None and score.recall < 0.5 and score.support < 0.75 * usual_size
    ]
    if not missed or scores.goal.task != SINGLE or scores.goal.recall or scores.goal.is_balanced:
        return ""
    return (
        f"Rare classes that are mostly missed: {some(missed)}. To find more of them, at the price "
        "of false alarms, run train-meta with --metric balanced_accuracy, or with --positive CLASS "
        "--recall 0.95, or train with --class-weights."
    )
