"""Gathers every sign that images belong together, and ties the images into units."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..errors import some
from ..utils.log import logger
from .dataset import Grouping, Row
from .related.clues import Bounds, Clue, Group, follow, join, rows_by_key
from .related.columns import column_clues
from .related.paths import folder_clue, stem_clue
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
    clues = [
        *column_clues(rows),
        folder_clue(rows, classes, bounds),
        stem_clue(rows, classes, bounds),
        _pixel_clue(survey, bounds),
    ]

    def restates_the_classes(clue: Clue) -> bool:
        if bounds.class_sizes:
            return bounds.restates_the_classes(clue.groups)
        # With no labels to go by, one group for each class is taken for the class.
        n_covered = sum(len(group.rows) for group in clue.groups)
        return not clue.column and (len(clue.groups), n_covered) == (len(classes), len(rows))

    return [clue for clue in clues if not restates_the_classes(clue)]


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
    followed = []
    for clue in clues or ():
        joined = follow(units, clue, bounds)
        ties_more = _n_distinct(joined) < _n_distinct(units)
        if ties_more and not can_split(joined):
            logger.warning(
                f"Images that are related by {clue.evidence} are not kept together, since too few "
                "groups would be left to split. The score may be too high. Add data, or lower "
                "--folds."
            )
            continue
        _warn_of_oversized_groups(clue, bounds)
        followed.append(clue)
        evidence += [clue.evidence] if ties_more else []
        units = joined
    if _n_distinct(pictures) < len(rows):
        evidence.append("copies")

    source: Literal["given", "found", "none"] = "given" if given else "none"
    names = [row.group for row in rows]
    if clues is not None:
        source, names = "found", _names(rows, units, followed)
    return Ties(
        certain, units, names, followed, Grouping.describe(source, units.tolist(), evidence)
    )


def _pixel_clue(survey: Survey, bounds: Bounds) -> Clue:
    distinct = survey.distinct()
    found = find_versions(
        [survey.looks[row] for row in distinct],
        survey.points[distinct],
        lambda members: bounds.is_too_broad(distinct[members].tolist()),
    )
    return Clue("pixels", [Group("", distinct[members].tolist()) for members in found])


def _warn_of_oversized_groups(clue: Clue, bounds: Bounds) -> None:
    too_large = [group.name for group in clue.groups if len(group.rows) > bounds.largest_in_column]
    if clue.column and too_large:
        logger.warning(
            f"In {clue.evidence}, {some(too_large)} holds over a third of the images, so they are "
            "not kept together. If they belong together, name the column with --group."
        )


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
