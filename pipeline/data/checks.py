"""Turns a source's rows into a split `Dataset` and a list of the images left out."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np

from ..errors import StackfoldError, count, some
from ..settings.splits import SplitSettings
from ..tasks import SINGLE, Task
from ..utils.log import logger
from .checked import Checked
from .dataset import TEST, VALIDATION, Dataset, Exclusion, Row
from .grouping import Decided, Groups, find_groups
from .held_out import build_index
from .identity import match
from .images.decode import Decoding
from .placements import Placement, Placements
from .related.sets import Labels, rows_by_key
from .related.sketches import from_hex, recognise, to_hex
from .splits import can_split, kept_settings, leaks_into_test, settle_given_splits, split_rows
from .survey import Survey, ThumbnailCache, survey_labelled


def check_and_split(
    listed: Sequence[Row],
    settings: SplitSettings,
    decoding: Decoding,
    guess_groups: bool,
    earlier: Placements | None = None,
    task: Task = SINGLE,
    grades: Sequence[str] = (),
    decided: Decided | None = None,
    cache: ThumbnailCache | None = None,
) -> Checked:
    """Read the images, group the related ones, and give each a split and a fold.

    Args:
        listed: the source's rows, with their digests.
        settings: how to split. With `earlier`, they must not ask for another split.
        decoding: how an image becomes pixels.
        guess_groups: whether to look for related images, if the rows have no groups.
        earlier: the places that the run's images already have. None makes a new split.
        task: what the labels mean.
        grades: the order of an ordinal task's classes, unless it is that of their numbers.
        decided: what the run has settled about its groups.
        cache: keeps the thumbnails, so that only new files are read.
    """
    excluded = [Exclusion(row.id, row.skipped) for row in listed if row.skipped]
    rows = _without_unlabelled_splits([row for row in listed if not row.skipped], excluded)
    if earlier:
        settings = kept_settings(rows, settings, earlier)
    survey = survey_labelled(rows, decoding, excluded, cache)
    survey = replace(survey, rows=settle_given_splits(list(survey.rows), settings))
    survey = survey.take(_listed_once(survey.rows, excluded))
    compared = {sample.id for sample in decided.samples} if decided else set()
    survey = survey.with_copies(settings, compared, decided.copies if decided else ())
    copies = _report_copies(survey)

    found = _find_placed(survey, earlier) if earlier else np.full(len(survey.rows), -1)
    # The run's own images come first and in their old order, so a rename changes nothing.
    order = np.argsort(np.where(found < 0, np.inf, found), kind="stable")
    order = order[~_leaks(survey, excluded)[order]]
    survey, found = survey.take(order), found[order]
    places = [earlier.images[position] if earlier and position >= 0 else None for position in found]

    groups = _group(survey, places, settings, guess_groups, task, decided)
    if len(kept := _without_leaks(survey, groups, places, excluded)) < len(found):
        survey, found, places = survey.take(kept), found[kept], [places[row] for row in kept]
        groups = _group(survey, places, settings, guess_groups, task, decided)
    for sentence in groups.grouping.given_up:
        logger.warning(sentence)
    dataset = split_rows(survey.rows, groups, settings, places, task)
    dataset = replace(dataset, classes=task.ordered(dataset.classes, grades))
    _warn_of_rare_classes(dataset)
    if not earlier:
        earlier, found = Placements.of(dataset.samples, settings), np.arange(len(found))
    height, width = np.median([look.size for look in survey.looks], axis=0)
    return Checked(
        dataset=dataset,
        excluded=excluded,
        copies=copies,
        grouping=groups.grouping,
        placements=earlier.updated(dataset.samples, map(to_hex, survey.sketches), found.tolist()),
        index=build_index(survey, groups, dataset),
        typical_size=(round(height), round(width)),
    )


def _find_placed(survey: Survey, earlier: Placements) -> np.ndarray:
    sketch_of = dict(zip((row.id for row in survey.rows), survey.sketches, strict=True))

    def alike(rows: Sequence[Row], known: Sequence[str]) -> list[int]:
        return recognise(np.array([sketch_of[row.id] for row in rows]), from_hex(known)).tolist()

    return np.array(match(earlier.pictures(), survey.rows, alike, survey.pictures.tolist()))


def _group(
    survey: Survey,
    places: Sequence[Placement | None],
    settings: SplitSettings,
    guess: bool,
    task: Task,
    decided: Decided | None,
) -> Groups:
    """Only the labels that the split was stratified by have a say in the groups.

    So neither a correction, nor a label in the user's own test set, changes a group. Where the
    user has fixed the whole split, no label does.
    """
    rows = survey.rows
    labels = [place.label if place else row.label for row, place in zip(rows, places, strict=True)]
    in_test = np.array([row.split == TEST for row in rows])
    is_fixed = any(row.fold for row in rows) and (in_test.any() or settings.test_size == 0)
    strata = task.strata_of(np.where(in_test, "", labels).tolist())
    classes = task.classes_in(compress(labels, ~in_test))
    allowed = Labels(np.where(in_test | is_fixed, "", strata).tolist(), classes)
    is_enough = partial(can_split, rows, task.strata_of(labels), settings)
    return find_groups(survey, allowed, guess, is_enough, decided)


def _leaks(survey: Survey, excluded: list[Exclusion]) -> np.ndarray:
    if leaks := leaks_into_test(survey.rows, survey.pictures):
        logger.warning(
            f"Left out {count(len(leaks), 'training image')} that would give the test set away, "
            "as copies or through their group."
        )
        excluded += [Exclusion(*leak) for leak in leaks.items()]
    return np.array([row.id in leaks for row in survey.rows])


def _without_leaks(
    survey: Survey, groups: Groups, places: Sequence[Placement | None], excluded: list[Exclusion]
) -> np.ndarray:
    """An added image was labelled with the model's help, so it must stay away from the test set."""
    placed = zip(survey.rows, places, strict=True)
    in_test = np.array([row.split == TEST or bool(p and p.fold is None) for row, p in placed])
    is_added = np.array([row.is_added for row in survey.rows])
    leaks = is_added & ~in_test & np.isin(groups.numbers, groups.numbers[in_test])
    bridges = np.isin(np.arange(len(leaks)), groups.bridges) & ~leaks
    for chosen, noun, reason in (
        (leaks, "added image", "related to a test image"),
        (bridges, "image", "whose picture is filed under other groups too"),
    ):
        if chosen.any():
            logger.warning(f"Left out {count(chosen.sum(), noun)} {reason}.")
            excluded += [Exclusion(row.id, reason) for row in compress(survey.rows, chosen)]
    return np.flatnonzero(~leaks & ~bridges)


def _warn_of_rare_classes(dataset: Dataset) -> None:
    sizes = dataset.task.class_sizes(dataset.train.labels, len(dataset.classes))
    by_class = zip(dataset.classes, sizes, strict=True)
    if rare := [f"{name} ({size})" for name, size in by_class if size < dataset.n_folds]:
        logger.warning(
            f"Classes with fewer training images than folds will be learnt poorly: {some(rare)}."
        )


def _without_unlabelled_splits(rows: list[Row], excluded: list[Exclusion]) -> list[Row]:
    """A test set without labels, as in competitions, is no fault of the data."""
    labelled = {row.split for row in rows if row.label}
    hidden = {row.split for row in rows} & {TEST, VALIDATION} - labelled
    if hidden:
        instead = (
            "" if labelled & {TEST, VALIDATION} else " Test images are held out from training."
        )
        logger.info(
            f"The {' and '.join(sorted(hidden))} set is unlabelled, so it is not used.{instead}"
        )
        excluded += [
            Exclusion(r.id, f"in the unlabelled {r.split} set") for r in rows if r.split in hidden
        ]
    return [row for row in rows if row.split not in hidden]


def _listed_once(rows: Sequence[Row], excluded: list[Exclusion]) -> np.ndarray:
    """An id that is listed twice keeps its first row, or its test row if it has one."""
    kept: dict[str, Row] = {}
    for row in sorted(rows, key=lambda row: row.split != TEST):
        first = kept.setdefault(row.id, row)
        if first.group != row.group:
            raise StackfoldError(
                f"{row.id} is listed in two groups: {first.group} and {row.group}."
            )
        if first is not row:
            excluded.append(Exclusion(row.id, "listed more than once: one row is kept"))
    return np.flatnonzero([kept[row.id] is row for row in rows])


def _report_copies(survey: Survey) -> list[list[str]]:
    by_picture = rows_by_key(survey.pictures.tolist()).values()
    copied = [[survey.rows[row] for row in rows] for rows in by_picture if len(rows) > 1]
    if copied:
        logger.info(
            f"Found copies of {count(len(copied), 'picture')}. Copies are never split apart."
        )
    if conflicts := [copies for copies in copied if len({row.label for row in copies}) > 1]:
        listing = "".join(
            f"\n  - {some(f'{row.id} ({row.label})' for row in copies)}"
            for copies in conflicts[:20]
        )
        logger.warning(
            f"Copies of {count(len(conflicts), 'picture')} have conflicting labels:{listing}"
        )
    return [[row.id for row in copies] for copies in copied]
