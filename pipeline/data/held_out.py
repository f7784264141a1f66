"""Picks the images of a labelled set on which a trained model can fairly be scored."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..errors import StackfoldError, count, some
from ..settings.splits import SplitSettings
from ..utils.log import logger
from .dataset import TEST, TRAIN, VALIDATION, Dataset, Grouping, Row
from .grouping import Ties, find_clues, tie
from .images.decode import Decoding
from .related.clues import Bounds, Clue, Group, rows_by_key
from .related.columns import names_a_subject
from .related.index import N_KEPT_POINTS, TrainingIndex, hashed
from .related.keys import cell_value, group_key
from .related.matching import match_images
from .related.paths import possible_names
from .related.sketches import recognise
from .sources import group_in_name
from .sources.names import tidy
from .survey import Survey, read_thumbnails

#: Fewer shared key points than this never show a relative.
_TELLING_POINTS = 6
_N_SAMPLED = 500
_WAY_OUT = (
    "If the same names stand for other groups here, rename them or pass --group none "
    "(in Python, give other groups or none)."
)


class AllTrainedOn(StackfoldError):
    """No image is left to score a model on."""


class HeldOut(NamedTuple):
    """The images that a model was not trained on."""

    rows: list[Row]
    #: A number for each row, from 0 up, which related rows share.
    units: np.ndarray
    #: For each row, whether a guess ties it to a training image.
    has_relative: np.ndarray
    grouping: Grouping


def build_index(survey: Survey, ties: Ties, dataset: Dataset) -> TrainingIndex:
    """What a model that is trained on `dataset` needs for `select_held_out`."""
    is_trained = np.array([sample.split == TRAIN for sample in dataset.samples])
    rows = survey.rows
    given = [row for row, trained in zip(rows, is_trained, strict=True) if trained and row.group]
    # Rows do not say which column their group came from, but its cells show it.
    headers = [
        header
        for header in (given[0].fields if given else ())
        if all(cell_value(row.fields.get(header, "")) == cell_value(row.group) for row in given)
    ]
    groups = [(row.group, header) for row in given for header in headers or [""]]
    guesses: list[tuple[str, str]] = []
    for clue in ties.clues:
        trained = (name for name, members in clue.groups if name and is_trained[members].any())
        (groups if clue.column else guesses).extend((name, clue.column) for name in trained)

    training = np.flatnonzero(is_trained)
    distinct = training[survey.take(training).distinct()]
    return replace(
        TrainingIndex.of_digests(dataset.train.digests),
        groups=hashed((name, "") for name, _ in groups),
        cells=hashed((name, header) for name, header in groups if header),
        guesses=hashed(guesses),
        sketches=survey.sketches[distinct],
        points=np.ascontiguousarray(survey.points[distinct, :N_KEPT_POINTS]),
        units=np.array([dataset.samples[row].unit for row in distinct], np.int32),
    )


def select_held_out(
    listed: Sequence[Row],
    index: TrainingIndex,
    settings: SplitSettings,
    decoding: Decoding,
    guess_groups: bool,
) -> HeldOut:
    """Leave out the training images and the groups that were trained on, and tie the rest.

    Args:
        listed: the source's rows, with their digests. If it has its own test set, that is used.
        index: what the model remembers of its training images.
        settings: says which copies to look for.
        decoding: the model's way from an image to pixels.
        guess_groups: whether to look for related images, if the rows have no groups.
    """
    rows = _own_test_set([row for row in listed if not row.skipped])
    n_listed = len(rows)
    is_trained = index.has_files(row.digest for row in rows)
    rows = [row for row, trained in zip(rows, is_trained, strict=True) if not trained]
    if not rows:
        raise _all_trained()
    n_trained = n_listed - len(rows)
    survey = Survey.of(*read_thumbnails(rows, decoding, []), settings)

    is_copy = recognise(survey.sketches, index.sketches, settings.duplicates == "exact") >= 0
    is_copy = np.isin(survey.pictures, survey.pictures[is_copy])
    if is_copy.all():
        raise _all_trained()
    if n_trained := n_trained + int(is_copy.sum()):
        logger.info(f"Left out {count(n_trained, 'image')} that the model was trained on.")
    survey = survey.take(np.flatnonzero(~is_copy))
    has_groups = any(row.group for row in survey.rows)
    if guess_groups or has_groups:
        survey = _without_trained_groups(survey, index)

    # Nothing is split here, so labels need not bound the groups.
    bounds = Bounds([""] * len(survey.rows), is_to_be_split=False)
    clues = None
    if guess_groups and not has_groups:
        clues = [_pattern_clue(survey.rows, index), *find_clues(survey, bounds)]
    ties = tie(survey, clues, bounds)
    _, units = np.unique(ties.units, return_inverse=True)
    has_relative = np.zeros(len(units), dtype=bool)
    if clues is not None:
        has_relative = _named_alike(survey.rows, index) | _looks_alike(survey, index)
        has_relative = np.isin(units, units[has_relative])
    rows = [replace(row, group=name) for row, name in zip(survey.rows, ties.names, strict=True)]
    return HeldOut(rows, units, has_relative, ties.grouping)


def _all_trained() -> StackfoldError:
    return AllTrainedOn("The model was trained on all of these images. Score it on others.")


def _own_test_set(rows: list[Row]) -> list[Row]:
    labelled = {row.split for row in rows if row.label}
    if side := next((split for split in (TEST, VALIDATION) if split in labelled), None):
        logger.info(f"The data has its own {side} set, so only that is scored.")
        return [row for row in rows if row.split == side]
    return rows


def _groups_by_pattern(rows: Sequence[Row], index: TrainingIndex) -> list[str]:
    """Each row's group under the pattern of the training run, or "" where it finds none."""
    if not index.group_pattern:
        return [""] * len(rows)
    pattern = re.compile(tidy(index.group_pattern))
    return [group_in_name(pattern, row) for row in rows]


def _pattern_clue(rows: Sequence[Row], index: TrainingIndex) -> Clue:
    """Only a guess here, since other names may match by chance, as IMG_0001 does '^([^_]+)_'."""
    by_name = rows_by_key(name.casefold() for name in _groups_by_pattern(rows, index))
    groups = [Group(name, members) for name, members in by_name.items() if name]
    return Clue("the model's --group-pattern", groups)


def _without_trained_groups(survey: Survey, index: TrainingIndex) -> Survey:
    groups, cells = set(index.groups.tolist()), set(index.cells.tolist())
    # Where the training groups came from no known column, any identifying one may hold them.
    stand_ins = set() if cells else _subject_columns(survey.rows)

    def trained_group(row: Row, by_pattern: str) -> str:
        for name in (row.group, by_pattern):
            if name and group_key(name) in groups:
                return name
        for header, cell in row.fields.items() if groups else ():
            if group_key(cell, header) in cells or (
                header in stand_ins and cell and group_key(cell) in groups
            ):
                return cell
        return ""

    found = list(map(trained_group, survey.rows, _groups_by_pattern(survey.rows, index)))
    names = some(sorted(set(found) - {""}))
    if all(found):
        raise AllTrainedOn(
            f"The model was trained on the groups of all of these images: {names}. Score it on "
            f"others. {_WAY_OUT}"
        )
    if any(found):
        logger.warning(
            f"Left out {count(sum(map(bool, found)), 'image')} of groups that the model was "
            f"trained on: {names}. {_WAY_OUT}"
        )
    return survey.take(np.flatnonzero([not name for name in found]))


def _subject_columns(rows: Iterable[Row]) -> set[str]:
    return set(filter(names_a_subject, {header for row in rows for header in row.fields}))


def _named_alike(rows: Sequence[Row], index: TrainingIndex) -> np.ndarray:
    """Whether a folder, a stem or an identifying cell has the name of a training group."""
    groups, guesses = set(index.groups.tolist()), set(index.guesses.tolist())
    headers = _subject_columns(rows)

    def is_known(row: Row) -> bool:
        cells = (row.fields.get(header, "") for header in headers)
        # A bare number in a path is as likely an image's as a group's.
        return any(cell and group_key(cell) in groups for cell in cells) or any(
            (key := group_key(name)) in guesses or (key in groups and not name.isdigit())
            for name in possible_names(row)
        )

    return np.array([is_known(row) for row in rows])


def _looks_alike(survey: Survey, index: TrainingIndex) -> np.ndarray:
    """Whether the key points are laid out as a training image's. Its pixels are not at hand."""
    n_known = len(index.points)
    if not n_known:
        return np.zeros(len(survey.rows), dtype=bool)
    known = np.zeros((n_known, *survey.points.shape[1:]), np.int8)
    known[:, :N_KEPT_POINTS] = index.points
    # How well unrelated training images match each other shows what look-alikes can reach.
    is_sampled = np.arange(n_known) % (1 + n_known // _N_SAMPLED) == 0
    by_chance = _most_points(known, index.units, is_sampled)
    enough = max(_TELLING_POINTS, np.quantile(by_chance, 0.99) + 1)
    is_new = np.arange(n_known + len(survey.rows)) >= n_known
    return _most_points(np.concatenate([known, survey.points]), is_new, is_new) >= enough


def _most_points(points: np.ndarray, families: np.ndarray, asking: np.ndarray) -> np.ndarray:
    """For each asking image, the most key points that it shares with one of another family."""
    most = np.zeros(len(points), dtype=int)
    for match in match_images(points, families, asking):
        for image in (match.first, match.second):
            most[image] = max(most[image], match.n_points)
    return most[asking]
