"""Predictions as the columns of a table, for `predict` and for `test_predictions.csv`."""

from collections.abc import Iterator, Sequence

from ..stacking.stack import Predictions


def header(classes: Sequence[str], first: str = "image") -> list[str]:
    return [first, "label", "confidence", *(f"p_{name}" for name in classes)]


def rows(
    ids: Sequence[str],
    predictions: Predictions,
    classes: Sequence[str],
    *further_columns: Sequence[object],
) -> Iterator[list[object]]:
    """The cells under `header`, then those of any further columns, and last `unfamiliar`."""
    labels, flags = predictions.task.decode(predictions.labels, classes), predictions.unfamiliar
    marks = [""] * len(ids) if flags is None else ["true" if flag else "false" for flag in flags]
    numbers = zip(predictions.confidence, predictions.probabilities, strict=True)
    for name, label, (confidence, row), *rest in zip(
        ids, labels, numbers, *further_columns, marks, strict=True
    ):
        yield [name, label, *(float(f"{p:.6g}") for p in (confidence, *row)), *rest]
