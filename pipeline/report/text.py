"""Results as plain-text tables."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from ..data.dataset import TEST, TRAIN, Dataset, Exclusion
from ..errors import count, some
from ..stacking.decision import DecisionRule
from ..store.model import MetaRecord

_MAX_CLASSES_LISTED = 30


def table(rows: Sequence[Sequence[object]]) -> str:
    """Align the first column to the left and the others to the right."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    lines = []
    for first, *rest in cells:
        padded = (" " * (w - _width(cell)) + cell for cell, w in zip(rest, widths[1:], strict=True))
        lines.append("  ".join([first + " " * (widths[0] - _width(first)), *padded]).rstrip())
    return "\n".join(lines)


def printable(text: str) -> str:
    """A control character in a class name must not steer the terminal, or break a figure."""
    return "".join(
        repr(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cs", "Cn") else c for c in text
    )


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"


def data_summary(dataset: Dataset, excluded: Sequence[Exclusion]) -> str:
    counts = Counter((sample.label, sample.split) for sample in dataset.samples)
    rows: list[Sequence[object]] = [
        (name, f"{counts[name, TRAIN]:,}", f"{counts[name, TEST]:,}") for name in dataset.classes
    ]
    if len(rows) > _MAX_CLASSES_LISTED:
        rows.sort(key=lambda row: -counts[str(row[0]), TRAIN])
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
        f"{count(len(dataset.samples), 'image')}, {len(dataset.classes):,} classes, "
        f"{dataset.n_folds} folds"
    )
    return f"{heading}, {count(len(groups), 'group')}" if groups else heading


def kind_of(reason: str) -> str:
    """A reason without its details, which follow a colon or a bracket."""
    return re.split(r": | \(", reason)[0]


def _score_table(models: Mapping[str, Mapping[str, Any]]) -> str:
    rows = [
        (
            name,
            *(percent(score[key]) for key in ("accuracy", "balanced_accuracy", "macro_f1")),
            "-" if score["auc"] is None else f"{score['auc']:.3f}",
            f"{score['log_loss']:.3f}",
        )
        for name, score in models.items()
    ]
    return table([("", "accuracy", "balanced", "macro F1", "AUC", "log-loss"), *rows])


def meta_summary(record: MetaRecord) -> str:
    choice, settings = record.choice, record.settings
    lines = [
        f"Cross-validated on the out-of-fold rows, best {settings.metric} first",
        _score_table({entry["learner"]: entry for entry in choice.leaderboard}),
    ]
    if choice.learner != choice.leaderboard[0]["learner"]:
        lines.append(f"{choice.learner} is the simplest that is not clearly beaten.")
    chosen = ", ".join(
        f"{key} {value:.3g}" if isinstance(value, float) else f"{key} {value}"
        for key, value in choice.parameters.items()
    )
    inputs = [*choice.inputs, *(["image features"] if choice.image_features else [])]
    lines.append(
        f"Fitted {choice.learner}{f' ({chosen})' if chosen else ''} on {', '.join(inputs)}"
    )
    if idle := [name for name in record.members if name not in choice.inputs]:
        lines.append(f"Not used, and so not run to predict: {', '.join(idle)}")
    if choice.rule.weights:
        lines.append(f"Rare classes are weighted up, for {settings.metric}.")
    if choice.rule.positive is not None:
        lines.append(
            f"For a recall of {settings.recall:.0%}, an image is labelled {settings.positive!r} "
            f"from a probability of {choice.rule.threshold:.3g}."
        )
    return "\n".join(lines)


def rare_class_advice(metrics: Mapping[str, Any], rule: DecisionRule) -> str:
    usual_size = metrics["n_images"] / len(metrics["per_class"])
    missed = [
        printable(name)
        for name, score in metrics["per_class"].items()
        if 0 < score["support"] < 0.75 * usual_size and score["recall"] < 0.5
    ]
    if not missed or rule != DecisionRule():
        return ""
    return (
        f"Rare classes that are mostly missed: {some(missed)}. To find more of them, at the price "
        "of false alarms, run train-meta with --metric balanced_accuracy, or with --positive CLASS "
        "--recall 0.95, or train with --class-weights."
    )


def scores(metrics: Mapping[str, Any]) -> str:
    images = count(metrics["n_images"], "image")
    heading = (
        f"Scores on the held-out test set of {images}"
        if metrics["scored_on"] == "test"
        else f"Scores by cross-validation on {images} (the run has no test set)"
    )
    models = {
        "always the largest class": metrics["largest_class"],
        **metrics["members"],
        "mean of the members": metrics["mean"],
        f"stack ({metrics['learner']})": metrics["stack"],
    }
    by_class = [
        (name, percent(score["precision"]), percent(score["recall"]), f"{score['support']:,}")
        for name, score in metrics["per_class"].items()
    ]
    return "\n\n".join(
        [
            heading,
            _score_table(models),
            table([("class", "precision", "recall", "images"), *by_class]),
        ]
    )
