"""Joins related images into groups, which no split of stackfold's parts."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ..errors import some
from ..settings.splits import SplitSettings
from ..utils.log import logger
from .dataset import TEST, Exclusion, Grouping, Row, Sample
from .images.decode import Decoding
from .related.candidates import candidates, path_values
from .related.evidence import Evidence
from .related.keys import cell_value
from .related.sets import (
    LARGEST_SET,
    Field,
    Labels,
    in_lumps,
    join,
    join_without_lumps,
    n_distinct,
    rows_by_key,
)
from .related.versions import find_versions
from .survey import Survey, ThumbnailCache

GroupSource = Literal["given", "found", "none"]

PIXELS = "pixels"
_TOO_FEW = (
    "Images related by {} are not kept together, since too few groups would be left for a test "
    "set and the folds."
)
_TOO_LARGE = "Too large to keep together, with over a third of the images or most of a class: {}."
_CHAINED = (
    "Some images related by {} are not kept together, since they would chain the groups into one "
    "lump."
)


@dataclass(frozen=True)
class Groups:
    """Each array has a number for each row, which the rows of one group share."""

    #: From copies and given groups. No split may part these.
    certain: np.ndarray
    #: From those and from evidence. Only a split that is already fixed may part these.
    numbers: np.ndarray
    #: Each row's group, as the user sees it.
    names: list[str]
    fields: list[Field]
    #: Copies that must be left out, since they would join many groups into one.
    bridges: list[int]
    grouping: Grouping


@dataclass(frozen=True)
class Decided:
    """What a run has settled about its groups."""

    grouping: Grouping
    #: Its samples and their copies, if only corrections have changed since. Those groups stand.
    samples: Sequence[Sample] = ()
    copies: Sequence[list[str]] = ()


def find_groups(
    survey: Survey,
    labels: Labels,
    guess: bool,
    can_split: Callable[[np.ndarray], bool] = lambda groups: True,
    decided: Decided | None = None,
    further: Sequence[Field] = (),
) -> Groups:
    """Join the given groups, then each field that is a group, and then the copies.

    Without `guess`, or with given groups, only images that corrections added are looked at.
    """
    rows, alone = survey.rows, np.arange(len(survey.rows))
    given = rows_by_key(row.group.casefold() for row in rows)
    given.pop("", None)
    kept = {sample.id: sample for sample in decided.samples} if decided else {}
    is_new = np.array([row.id not in kept for row in rows])
    is_added = is_new & [row.is_added and not row.group for row in rows]
    is_found = guess and not given
    old = rows_by_key(kept[row.id].unit if row.id in kept else None for row in rows)
    old.pop(None, None)
    groups = join(alone, [*given.values(), *old.values()])
    names = [kept[row.id].group if row.id in kept else row.group for row in rows]

    asking = is_new if is_found else is_added & bool(given)
    pixels = _versions(survey, labels, asking) if asking.any() else Field(PIXELS, {})
    fields = [*further, *_fields(survey, labels, pixels, decided)] if is_found else [pixels]
    evidence = list(decided.grouping.evidence) if decided and kept else []
    evidence += ["the given groups"] * (len(given) < sum(map(len, given.values())))
    unsplittable = []
    for field in fields:
        sets = [members for members in labels.usable(field) if asking[members].any()]
        joined = join_without_lumps(groups, sets)
        if n_distinct(joined) < n_distinct(groups):
            if kept or can_split(joined):
                groups, evidence = joined, [*evidence, field.shown]
            else:
                unsplittable.append(field.name)
    if (asking & is_added).any():
        so_far = _names(rows, groups, names, fields)
        groups = join(groups, _named_alike(rows, so_far, is_added) if any(so_far) else [])

    copies = [members for members in rows_by_key(survey.pictures.tolist()).values() if members[1:]]
    bridges = _bridges(rows, groups, copies)
    groups, evidence = join(groups, copies), evidence + ["copies"] * bool(copies)
    if is_found:
        names = _names(rows, groups, names, fields)
    elif given:
        found = zip(rows, _names(rows, groups, names, fields), strict=True)
        names = [row.group or (name if row.is_added else "") for row, name in found]
    if decided and kept:
        facts = decided.grouping.model_dump(
            include={"fields", "given_up", "has_true_score", "parted", "parted_by"}
        )
    else:
        facts = _given_up(rows, fields if is_found else [], unsplittable, groups, labels)
        facts["fields"] = [field.name for field in fields] if is_found else None
    source: GroupSource = "found" if is_found else "given" if given else "none"
    grouping = Grouping.describe(source, groups.tolist(), list(dict.fromkeys(evidence)), **facts)
    certain = join(alone, [*given.values(), *copies])
    return Groups(certain, groups, names, fields, bridges, grouping)


def group_unlabelled(
    rows: Sequence[Row], decoding: Decoding, cache: ThumbnailCache | None = None
) -> tuple[dict[str, str], list[Exclusion]]:
    """The name of each readable row's group by its id, and the rows that cannot be read."""
    survey, unreadable = Survey.of(rows, decoding, cache)
    if not survey.rows:
        return {}, unreadable
    labels = Labels([""] * len(survey.rows))
    names = find_groups(survey.with_copies(SplitSettings()), labels, guess=True).names
    return {row.id: name for row, name in zip(survey.rows, names, strict=True)}, unreadable


def _fields(survey: Survey, labels: Labels, pixels: Field, decided: Decided | None) -> list[Field]:
    """Those that are groups, the surest first. A run decides that once."""
    saved, is_settled = decided and decided.grouping.fields, decided and decided.samples
    if is_settled and saved == (PIXELS,):
        return [pixels]
    every = candidates(survey.rows, labels.classes)
    if decided and is_settled and not saved:  # The formats before 3 name only their columns.
        return [*(f for f in every.values() if f.shown in decided.grouping.evidence), pixels]
    kept = [pixels if n == PIXELS else every[n] for n in saved or () if n == PIXELS or n in every]
    if is_settled:
        return kept
    is_trained = np.array([row.split != TEST for row in survey.rows])
    trained = np.flatnonzero(is_trained) if is_trained.any() else np.arange(len(is_trained))
    looks = np.array([look.colour.ravel() for look in survey.looks], np.float32)
    evidence = Evidence(labels, trained[survey.take(trained).distinct()], looks)
    chosen = evidence.choose(every.values(), pixels)
    if not saved:
        return chosen
    groups = join(np.arange(len(looks)), (members for f in kept for members in f.shared))
    if further := [f.shown for f in chosen if any(np.ptp(groups[m]) for m in f.shared)]:
        logger.warning(
            f"Images now seem related by {some(further)}, which this run's groups do not follow, "
            "so its score may be too high. To decide the groups anew, pass --resplit."
        )
    return kept


def _versions(survey: Survey, labels: Labels, asking: np.ndarray) -> Field:
    distinct = survey.distinct()
    too_broad: dict[int, list[int]] = {}

    def is_too_broad(members: list[int]) -> bool:
        rows = distinct[members].tolist()
        # A fixed camera's shots of all classes are alike too, and are not worth a warning.
        if (is_broad := labels.is_too_broad(rows)) and labels.is_one_class(rows):
            too_broad[min(members)] = list(members)
        return is_broad

    looks = [survey.looks[row] for row in distinct]
    found = find_versions(looks, survey.points[distinct], asking[distinct], is_too_broad)
    sets = (sorted(distinct[members].tolist()) for members in (*found, *too_broad.values()))
    return Field(PIXELS, {f"like {survey.rows[rows[0]].id} ({len(rows):,})": rows for rows in sets})


def _named_alike(
    rows: Sequence[Row], names: Sequence[str], is_added: np.ndarray
) -> list[list[int]]:
    """An added image has no table, but its path may show its group as the others' paths do."""
    known = {cell_value(name): at for at, name in enumerate(names) if not is_added[at]}
    sets = []
    for at in np.flatnonzero(is_added).tolist():
        values = map(cell_value, (*path_values(rows[at]).values(), *rows[at].path.parts[-3:-1]))
        # A bare number is as likely an image's as a group's.
        sets += [[at, known[v]] for v in values if v in known and v and not v.isdigit()]
    for field in candidates(rows).values():
        held = [
            [names[at] for at in members if not is_added[at]] for members in field.sets.values()
        ]
        pure = [len(set(found)) == 1 and bool(found[0]) for found in held]
        n_shown = sum(
            len(found)
            for value, found, is_pure in zip(field.sets, held, pure, strict=True)
            if is_pure and (found[1:] or cell_value(value) == cell_value(found[0]))
        )
        if 2 * n_shown > (~is_added).sum():
            found_sets = zip(field.sets.values(), held, pure, strict=True)
            sets += [members for members, old, is_pure in found_sets if is_pure or not old]
    return sets


def _bridges(rows: Sequence[Row], groups: np.ndarray, copies: list[list[int]]) -> list[int]:
    """A blank frame may be filed under many patients. One of them keeps it."""
    sizes, joined = np.bincount(groups), join(groups, copies)
    found = []
    for members, is_lump in zip(copies, in_lumps(groups, copies) if copies else [], strict=True):
        grouped = [row for row in members if sizes[groups[row]] > 1]
        is_huge = is_lump and (joined == joined[members[0]]).mean() > LARGEST_SET
        if is_lump and n_distinct(groups[grouped]) > (1 if is_huge else 2):
            found += [row for row in grouped if groups[row] != groups[grouped[0]]]
    return [row for row in found if rows[row].split != TEST]


def _given_up(
    rows: Sequence[Row],
    fields: Sequence[Field],
    unsplittable: Sequence[str],
    groups: np.ndarray,
    labels: Labels,
) -> dict[str, Any]:
    """Why images that seem related lie in different groups, and whether that voids the score."""
    too_large, too_few, chained = [], [], []
    is_scored = np.array([row.split == TEST for row in rows])
    is_scored |= not is_scored.any()
    facts: dict[str, Any] = {}
    for field in fields:
        usable = set(map(id, labels.usable(field)))
        parted = {n: m for n, m in field.sets.items() if m[1:] and np.ptp(groups[m])}
        lost = {n: m for n, m in parted.items() if id(m) not in usable}
        where = f" in {field.shown}" if field.is_column else ""
        too_large += [f"'{name}'{where}" for name in lost]
        if field.name in unsplittable and parted:
            too_few.append(field.shown)
            lost = parted
        elif len(lost) < len(parted):
            chained.append(field.shown)
        # A model that learns such a clip by heart gets its test images right.
        lost = {name: members for name, members in lost.items() if labels.is_one_class(members)}
        in_lost = np.isin(np.arange(len(rows)), [row for m in lost.values() for row in m])
        if not facts and in_lost[is_scored].mean() > 0.5:
            facts = {"parted": list(lost), "parted_by": field.shown, "has_true_score": False}
    causes = {_TOO_FEW: too_few, _TOO_LARGE: too_large, _CHAINED: chained}
    return facts | {"given_up": [text.format(some(n)) for text, n in causes.items() if n]}


def _names(
    rows: Sequence[Row], groups: np.ndarray, known: Sequence[str], fields: Sequence[Field]
) -> list[str]:
    """A group keeps its name, or is named after its surest field, or else after its first image."""
    numbers, sizes = groups.tolist(), np.bincount(groups)
    chosen = {number: name for number, name in zip(numbers[::-1], known[::-1], strict=True) if name}
    for field in fields:
        for name, members in field.sets.items() if field.name != PIXELS else ():
            if members[1:] and not np.ptp(groups[members]):
                chosen.setdefault(numbers[members[0]], name)
    for row, number in zip(rows, numbers, strict=True):
        if sizes[number] > 1:
            chosen.setdefault(number, f"like {row.id}")
    uses: Counter[str] = Counter()
    for number, name in chosen.items():
        uses[name.casefold()] += 1
        if uses[name.casefold()] > 1:
            chosen[number] = f"{name} ({uses[name.casefold()]})"
    return [chosen.get(number, "") for number in numbers]
