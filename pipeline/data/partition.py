"""Stratified partitions that keep groups whole. Every split in the product comes from here.

scikit-learn's splitters refuse or mishandle classes with fewer images than parts.
"""

from collections.abc import Iterator, Sequence

import numpy as np

#: The part of a row that has none yet.
UNPLACED = -1


def stratified_partition(
    labels: np.ndarray, groups: np.ndarray, shares: Sequence[float], seed: int
) -> np.ndarray:
    """Give each row a part, so that each part gets about its share of every class.

    No part stays empty if there are as many groups as parts.
    """
    return complete_partition(np.full(len(labels), UNPLACED), labels, groups, shares, seed)


def complete_partition(
    parts: np.ndarray, labels: np.ndarray, groups: np.ndarray, shares: Sequence[float], seed: int
) -> np.ndarray:
    """Like `stratified_partition`, but rows that have a part keep it, and their groups follow."""
    parts = follow_groups(parts, groups)
    rng = np.random.default_rng(seed)
    share = np.asarray(shares) / np.sum(shares)
    _, labels, class_sizes = np.unique(labels, return_inverse=True, return_counts=True)
    _, groups, group_sizes = np.unique(groups, return_inverse=True, return_counts=True)
    rows_of = np.split(np.argsort(groups, kind="stable"), np.cumsum(group_sizes)[:-1])

    # Large groups go first, while there is room for them. Single rows then even out each class.
    jitter = rng.uniform(0.5, 1.0, len(rows_of))
    first_label = np.array([labels[rows[0]] for rows in rows_of])
    order = np.lexsort((jitter, first_label, np.where(group_sizes > 1, -group_sizes * jitter, 0)))

    target = np.outer(share, class_sizes)
    held = np.zeros_like(target)
    is_placed = parts != UNPLACED
    np.add.at(held, (parts[is_placed], labels[is_placed]), 1)
    sizes = held.sum(axis=1)
    order = order[~np.isin(order, groups[is_placed])]
    for dealt, group in enumerate(order):
        rows = rows_of[group]
        classes, counts = np.unique(labels[rows], return_counts=True)
        if len(rows) == 1:
            # Fill each part's whole quota of the class before its fractional remainder.
            # Between equals, choose the part that is furthest behind over all classes.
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


def follow_groups(parts: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Give each unplaced row the part that most of its group has, if any of it has one."""
    _, groups = np.unique(groups, return_inverse=True)
    is_placed = parts != UNPLACED
    votes = np.zeros((len(groups), parts.max(initial=0) + 1), dtype=np.int32)
    np.add.at(votes, (groups[is_placed], parts[is_placed]), 1)
    chosen = np.where(votes.any(axis=1), votes.argmax(axis=1), UNPLACED)
    return np.where(is_placed, parts, chosen[groups])


def _added_misfit(held: np.ndarray, target: np.ndarray, added: np.ndarray | int) -> np.ndarray:
    return ((held + added - target) ** 2 - (held - target) ** 2) / target


def hold_out(labels: np.ndarray, groups: np.ndarray, share: float, seed: int) -> np.ndarray:
    """Mark about `share` of the rows, but never the last of a class."""
    return complete_hold_out(np.full(len(labels), UNPLACED), labels, groups, share, seed)


def complete_hold_out(
    sides: np.ndarray, labels: np.ndarray, groups: np.ndarray, share: float, seed: int
) -> np.ndarray:
    """Like `hold_out`, but rows whose side is 1 stay marked, and those with 0 stay unmarked."""
    is_free = follow_groups(sides, groups) == UNPLACED
    held = complete_partition(sides, labels, groups, (1 - share, share), seed) == 1
    for label in np.setdiff1d(labels, labels[~held]):
        movable = groups[is_free & (labels == label)]
        if held[labels == label].all() and len(movable):
            held[groups == movable[0]] = False
    return held


def assign_folds(labels: np.ndarray, groups: np.ndarray, n_folds: int, seed: int) -> np.ndarray:
    return stratified_partition(labels, groups, [1.0] * n_folds, seed)


def fold_rows(folds: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each fold, the rows to fit on and the rows to predict. Nothing if there is one fold."""
    for fold in np.unique(folds):
        if not (folds == fold).all():
            yield np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
