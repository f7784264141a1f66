"""Predictions as the rows of a table, for `predict` and for `test_predictions.csv`."""

from collections.abc import Iterator, Sequence

from ..stacking.stack import Predictions


def header(classes: Sequence[str]) -> list[str]:
    return ["image", "label", "confidence", *(f"p_{name}" for name in classes)]


def rows(
    ids: Sequence[str], predictions: Predictions, classes: Sequence[str]
) -> Iterator[list[object]]:
    for image, row, label in zip(ids, predictions.probabilities, predictions.labels, strict=True):
        rounded = [float(f"{probability:.6g}") for probability in row]
        yield [image, classes[label], rounded[label], *rounded]
