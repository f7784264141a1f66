"""Picks the images of a labelled set on which a trained model can fairly be scored."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from ..errors import StackfoldError, count, some
from ..settings.splits import SplitSettings
from ..utils.log import logger
from .dataset import TEST, TRAIN, VALIDATION, Dataset, Exclusion, Grouping, Row
from .fields import is_column
from .grouping import PIXELS, Groups, find_groups
from .images.decode import Decoding
from .related.candidates import names_a_subject, path_values
from .related.index import N_KEPT_POINTS, TrainingIndex, hashed
from .related.keys import cell_value, group_key
from .related.matching import match_images
from .related.sets import Field, Labels, rows_by_key
from .related.sketches import recognise, sketches_of
from .sources import group_in_name
from .sources.names import tidy
from .survey import Survey, survey_labelled

#: Fewer shared key points than this never show that two images are related.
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
    #: For each row, whether it seems related to a training image.
    has_relative: np.ndarray
    grouping: Grouping
    left_out: list[Exclusion]


def build_index(survey: Survey, found: Groups, dataset: Dataset) -> TrainingIndex:
    """What a model that is trained on `dataset` needs for `select_held_out`."""
    is_trained = np.array([sample.split == TRAIN for sample in dataset.samples])
    rows = survey.rows
    given = [row for row, trained in zip(rows, is_trained, strict=True) if trained and row.group]
    # Rows do not say which column their group came from, but its cells show it.
    headers = [
        header
        for header in filter(is_column, given[0].fields if given else ())
        if all(cell_value(row.fields.get(header, "")) == cell_value(row.group) for row in given)
    ]
    groups = [(row.group, header) for row in given for header in headers or [""]]
    guesses: list[tuple[str, str]] = []
    for field in (field for field in found.fields if field.name != PIXELS):
        names = [name for name, members in field.sets.items() if is_trained[members].any()]
        (groups if field.is_column else guesses).extend((name, field.name) for name in names)
    # A bare number in another place of a path is as likely an image's as a group's.
    guesses += [(name, "") for name, _ in guesses if not name.isdigit()]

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
    """Leave out the training images and the groups that were trained on, and group the rest.

    Args:
        listed: the source's rows, with their digests. If it has its own test set, that is used.
        index: what the model remembers of its training images.
        settings: says which copies to look for.
        decoding: the model's way from an image to pixels.
        guess_groups: whether to look for related images, if the rows have no groups.
    """
    rows = _own_test_set([row for row in listed if not row.skipped])
    left_out: list[Exclusion] = []
    is_trained = index.has_files(row.digest for row in rows)
    trained = list(compress(rows, is_trained))
    if rows := list(compress(rows, ~is_trained)):
        survey = survey_labelled(rows, decoding, left_out).with_copies(settings)
        is_copy = recognise(survey.sketches, index.sketches, settings.duplicates == "exact") >= 0
        is_copy = np.isin(survey.pictures, survey.pictures[is_copy])
    if not rows or is_copy.all():
        raise AllTrainedOn("The model was trained on all of these images. Score it on others.")
    if trained := [*trained, *compress(survey.rows, is_copy)]:
        logger.info(f"Left out {count(len(trained), 'image')} that the model was trained on.")
        left_out += [Exclusion(row.id, "the model was trained on it") for row in trained]
    survey = survey.take(np.flatnonzero(~is_copy))
    has_groups = any(row.group for row in survey.rows)
    if guess_groups or has_groups:
        survey = _without_trained_groups(survey, index, left_out)

    # Other names may match the model's pattern by chance, so it is only one more field here.
    by_name = rows_by_key(_groups_by_pattern(survey.rows, index))
    by_pattern = Field("the model's --group-pattern", {n: by_name[n] for n in by_name if n})
    texts = [row.label for row in survey.rows]
    labels = Labels(texts, set(texts), are_split=False)
    found = find_groups(survey, labels, guess_groups, further=[by_pattern])
    _, units = np.unique(found.numbers, return_inverse=True)
    has_relative = np.zeros(len(units), dtype=bool)
    if guess_groups and not has_groups:
        has_relative = _named_alike(survey.rows, index) | looks_trained(survey, index)
        has_relative = np.isin(units, units[has_relative])
    rows = [replace(row, group=name) for row, name in zip(survey.rows, found.names, strict=True)]
    grouping = found.grouping.model_copy(update={"has_true_score": True})  # Nothing was split.
    return HeldOut(rows, units, has_relative, grouping, left_out)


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


def _without_trained_groups(
    survey: Survey, index: TrainingIndex, left_out: list[Exclusion]
) -> Survey:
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
    named = zip(survey.rows, found, strict=True)
    left_out += [
        Exclusion(row.id, f"the model was trained on its group, {n}") for row, n in named if n
    ]
    return survey.take(np.flatnonzero([not name for name in found]))


def _subject_columns(rows: Iterable[Row]) -> set[str]:
    return set(filter(names_a_subject, {header for row in rows for header in row.fields}))


def _named_alike(rows: Sequence[Row], index: TrainingIndex) -> np.ndarray:
    """Whether a folder, a stem or an identifying cell has the name of a training group."""
    groups, guesses = set(index.groups.tolist()), set(index.guesses.tolist())
    headers = _subject_columns(rows)

    def is_known(row: Row) -> bool:
        cells = [row.fields.get(header, "") for header in headers]
        values = path_values(row)
        names = [*filter(None, cells), *(v for v in values.values() if not v.isdigit())]
        keys = [*map(group_key, names), *map(group_key, values.values(), values)]
        return any(key in groups or key in guesses for key in keys)

    return np.array([is_known(row) for row in rows])


def looks_trained(survey: Survey, index: TrainingIndex) -> np.ndarray:
    """Whether each image is a training image mirrored, or has its key points laid out alike."""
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
    found = _most_points(np.concatenate([known, survey.points]), is_new, is_new) >= enough
    for flip in (np.fliplr, np.flipud):
        looks = [replace(t, grey=flip(t.grey), colour=flip(t.colour)) for t in survey.looks]
        found |= recognise(sketches_of(looks), index.sketches) >= 0
    return found


def _most_points(points: np.ndarray, groups: np.ndarray, asking: np.ndarray) -> np.ndarray:
    """For each asking image, the most key points that it shares with one of another group."""
    most = np.zeros(len(points), dtype=int)
    for match in match_images(points, groups, asking):
        for image in (match.first, match.second):
            most[image] = max(most[image], match.n_points)
    return most[asking]
