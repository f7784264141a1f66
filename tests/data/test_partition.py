import numpy as np
from hypothesis import assume, given
from hypothesis import strategies as st

from stackfold.data.partition import UNPLACED, assign_folds, complete_partition, hold_out

class_sizes = st.lists(st.integers(1, 40), min_size=2, max_size=12)
seeds = st.integers(0, 1000)
grouped_rows = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 25)), min_size=8, max_size=150)


def labels_of(sizes):
    return np.repeat(np.arange(len(sizes)), sizes)


@given(class_sizes, st.integers(2, 10), seeds)
def test_folds_are_stratified_and_even(sizes, n_folds, seed):
    labels = labels_of(sizes)
    assume(len(labels) >= n_folds)
    folds = assign_folds(labels, np.arange(len(labels)), n_folds, seed)
    for rows in (labels >= 0, *(labels == label for label in range(len(sizes)))):
        assert np.ptp(np.bincount(folds[rows], minlength=n_folds)) <= 1


@given(class_sizes, st.floats(0.05, 0.6), seeds)
def test_a_holdout_is_stratified_and_leaves_every_class_for_training(sizes, share, seed):
    labels = labels_of(sizes)
    held = hold_out(labels, np.arange(len(labels)), share, seed)
    per_class = np.bincount(labels[held], minlength=len(sizes))
    assert (np.abs(per_class - share * np.array(sizes)) < 1.001).all()
    assert (per_class < sizes).all()


@given(grouped_rows, st.integers(2, 5), seeds)
def test_units_are_never_parted(rows, n_folds, seed):
    labels, units = np.array(rows).T
    assume(len(set(units)) >= n_folds)
    folds, held = assign_folds(labels, units, n_folds, seed), hold_out(labels, units, 0.2, seed)
    assert set(folds) == set(range(n_folds))
    assert set(labels[~held]) == set(labels)
    for parts in (folds, held):
        assert len(set(zip(units, parts, strict=True))) == len(set(units))


def test_many_small_classes_still_give_the_share_asked_for():
    labels = labels_of([12] * 80)
    assert hold_out(labels, np.arange(len(labels)), 0.2, seed=42).sum() == 192


def test_uneven_groups_give_even_folds():
    rng = np.random.default_rng(0)
    units = np.repeat(np.arange(100), rng.geometric(0.1, 100))
    labels = rng.integers(0, 3, 100)[units]
    folds = assign_folds(labels, units, 5, seed=42)
    counts = np.array([np.bincount(labels[folds == fold]) for fold in range(5)])
    np.testing.assert_allclose(counts / counts.sum(axis=0), 0.2, atol=0.02)


@given(st.lists(st.integers(0, 3), min_size=1, max_size=60), st.sampled_from([(4, 1), (1,) * 5]))
def test_rows_that_come_one_at_a_time_are_stratified_too(labels, shares):
    parts = np.zeros(0, dtype=int)
    for size in range(1, len(labels) + 1):
        before = np.append(parts, UNPLACED)
        parts = complete_partition(before, np.array(labels[:size]), np.arange(size), shares, 0)
        assert (parts[:-1] == before[:-1]).all()
    held = np.zeros((len(shares), 4))
    np.add.at(held, (parts, labels), 1)
    assert np.abs(held - np.outer(shares, held.sum(axis=0)) / 5).max() < 1.5


@given(grouped_rows, seeds)
def test_new_rows_follow_their_units(rows, seed):
    labels, units = np.array(rows).T
    old = assign_folds(labels[::2], units[::2], 3, seed)
    parts = np.full(len(rows), UNPLACED)
    parts[::2] = old
    parts = complete_partition(parts, labels, units, [1, 1, 1], seed)
    assert (parts[::2] == old).all()
    assert len(set(zip(units, parts, strict=True))) == len(set(units))
