"""Fixes the test set and the folds."""

import numpy as np

from stackfold.config import SplitSettings
from stackfold.data.dataset import TEST, TRAIN, Dataset, Row, Sample
from stackfold.partition import assign_folds, hold_out

DEFAULT_TEST_SIZE = 0.2
DEFAULT_FOLDS = 5


def split_rows(rows: list[Row], settings: SplitSettings) -> Dataset:
    labels = np.array([row.label for row in rows])
    units = np.arange(len(rows))
    in_test = np.array([row.split == TEST and settings.test_size != 0 for row in rows])
    if not in_test.any() and settings.test_size != 0:
        in_test = hold_out(labels, units, settings.test_size or DEFAULT_TEST_SIZE, settings.seed)
    folds = np.zeros(len(rows), dtype=int)
    folds[~in_test] = assign_folds(
        labels[~in_test], units[~in_test], settings.folds or DEFAULT_FOLDS, settings.seed
    )
    samples = tuple(
        Sample(
            r.id, r.label, r.group, TEST if t else TRAIN, None if t else int(f), r.digest, int(u)
        )
        for r, t, f, u in zip(rows, in_test, folds, units, strict=True)
    )
    return Dataset(tuple(sorted({s.label for s in samples if s.split == TRAIN})), samples)
