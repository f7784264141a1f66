"""Reads class probabilities that another tool has written, by id and by class name."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...errors import StackfoldError, count, some
from ...settings.data import DataSettings
from ..dataset import Dataset
from .columns import Table, open_table
from .names import tidy

_ROUNDING = 0.02
_PREFIXES = ("p_", "", "prob_", "proba_", "probability_")


def read_predictions(
    paths: Sequence[Path], dataset: Dataset, settings: DataSettings
) -> tuple[np.ndarray, np.ndarray]:
    """The probabilities of the run's training rows and of its test rows, in the run's order."""
    ids = [_plain(name) for name in (*dataset.train.ids, *dataset.test.ids)]
    known = set(ids)
    by_id: dict[str, np.ndarray] = {}
    for path in paths:
        table = open_table(path, settings, lambda cell: _plain(cell) in known)
        image = _id_column(table, known, settings)
        # Rows on other images, or of totals, need not be probabilities.
        kept = [i for i, name in enumerate(table.values(image)) if _plain(name) in known]
        table = table.take(kept)
        rows = _probabilities(table, dataset, image)
        for name, row in zip(table.values(image), rows, strict=True):
            if by_id.setdefault(_plain(name), row) is not row:
                raise StackfoldError(f"{path}: '{name}' has more than one row of predictions.")

    if missing := [name for name in ids if name not in by_id]:
        raise StackfoldError(
            f"There is no prediction for {count(len(missing), 'image')} of the run: "
            f"{some(missing)}. Give a row for every id in samples.csv."
        )
    on_train, on_test = np.split(np.array([by_id[name] for name in ids]), [len(dataset.train)])
    return on_train, on_test


def _plain(name: str) -> str:
    # The apostrophe is the one that samples.csv puts before a would-be formula.
    return tidy(name).replace("\\", "/").lstrip("'")


def _id_column(table: Table, ids: set[str], settings: DataSettings) -> int:
    # The run's own --image-column is about its data, so this table need not have it.
    given = settings.image_column if table.has(settings.image_column or "?") else None
    column = table.image_column(given, lambda cell: _plain(cell) in ids)
    if column is None or not table.has_header:
        raise StackfoldError(
            f"{table.path} needs a header row, with a column 'id' and a column for each class."
        )
    table.refuse_swallowed_lines(column)
    return column


def _class_columns(table: Table, classes: tuple[str, ...], image: int) -> dict[str, int]:
    """The column of each class that has one. Spelling matters only where it tells classes apart."""
    header = {column: cell for column, cell in enumerate(table.header) if column != image}
    best: dict[str, list[int]] = {}
    for plain in (str, _loose):
        for prefix in _PREFIXES:
            names = {plain(prefix + name): name for name in classes}
            found = defaultdict(list)
            for column, cell in header.items():
                if len(names) == len(classes) and plain(cell) in names:
                    found[names[plain(cell)]].append(column)
            best = max(best, found, key=len)
    return {name: table.only(found, f"for '{name}'", "Keep one.") for name, found in best.items()}


def _loose(name: str) -> str:
    return re.sub(r"[\s_-]+(?=.)", "", name.casefold())


def _probabilities(table: Table, dataset: Dataset, image: int) -> np.ndarray:
    classes, adds_up = dataset.classes, dataset.task.link == "softmax"
    given = _class_columns(table, classes, image)
    # With two classes, one column says it all.
    absent = [name for name in classes if name not in given]
    if absent and (len(given), len(classes), adds_up) != (1, 2, True):
        raise StackfoldError(
            f"{table.path} has no column for {some(absent)}. "
            "Each class needs one, called CLASS or p_CLASS."
        )
    values = np.full((len(table.rows), len(classes)), np.nan)
    for name, column in given.items():
        values[:, classes.index(name)] = [_number(cell) for cell in table.values(column)]
    if len(given) == 1:
        first = classes.index(next(iter(given)))
        values[:, 1 - first] = 1 - values[:, first]
    totals = values.sum(axis=1) if adds_up else values.max(axis=1).clip(1)
    valid = (values >= 0).all(axis=1) & (np.abs(totals - 1) <= _ROUNDING)
    if not valid.all():
        wrong = int(valid.argmin())
        cells = some(repr(table.rows[wrong][column]) for column in given.values())
        raise StackfoldError(
            f"{table.path}, line {table.lines[wrong]}: the values are not probabilities: {cells}. "
            f"They must lie between 0 and 1{', and add up to 1' * adds_up}."
        )
    return values / totals[:, None]


def _number(text: str) -> float:
    # No probability has a thousands separator, so a comma is a decimal one.
    try:
        return float(text.removesuffix("%").replace(",", ".")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return np.nan
