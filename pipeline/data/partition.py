"""Stratified partitions that keep units whole. Every split in the product comes from here.

scikit-learn's splitters refuse or mishandle classes with fewer images than parts.
"""

from collections.abc import Iterator, Sequence

import numpy as np


def stratified_partition(
    labels: np.ndarray, units: np.ndarray, shares: Sequence[float], seed: int
) -> np.ndarray:
    """Give each row a part, so that each part gets about its share of every class.

    No part stays empty if there are as many units as parts.
    """
    rng = np.random.default_rng(seed)
    share = np.asarray(shares) / np.sum(shares)
    _, labels, class_sizes = np.unique(labels, return_inverse=True, return_counts=True)
    _, units, unit_sizes = np.unique(units, return_inverse=True, return_counts=True)
    rows_of = np.split(np.argsort(units, kind="stable"), np.cumsum(unit_sizes)[:-1])

    # Large units go first, while there is room for them. Single rows then even out each class.
    jitter = rng.uniform(0.5, 1.0, len(rows_of))
    first_label = np.array([labels[rows[0]] for rows in rows_of])
    order = np.lexsort((jitter, first_label, np.where(unit_sizes > 1, -unit_sizes * jitter, 0)))

    target = np.outer(share, class_sizes)
    held = np.zeros_like(target)
    sizes = np.zeros(len(share))
    parts = np.empty(len(labels), dtype=np.int64)
    for dealt, unit in enumerate(order):
        rows = rows_of[unit]
        classes, counts = np.unique(labels[rows], return_counts=True)
        if len(rows) == 1:
            # Whole places first, then the rounding. Ties go to the part that lags overall.
            room = target[:, classes[0]] - held[:, classes[0]]
            lag = share * (sizes.sum() + 1) - sizes
            cost = -np.digitize(room, (1e-9, 1 - 1e-9)) - lag / (2 * len(labels) + 1)
        else:
            cost = _added_misfit(held[:, classes], target[:, classes], counts).sum(axis=1)
            cost += _added_misfit(sizes, share * len(labels), len(rows))
        if len(order) - dealt <= np.count_nonzero(sizes == 0):
            cost[sizes > 0] = np.inf
        part = cost.argmin()
        parts[rows] = part
        held[part, classes] += counts
        sizes[part] += len(rows)
    return parts


def _added_misfit(held: np.ndarray, target: np.ndarray, added: np.ndarray | int) -> np.ndarray:
    return ((held + added - target) ** 2 - (held - target) ** 2) / target


def hold_out(labels: np.ndarray, units: np.ndarray, share: float, seed: int) -> np.ndarray:
    """Mark about `share` of the rows, but never the last of a class."""
    held = stratified_partition(labels, units, (1 - share, share), seed) == 1
    for label in np.setdiff1d(labels, labels[~held]):
        if held[labels == label].all():
            held[units == units[labels == label][0]] = False
    return held


def assign_folds(labels: np.ndarray, units: np.ndarray, n_folds: int, seed: int) -> np.ndarray:
    return stratified_partition(labels, units, [1.0] * n_folds, seed)


def fold_rows(folds: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each fold, the rows to fit on and the rows to predict. Nothing if there is one fold."""
    for fold in np.unique(folds):
        if not (folds == fold).all():
            yield np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
