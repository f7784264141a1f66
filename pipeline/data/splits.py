"""Fixes the test set and the folds, so that no group and no picture lies on two sides."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from ..errors import StackfoldError, count, some
from ..settings.splits import SplitSettings
from ..utils.log import logger
from .dataset import TEST, TRAIN, VALIDATION, Dataset, Row, Sample
from .partition import assign_folds, hold_out

DEFAULT_TEST_SIZE = 0.2
DEFAULT_FOLDS = 5

#: A number for each row's id, which copies of one picture share.
Pictures = Mapping[str, int]


def settle_given_splits(rows: list[Row], settings: SplitSettings) -> list[Row]:
    """Reduce the source's own splits to train and test."""
    given = {row.split for row in rows}
    if settings.test_size == 0:
        tested = None
        if given & {TEST, VALIDATION}:
            logger.info(
                "With --test-size 0, the data's own test and validation images join training."
            )
    else:
        tested = next((split for split in (TEST, VALIDATION) if split in given), None)
        if VALIDATION in given:
            logger.info(
                f"The validation set {'joins training' if tested == TEST else 'is the test set'}."
            )
        if tested and settings.test_size is not None:
            logger.warning("The data has its own test set, so --test-size is not used.")
    if given == {tested}:
        raise StackfoldError(f"There are no labelled training images: all are in the {tested} set.")
    return [replace(row, split=TEST if row.split == tested else TRAIN) for row in rows]


def leaks_into_test(rows: Sequence[Row], pictures: Pictures) -> dict[str, str]:
    """Training rows that would give away the user's own test set, with the reason."""
    test = [row for row in rows if row.split == TEST]
    test_pictures = {pictures[row.id]: row.id for row in test}
    test_groups = {row.group.casefold() for row in test if row.group}
    reasons = {}
    for row in rows:
        if row.split == TRAIN and pictures[row.id] in test_pictures:
            reasons[row.id] = f"copy of a test image: {test_pictures[pictures[row.id]]}"
        elif row.split == TRAIN and row.group.casefold() in test_groups:
            reasons[row.id] = f"its group is also in the test set: {row.group}"
    return reasons


def split_rows(rows: Sequence[Row], pictures: Pictures, settings: SplitSettings) -> Dataset:
    labels = np.array([row.label for row in rows])
    in_test = np.array([row.split == TEST for row in rows])
    classes = _classes(labels, in_test)
    units = units_of(rows, pictures)
    if not in_test.any() and settings.test_size != 0:
        in_test = hold_out(labels, units, settings.test_size or DEFAULT_TEST_SIZE, settings.seed)
        if not in_test.any():
            raise StackfoldError(
                f"There are too few {_noun(units)} to hold out a test set and keep every class in "
                "training. Add more, or pass --test-size 0."
            )

    folds = np.zeros(len(rows), dtype=int)
    training = [row for row, tested in zip(rows, in_test, strict=True) if not tested]
    if any(row.fold for row in training):
        folds[~in_test] = _given_folds(training, units[~in_test], settings)
    else:
        folds[~in_test] = _new_folds(labels[~in_test], units[~in_test], settings)

    samples = (
        Sample(row.id, row.label, row.group, TEST, None, row.digest, unit)
        if tested
        else Sample(row.id, row.label, row.group, TRAIN, fold, row.digest, unit)
        for row, tested, fold, unit in zip(
            rows, in_test, folds.tolist(), units.tolist(), strict=True
        )
    )
    return Dataset(classes, tuple(samples))


def _classes(labels: np.ndarray, in_test: np.ndarray) -> tuple[str, ...]:
    classes = sorted(set(labels[~in_test].tolist()))
    if untrained := sorted(set(labels.tolist()) - set(classes)):
        raise StackfoldError(
            f"Found only in the test set, with no training image left to learn from: "
            f"{some(map(repr, untrained))}. Check the spelling and what was left out, add "
            "training images, or remove the class."
        )
    if len(classes) < 2:
        raise StackfoldError(f"There is only one class, '{classes[0]}'. At least two are needed.")
    return tuple(classes)


def units_of(rows: Sequence[Row], pictures: Pictures) -> np.ndarray:
    """Rows tied by a group or by a picture, directly or through other rows, form one unit."""
    tied = DisjointSet(range(len(rows)))
    first: dict[int | str, int] = {}
    for index, row in enumerate(rows):
        tied.merge(first.setdefault(pictures[row.id], index), index)
        if row.group:
            tied.merge(first.setdefault(row.group.casefold(), index), index)
    numbers: dict[int, int] = {}
    return np.array([numbers.setdefault(tied[i], len(numbers)) for i in range(len(rows))])


def _noun(units: np.ndarray) -> str:
    return "images" if len(np.unique(units)) == len(units) else "groups or distinct pictures"


def _new_folds(labels: np.ndarray, units: np.ndarray, settings: SplitSettings) -> np.ndarray:
    n_folds, n_units = settings.folds or DEFAULT_FOLDS, len(np.unique(units))
    if n_units < n_folds:
        raise StackfoldError(
            f"There are too few {_noun(units)} for {n_folds} folds: training has {n_units}. "
            "Add more, or lower --folds."
        )
    return assign_folds(labels, units, n_folds, settings.seed)


def _given_folds(rows: Sequence[Row], units: np.ndarray, settings: SplitSettings) -> list[int]:
    """The table's own folds, renumbered from 0 in their order."""
    if unassigned := [row.id for row in rows if not row.fold or row.fold.startswith("-")]:
        raise StackfoldError(
            f"The table has a fold column, but no fold for {count(len(unassigned), 'training row')}"
            f": {some(unassigned)}. Fill them in, or remove the column."
        )
    names = [re.sub(r"^0*(\d+)([.,]0+)?$", r"\1", row.fold.casefold()) for row in rows]
    order = sorted(set(names), key=lambda name: (len(name), name))
    if len(order) < 2:
        raise StackfoldError("The table's fold column has one value. At least two are needed.")
    if settings.folds not in (None, len(order)):
        logger.warning(f"The table has its own {len(order)} folds, so --folds is not used.")

    folds_per_unit = Counter(unit for unit, _ in set(zip(units, names, strict=True)))
    parted = defaultdict(list)
    for row, unit in zip(rows, units, strict=True):
        if folds_per_unit[unit] > 1:
            parted[unit].append(row)
    if parted:
        examples = "".join(
            "\n  - " + some(f"{row.id} (fold {row.fold})" for row in _folds_first(tied))
            for tied in list(parted.values())[:5]
        )
        raise StackfoldError(
            "The table's folds part a group, or copies of one picture, in "
            f"{count(len(parted), 'place')}:{examples}\nPut each set of rows in one fold, or "
            "remove the fold column."
        )
    return [order.index(name) for name in names]


def _folds_first(rows: list[Row]) -> list[Row]:
    """One row of each fold, then the rest."""
    firsts = {row.fold: row for row in reversed(rows)}
    return sorted(rows, key=lambda row: firsts[row.fold] is not row)
