"""Fixes the test set and the folds. Related images stay together, and placed images stay put."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from ..errors import StackfoldError, count, some
from ..settings.splits import DEFAULT_FOLDS, DEFAULT_TEST_SIZE, SplitSettings
from ..tasks import MULTILABEL, Task
from ..utils.log import logger
from .dataset import TEST, TRAIN, VALIDATION, Dataset, Row, Sample
from .grouping import Groups
from .partition import UNPLACED, complete_hold_out, complete_partition, follow_groups, hold_out
from .placements import Placement, Placements
from .related.sets import rows_by_key

#: This many groups can always be split, so a trial would only cost time.
_PLENTY = 1000
_RESPLIT = "pass --resplit to split all images anew. Scores from before are then not comparable."


def kept_settings(
    rows: Sequence[Row], settings: SplitSettings, earlier: Placements
) -> SplitSettings:
    """The settings under which a run's split goes on. Any that would change it are refused."""
    has_own_test_set = settings.test_size != 0 and any(
        row.split in (TEST, VALIDATION) for row in rows
    )
    has_own_folds = any(row.fold for row in rows)
    for flag, asked, kept, is_unused in (
        ("--test-size", settings.test_size, earlier.test_size, has_own_test_set),
        ("--folds", settings.folds, earlier.n_folds, has_own_folds),
    ):
        if asked not in (None, kept) and not is_unused:
            raise StackfoldError(
                f"This run was split with {flag} {kept:g}, not {asked:g}, and its images keep "
                f"their places. Go back to {kept:g}, or {_RESPLIT}"
            )
    update: dict[str, float] = {"seed": earlier.seed}
    if not has_own_folds:
        update["folds"] = earlier.n_folds
    if not has_own_test_set or (settings.test_size is None and earlier.test_size == 0):
        update["test_size"] = earlier.test_size
    return settings.model_copy(update=update)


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


def leaks_into_test(rows: Sequence[Row], pictures: np.ndarray) -> dict[str, str]:
    """Training rows that would give away the user's own test set, with the reason."""
    numbered = list(zip(rows, pictures.tolist(), strict=True))
    test_pictures = {picture: row.id for row, picture in numbered if row.split == TEST}
    test_groups = {row.group.casefold() for row in rows if row.split == TEST and row.group}
    reasons = {}
    for row, picture in numbered:
        if row.split == TRAIN and picture in test_pictures:
            reasons[row.id] = f"copy of a test image: {test_pictures[picture]}"
        elif row.split == TRAIN and row.group.casefold() in test_groups:
            reasons[row.id] = f"its group is also in the test set: {row.group}"
    return reasons


def can_split(
    rows: Sequence[Row], labels: np.ndarray, settings: SplitSettings, groups: np.ndarray
) -> bool:
    """Whether a new split of these groups would have a test set and enough folds."""
    if len(np.unique(groups)) > _PLENTY:
        return True
    in_test = np.array([row.split == TEST for row in rows])
    groups = _in_order(groups, in_test)
    if not in_test.any() and settings.test_size != 0:
        in_test = hold_out(labels, groups, settings.test_size or DEFAULT_TEST_SIZE, settings.seed)
        if not in_test.any():
            return False
    given_folds = {_fold_name(row) for row in rows if row.fold and row.split == TRAIN}
    if given_folds:
        return given_folds <= set(map(_fold_name, compress(rows, ~in_test)))
    return len(np.unique(groups[~in_test])) >= _fewest_folds(groups, settings)


def _fewest_folds(groups: np.ndarray, settings: SplitSettings) -> int:
    """Groups stay whole at the cost of folds, unless the user has set their number."""
    return settings.folds or (2 if len(np.unique(groups)) < len(groups) else DEFAULT_FOLDS)


def split_rows(
    rows: Sequence[Row],
    found: Groups,
    settings: SplitSettings,
    places: Sequence[Placement | None],
    task: Task,
) -> Dataset:
    """`places` has each row's place from before, or None if the row is new."""
    in_own_test_set = np.array([row.split == TEST for row in rows])
    classes = _classes(rows, task)
    groups = _in_order(found.numbers, in_own_test_set)
    _check_places_of_groups(rows, found, places)

    in_test = _test_set(rows, found.certain, groups, settings, places, task)
    training = np.flatnonzero(~in_test).tolist()
    folds = np.zeros(len(rows), dtype=int)
    folds[training] = _folds(
        [rows[row] for row in training],
        found.certain[training],
        groups[training],
        settings,
        [places[row] for row in training],
        _fewest_folds(groups, settings),
        task,
    )
    samples = (
        Sample(row.id, row.label, name, TEST, None, row.digest, group)
        if tested
        else Sample(row.id, row.label, name, TRAIN, fold, row.digest, group)
        for row, name, tested, fold, group in zip(
            rows, found.names, in_test, folds.tolist(), groups.tolist(), strict=True
        )
    )
    return Dataset(classes, tuple(samples), task)


def _classes(rows: Sequence[Row], task: Task) -> tuple[str, ...]:
    classes = task.classes_in(row.label for row in rows if row.split != TEST)
    if untrained := sorted(set(task.classes_in(row.label for row in rows)) - set(classes)):
        raise StackfoldError(
            f"Found only in the test set, with no training image left to learn from: "
            f"{some(map(repr, untrained))}. Check the spelling and what was left out, add "
            "training images, or remove the class."
        )
    if len(classes) < 2:
        found = f"only one class, '{classes[0]}'" if classes else "no class"
        way_out = " To tell yes from no, pass --task single." if task == MULTILABEL else ""
        raise StackfoldError(f"There is {found}. At least two are needed.{way_out}")
    return classes


def _in_order(groups: np.ndarray, in_test: np.ndarray) -> np.ndarray:
    """Number the groups by their first training row, so the test rows' order has no say."""
    training_first = np.argsort(in_test, kind="stable")
    _, first, inverse = np.unique(groups[training_first], return_index=True, return_inverse=True)
    numbers = np.empty_like(groups, dtype=np.int64)
    numbers[training_first] = np.argsort(np.argsort(training_first[first]))[inverse]
    return numbers


def _check_places_of_groups(
    rows: Sequence[Row], found: Groups, places: Sequence[Placement | None]
) -> None:
    """The run's split may be older than what is now known of its images."""
    known = [row for row, place in enumerate(places) if place]
    held = [rows[row] for row in known]
    where = ["test" if p.fold is None else f"fold {p.fold}" for p in places if p]
    if parted := _parted(held, found.certain[known], where):
        raise StackfoldError(
            "This run's split parts a group, or copies of one picture, in "
            f"{count(len(parted), 'place')}:{''.join(parted[:5])}\nIts images keep their places. "
            f"Undo what joins these together, or {_RESPLIT}"
        )
    is_users_own = any(row.split == TEST or row.fold for row in rows)
    if not is_users_own and (parted := _parted(held, found.numbers[known], where)):
        logger.warning(
            f"This run's split parts {count(len(parted), 'set')} of images that now seem related, "
            f"so its score may be too high:{''.join(parted[:3])}\nTo keep them together, {_RESPLIT}"
        )


def _test_set(
    rows: Sequence[Row],
    certain: np.ndarray,
    groups: np.ndarray,
    settings: SplitSettings,
    places: Sequence[Placement | None],
    task: Task,
) -> np.ndarray:
    sides = np.array([int(place.fold is None) if place else UNPLACED for place in places])
    in_test = np.array([row.split == TEST for row in rows])
    if in_test.any() or settings.test_size == 0:
        _refuse_moved(rows, sides, in_test, "between training and the test set")
        return in_test

    texts = [row.label for row in rows]
    labels, share = task.strata_of(texts), settings.test_size or DEFAULT_TEST_SIZE
    sides = follow_groups(sides, certain)
    sides[(sides == UNPLACED) & [row.is_added for row in rows]] = 0
    in_test = complete_hold_out(sides, labels, groups, share, settings.seed)
    trained = task.classes_in(compress(texts, ~in_test))
    if untrained := sorted(set(task.classes_in(texts)) - set(trained)):
        raise StackfoldError(
            f"Found only in this run's test set, with no training image to learn from: "
            f"{some(map(repr, untrained))}. Check the spelling, add training images, or {_RESPLIT}"
        )
    if not in_test.any():
        raise StackfoldError(
            f"No image of this run's test set is left. Put them back, or {_RESPLIT}"
            if any(places)
            else f"There are too few {_noun(groups)} to hold out a test set and keep every class "
            "in training. Add more, or pass --test-size 0."
        )
    if not any(places) and not any(row.fold for row in rows):
        in_test = _with_a_second_class(in_test, labels, groups, _fewest_folds(groups, settings))
    return in_test


def _with_a_second_class(
    in_test: np.ndarray, labels: np.ndarray, groups: np.ndarray, fewest_folds: int
) -> np.ndarray:
    """A test set of one class takes the smallest group of another, if training has enough.

    It gives its own back in return, if training is short of that class.
    """
    if len(tested := np.unique(labels[in_test])) > 1:
        return in_test
    # A class needs two groups: one to learn from and one to predict.
    trained = {
        label: np.unique(groups[~in_test & (labels == label)]) for label in np.unique(labels)
    }
    needed = [group for held in trained.values() if len(held) <= 2 for group in held]
    if len(spare := np.setdiff1d(groups[labels != tested[0]], needed)):
        in_spare = groups == spare[np.bincount(groups)[spare].argmin()]
        if len(trained[tested[0]]) < 2:
            in_test = in_spare
        elif len(np.unique(groups[~in_test])) > fewest_folds:
            in_test = in_test | in_spare
    if len(tested := np.unique(labels[in_test])) > 1:
        return in_test
    logger.warning(
        f"The test set holds only the class '{tested[0]}', since training needs the other "
        f"{_noun(groups)}. Add more, or pass --test-size 0 to score by cross-validation."
    )
    return in_test


def _folds(
    rows: Sequence[Row],
    certain: np.ndarray,
    groups: np.ndarray,
    settings: SplitSettings,
    places: Sequence[Placement | None],
    fewest: int,
    task: Task,
) -> np.ndarray:
    kept = np.array([place.fold if place else UNPLACED for place in places])
    labels = task.strata_of([row.label for row in rows])
    if any(row.fold for row in rows):
        is_listed, folds = (
            np.array([bool(row.fold) or not row.is_added for row in rows]),
            kept.copy(),
        )
        folds[is_listed] = _given_folds([*compress(rows, is_listed)], certain[is_listed], settings)
        _refuse_moved(rows, kept, folds, "to another fold")
        return complete_partition(folds, labels, groups, [1.0] * (folds.max() + 1), settings.seed)

    n_groups = len(np.unique(groups))
    if n_groups < fewest and not any(places):
        raise StackfoldError(
            f"There are too few {_noun(groups)} for {fewest} folds: training has {n_groups}. "
            f"Add more{', or lower --folds' if fewest > 2 else ''}."
        )
    n_folds = settings.folds or max(fewest, _mixed_folds(labels, groups))
    if not settings.folds and n_folds < DEFAULT_FOLDS:
        logger.info(f"Using {n_folds} folds, since training has only {n_groups} groups.")
    kept = follow_groups(kept, certain)
    folds = complete_partition(kept, labels, groups, [1.0] * n_folds, settings.seed)
    if empty := sorted(set(range(n_folds)) - set(folds.tolist())):
        raise StackfoldError(
            f"No image of this run's fold {empty[0]} is left. Put them back, or {_RESPLIT}"
        )
    return folds


def _mixed_folds(labels: np.ndarray, groups: np.ndarray) -> int:
    """The default number of folds, or fewer, so that a few groups give each fold two classes.

    A fold of one class leaves that class rarer in training, so its predictions lean the other
    way. A meta-learner would learn to invert them, and score well on arbitrary labels.
    """
    if len(np.unique(groups)) >= 2 * DEFAULT_FOLDS:
        return DEFAULT_FOLDS
    n_groups = sorted(len(np.unique(groups[labels == label])) for label in np.unique(labels))
    return min(DEFAULT_FOLDS, n_groups[-2])


def _refuse_moved(rows: Sequence[Row], before: np.ndarray, now: np.ndarray, where: str) -> None:
    has_moved = (before != UNPLACED) & (before != now)
    if moved := [row.id for row in compress(rows, has_moved)]:
        raise StackfoldError(
            f"The data's own split now moves {count(len(moved), 'image')} {where}: {some(moved)}. "
            f"An image keeps its place for the life of a run. Move them back, or {_RESPLIT}"
        )


def _noun(groups: np.ndarray) -> str:
    return "images" if len(np.unique(groups)) == len(groups) else "groups or distinct pictures"


def _fold_name(row: Row) -> str:
    """'2', '02' and '2.0' are one fold."""
    return re.sub(r"^0*(\d+)([.,]0+)?$", r"\1", row.fold.casefold())


def _given_folds(rows: Sequence[Row], groups: np.ndarray, settings: SplitSettings) -> list[int]:
    """The table's own folds, renumbered from 0 in their order."""
    if unassigned := [row.id for row in rows if not row.fold or row.fold.startswith("-")]:
        raise StackfoldError(
            f"The table has a fold column, but no fold for {count(len(unassigned), 'training row')}"
            f": {some(unassigned)}. Fill them in, or remove the column."
        )
    names = [_fold_name(row) for row in rows]
    order = sorted(set(names), key=lambda name: (len(name), name))
    if len(order) < 2:
        raise StackfoldError("The table's fold column has one value. At least two are needed.")
    if settings.folds not in (None, len(order)):
        logger.warning(f"The table has its own {len(order)} folds, so --folds is not used.")

    if parted := _parted(rows, groups, [f"fold {name}" for name in names]):
        raise StackfoldError(
            "The table's folds part a group, or copies of one picture, in "
            f"{count(len(parted), 'place')}:{''.join(parted[:5])}\nPut each set of rows in one "
            "fold, or remove the fold column."
        )
    return [order.index(name) for name in names]


def _parted(rows: Sequence[Row], groups: np.ndarray, places: Sequence[str]) -> list[str]:
    """A line of a list for each group that lies in several places, with a row from each."""
    lines = []
    for members in rows_by_key(groups.tolist()).values():
        examples: dict[str, str] = {}
        for row in members:
            examples.setdefault(places[row], f"{rows[row].id} ({places[row]})")
        if len(examples) > 1:
            lines.append(f"\n  - {some(examples.values())}")
    return lines
