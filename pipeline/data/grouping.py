"""Gathers every sign that images belong together, and ties the images into units."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ..errors import some
from ..utils.log import logger
from .dataset import Grouping, Row
from .related.clues import Bounds, Clue, Group, follow, join, rows_by_key
from .related.columns import column_clues
from .related.paths import path_clues
from .related.versions import find_versions
from .survey import Survey


@dataclass(frozen=True)
class Ties:
    """Which rows belong together. Each array has a number for each row, which tied rows share."""

    #: Tied as copies or by a given group. No split may part these.
    certain: np.ndarray
    #: Tied by those or by a guess. Only a split that is already fixed may part these.
    units: np.ndarray
    #: Each row's group, as the user sees it.
    names: list[str]
    #: The guesses that were made, the surest first.
    clues: list[Clue]
    grouping: Grouping


def find_clues(survey: Survey, bounds: Bounds) -> list[Clue]:
    """Every sign in the table, the paths and the pixels, the surest first."""
    rows = survey.rows
    classes = {row.label for row in rows}
    clues = [*column_clues(rows), *path_clues(rows, classes, bounds), _pixel_clue(survey, bounds)]

    def restates_the_classes(clue: Clue) -> bool:
        if bounds.class_sizes:
            return bounds.restates_the_classes(clue.groups)
        # With no labels to go by, one group for each class is taken for the class.
        n_covered = sum(len(group.rows) for group in clue.groups)
        is_sure = clue.column or clue.names_subjects
        return not is_sure and (len(clue.groups), n_covered) == (len(classes), len(rows))

    def given_up(clue: Clue) -> Clue:
        """A patient who is a whole class is worth a word. A class's other name is not."""
        lost = [*clue.too_large, *clue.groups] if clue.names_subjects else []
        return replace(clue, groups=(), too_large=lost)

    return [given_up(clue) if restates_the_classes(clue) else clue for clue in clues]


def tie(
    survey: Survey,
    clues: Sequence[Clue] | None,
    bounds: Bounds,
    can_split: Callable[[np.ndarray], bool] = lambda units: True,
) -> Ties:
    """Tie copies and given groups. Then follow each clue that leaves units enough to split.

    `clues` is None if none were looked for.
    """
    rows, pictures = survey.rows, survey.pictures
    given = rows_by_key(row.group.casefold() for row in rows)
    given.pop("", None)
    units = certain = join(pictures, given.values())
    evidence = ["the given groups"] if len(given) < sum(map(len, given.values())) else []
    followed, unsplittable = [], []
    for clue in clues or ():
        joined = follow(units, clue, bounds)
        ties_more = _n_distinct(joined) < _n_distinct(units)
        if ties_more and not can_split(joined):
            unsplittable.append(clue)
            continue
        followed.append(clue)
        evidence += [clue.evidence] if ties_more else []
        units = joined
    if _n_distinct(pictures) < len(rows):
        evidence.append("copies")
    given_up = _given_up(followed, unsplittable, units, bounds)
    for sentence in given_up:
        logger.warning(sentence)

    source: Literal["given", "found", "none"] = "given" if given else "none"
    names = [row.group for row in rows]
    if clues is not None:
        source, names = "found", _names(rows, units, followed)
    grouping = Grouping.describe(source, units.tolist(), list(dict.fromkeys(evidence)), given_up)
    return Ties(certain, units, names, followed, grouping)


def _pixel_clue(survey: Survey, bounds: Bounds) -> Clue:
    distinct = survey.distinct()
    too_large: list[Group] = []

    def is_too_broad(members: list[int]) -> bool:
        rows = distinct[members].tolist()
        if is_broad := bounds.is_too_broad(rows):
            too_large.append(Group(f"like {survey.rows[min(rows)].id}", rows))
        return is_broad

    looks = [survey.looks[row] for row in distinct]
    found = find_versions(looks, survey.points[distinct], is_too_broad)
    groups = [Group("", distinct[members].tolist()) for members in found]
    return Clue("pixels", groups, too_large=too_large)


def _given_up(
    followed: Sequence[Clue], unsplittable: Sequence[Clue], units: np.ndarray, bounds: Bounds
) -> list[str]:
    """A sentence for each reason why images that seem related lie in different units."""

    def parted(groups: Sequence[Group]) -> list[Group]:
        return [group for group in groups if np.ptp(units[group.rows])]

    too_large, chained = [], []
    for clue in (*followed, *unsplittable):
        oversized = [group for group in clue.groups if len(group.rows) > bounds.largest_in(clue)]
        where = f" in {clue.evidence}" if clue.column else ""
        too_large += [f"'{name}'{where}" for name, _ in parted([*oversized, *clue.too_large])]
    for clue in followed:
        if any(len(group.rows) <= bounds.largest_in(clue) for group in parted(clue.groups)):
            chained.append(clue.evidence)
    sentences = (
        (
            [clue.evidence for clue in unsplittable if parted(clue.groups)],
            "Images related by {} are not kept together, since too few groups would be left for "
            "a test set and the folds.",
        ),
        (
            too_large,
            "Too large to keep together, with over a third of the images or most of a class: {}.",
        ),
        (
            chained,
            "Some images related by {} are not kept together, since they would chain the groups "
            "into one lump.",
        ),
    )
    return [text.format(some(dict.fromkeys(names))) for names, text in sentences if names]


def _names(rows: Sequence[Row], units: np.ndarray, clues: Sequence[Clue]) -> list[str]:
    """Each unit is named after its surest group, or else after its first image."""
    sizes = np.bincount(units)
    chosen: dict[int, str] = {}
    for name, members in (group for clue in clues for group in clue.groups):
        if name and len(members) > 1 and (units[members] == units[members[0]]).all():
            chosen.setdefault(units[members[0]], name)
    for row, unit in zip(rows, units, strict=True):
        if sizes[unit] > 1:
            chosen.setdefault(unit, f"like {row.id}")
    uses: Counter[str] = Counter()
    for unit, name in chosen.items():
        uses[name.casefold()] += 1
        if uses[name.casefold()] > 1:
            chosen[unit] = f"{name} ({uses[name.casefold()]})"
    return [chosen.get(unit, "") for unit in units]


def _n_distinct(numbers: np.ndarray) -> int:
    return len(np.unique(numbers))
