"""Reads class probabilities that another tool has written, by id and by class name."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...errors import StackfoldError, count, some
from ...settings.data import DataSettings
from ..dataset import Dataset
from .columns import Table
from .names import tidy
from .tables import open_table

_ROUNDING = 0.02


def read_predictions(
    paths: Sequence[Path], dataset: Dataset, settings: DataSettings
) -> tuple[np.ndarray, np.ndarray]:
    """The probabilities of the run's training rows and of its test rows, in the run's order."""
    by_id: dict[str, np.ndarray] = {}
    for path in paths:
        table, image = open_table(path, settings, labelled=False)
        for name, row in zip(
            table.values(image), _probabilities(table, dataset.classes), strict=True
        ):
            if by_id.setdefault(_plain(name), row) is not row:
                raise StackfoldError(f"{path}: '{name}' has more than one row of predictions.")

    ids = [_plain(name) for name in (*dataset.train.ids, *dataset.test.ids)]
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


def _probabilities(table: Table, classes: tuple[str, ...]) -> np.ndarray:
    prefix = "p_" if any(f"p_{name}" in table.header for name in classes) else ""
    given = [name for name in classes if prefix + name in table.header]
    # With two classes, one column says it all.
    absent = [name for name in classes if name not in given]
    if absent and (len(given), len(classes)) != (1, 2):
        raise StackfoldError(
            f"{table.path} has no column for {some(absent)}. "
            "Each class needs one, called CLASS or p_CLASS."
        )
    values = np.full((len(table.rows), len(classes)), np.nan)
    for name in given:
        values[:, classes.index(name)] = [
            _number(v) for v in table.values(table.named(prefix + name))
        ]
    if len(given) == 1:
        known = classes.index(given[0])
        values[:, 1 - known] = 1 - values[:, known]
    totals = values.sum(axis=1)
    valid = (values >= 0).all(axis=1) & (np.abs(totals - 1) <= _ROUNDING)
    if not valid.all():
        raise StackfoldError(
            f"{table.path}, line {table.lines[int(valid.argmin())]}: the values are not "
            "probabilities. They must lie between 0 and 1, and add up to 1."
        )
    return values / totals[:, None]


def _number(text: str) -> float:
    # No probability has a thousands separator, so a comma is a decimal one.
    try:
        return float(text.removesuffix("%").replace(",", ".")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return np.nan
