"""Predictions as plain values, and as the rows of `predict`'s table and `test_predictions.csv`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress
from typing import NamedTuple

from ..stacking.stack import Predictions

_FLAGS = {True: "true", False: "false", None: ""}


class Answer(NamedTuple):
    """One image of `Predictions`, in a form that JSON can hold."""

    label: str
    confidence: float
    probabilities: list[float]
    unfamiliar: bool | None
    refer: bool | None
    prediction_set: list[str] | None
    measures: list[float] | None


def answers(found: Predictions, classes: Sequence[str]) -> Iterator[Answer]:
    labels = found.task.decode(found.labels, classes)
    arrays = found.confidence, found.probabilities, found.unfamiliar, found.refer, found.sets
    columns = ([None] * len(labels) if a is None else a.tolist() for a in (*arrays, found.measures))
    for answer in map(Answer, labels, *columns):
        held = answer.prediction_set
        yield answer._replace(prediction_set=held and list(compress(classes, held)))


def cells(answer: Answer, classes: Sequence[str], **further: object) -> dict[str, object]:
    """By column. `prediction_set` and `refer` are there only if they were asked for."""
    numbers = dict(zip((f"p_{name}" for name in classes), answer.probabilities, strict=True))
    row: dict[str, object] = {"label": answer.label, "confidence": rounded(answer.confidence)}
    row |= {column: rounded(p) for column, p in numbers.items()} | further
    if answer.prediction_set is not None:
        row["prediction_set"] = "|".join(answer.prediction_set)
    if answer.refer is not None:
        row["refer"] = _FLAGS[answer.refer]
    return row | {"unfamiliar": _FLAGS[answer.unfamiliar]}


def with_header(rows: Iterable[Mapping[str, object]]) -> Iterator[list[object]]:
    for number, row in enumerate(rows):
        if number == 0:
            yield list(row)
        yield list(row.values())


def rounded(probability: float) -> float:
    return float(f"{probability:.6g}")
