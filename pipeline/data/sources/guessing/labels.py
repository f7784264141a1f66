"""Chooses among the proposed labels, and settles whether an image has one or several."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace

from ....errors import StackfoldError, some, unknown_name
from ....settings.data import DataSettings
from ....tasks import MULTILABEL
from ....tasks.multilabel import UNKNOWN_MARK
from ....utils.log import logger
from ...roles import LabelRoles
from ..field_table import FOLDERS, NAMES, OFF, FieldTable
from ..labels import SPACES, label_cells, list_separator, read_findings
from ..names import means_masks
from ..reading import STRAY_SHARE
from .folders import guess_folders
from .proposals import Labels, are_variants, of_columns, of_levels, of_names, roles_of_columns
from .scoring import Score, best, is_nearly_all, offer

# A column of numbers with more values than this may be a measurement.
_MOST_GRADES = 20


def propose_labels(
    table: FieldTable, settings: DataSettings, given: str, stored: Mapping[str, str]
) -> list[Labels]:
    """If a table is `given` as the data, only its own columns are proposed."""
    a_class = (settings.labels_from or "").partition(f"{FOLDERS}:")[2]
    classes = {a_class, *(() if given else stored.values())}
    views = [table.with_folders(roles) for roles in guess_folders(table.image_folders, classes)]
    table, named = views[-1], set[str]()
    proposals = [] if given else [p for view in views for p in of_levels(view, named)]
    for name in [given] if given else table.tables:
        columns = [column for column in table.columns.values() if column.table == name]
        reserved = (settings.group_column, (settings.split_from or "").partition("=")[0])
        taken = [
            column for header in filter(None, reserved) for column in table.columns_called(header)
        ]
        free = [column for column in columns if column not in taken]
        proposals += of_columns(table, free, settings, with_table=not given)
    return proposals + ([] if given else list(of_names(table)))


def choose_labels(
    table: FieldTable, proposals: list[Labels], settings: DataSettings, stored: Mapping[str, str]
) -> Labels | None:
    """None if no proposal will do. `stored` has the labels of a run that saved no roles."""
    candidates = _asked_for(table, proposals, settings)
    if candidates is None:
        candidates = [p for p in _by_coverage(proposals) if p.score > Score.UNLIKELY]
        matches = {p: _n_matching(p, stored) for p in proposals}
        if 2 * (most := max(matches.values(), default=0)) > len(stored):
            candidates = [max((p for p in proposals if matches[p] == most), key=lambda p: p.score)]
    if not candidates:
        return None
    chosen = best(
        candidates, _agree, f"The labels of {settings.data} can be read in several ways."
    )[0]
    if not (settings.labels_from or settings.label_column or stored):
        agreeing = [
            p for p in candidates if _agree(p, chosen) and _n_labelled(p) >= _n_labelled(chosen)
        ]
        if chosen.field.table and _are_numbers(chosen):  # Words say more than a list's numbers.
            chosen = next((p for p in agreeing if not _are_numbers(p)), chosen)
        _refuse_variants(chosen)
        others = [p for p in candidates if p.field.table and p.score >= Score.POSSIBLE]
        if not chosen.field.table and (others := [p for p in others if not _agree(p, chosen)]):
            logger.info(f"If the labels are in a table instead, choose it:{offer(others)}")
    return _completed(chosen, proposals)


def _asked_for(
    table: FieldTable, proposals: list[Labels], settings: DataSettings
) -> list[Labels] | None:
    wanted = settings.labels_from
    sets = [name for name, listed in table.tables.items() if wanted in listed.sizes]
    if settings.label_column:
        for name in settings.label_column:
            if not table.columns_called(name):
                raise StackfoldError(
                    unknown_name("column", name, table.columns)
                    if table.columns
                    else "--label-column names a column, and the data has no table."
                )
        table, found = table.with_folders(guess_folders(table.image_folders, ())[-1]), []
        for name in sets or table.tables:
            named = (table.columns_called(header) for header in settings.label_column)
            columns = list(dict.fromkeys(c for alike in named for c in alike if c.table == name))
            if columns[1:] and (wrong := next((c for c in columns if not c.is_ticks), None)):
                raise StackfoldError(
                    f"With several --label-column, each must hold 0 and 1, but '{wrong.name}' has "
                    f"{some(sorted(wrong.sizes))}."
                )
            if columns:
                flags = f'--labels-from "{name}"'
                found.append(
                    Labels.of(table, roles_of_columns(table, columns), Score.LIKELY, flags)
                )
        return found
    if not wanted:
        return None
    kind, _, a_class = wanted.partition(":")
    found = [
        p
        for p in proposals
        if p.field.table in sets
        or (
            wanted in (p.field.name.partition(":")[0], *p.field.name.split()[:1])
            and not p.field.table
            and kind != FOLDERS + ":"
        )
    ]
    if kind == FOLDERS and a_class:
        found = [
            p
            for p in proposals
            if not p.field.table and a_class in p.field.sizes and NAMES not in p.field.name
        ]
        found = [max(found, key=lambda p: p.field.sizes[a_class])] if found else []
    if not found:
        advice = f" Choose one:{offer(proposals)}" * bool(proposals)
        raise StackfoldError(f"{settings.data} cannot be read with --labels-from {wanted}.{advice}")
    return found


def _n_labelled(proposal: Labels) -> int:
    return sum(map(bool, proposal.values))


def _are_numbers(proposal: Labels) -> bool:
    return all(map(str.isdecimal, filter(None, proposal.values)))


def _n_matching(proposal: Labels, stored: Mapping[str, str]) -> int:
    def names(label: str) -> set[str]:
        return set(MULTILABEL.parse(label.casefold(), "[;|, ]").present)

    pairs = Counter(
        (stored[r.id], v)
        for r, v in zip(proposal.table.rows, proposal.values, strict=True)
        if r.id in stored
    )
    return sum(size for (old, new), size in pairs.items() if names(old) == names(new))


def _by_coverage(proposals: list[Labels]) -> list[Labels]:
    """Between a table and another source, the one that labels under half as many scores less."""
    sizes = {p: _n_labelled(p) for p in proposals if p.score >= Score.POSSIBLE}
    return [
        replace(p, score=Score(p.score - 1))
        if p in sizes
        and any(n > 2 * sizes[p] and p.field.table != o.field.table for o, n in sizes.items())
        else p
        for p in proposals
    ]


def _agree(one: Labels, other: Labels) -> bool:
    """Whether both sort the images into the same classes, under whatever names."""
    if one.table.folders != other.table.folders and not (one.field.table or other.field.table):
        return one.values == other.values
    pairs = {pair for pair in zip(one.values, other.values, strict=True) if all(pair)}
    if not pairs:
        return set(one.values) >= set(other.values) or set(one.values) <= set(other.values)
    return len(pairs) == len(dict(pairs)) == len({theirs for _, theirs in pairs})


def _completed(chosen: Labels, proposals: list[Labels]) -> Labels:
    """With the labels that a table gives to other images, such as those of a flat test/."""
    for other in proposals:
        if (
            chosen.roles.ticks
            or not (other.roles.fields and other.field.table)
            or other.score < Score.POSSIBLE
        ):
            continue
        pairs = set(zip(other.values, chosen.values, strict=True))
        # Where both label an image, they show what the table's numbers stand for.
        names = dict(filter(all, pairs)) or {name: name for name in chosen.values}
        added = {theirs for theirs, ours in pairs if theirs and not ours}
        is_other_set = other.field.table != chosen.field.table or not any(map(all, pairs))
        if added and added <= names.keys() and is_other_set and _agree(chosen, other):
            fields = chosen.roles.fields | {
                other.field.name: {k: v for k, v in names.items() if k != v}
            }
            roles = LabelRoles(
                source=f"{chosen.roles.source} and {other.roles.source}", fields=fields
            )
            chosen = Labels.of(chosen.table, roles, chosen.score, chosen.flags)
    return chosen


def _refuse_variants(chosen: Labels) -> None:
    """color/ and grayscale/ with the same file names are one set twice. Few want both."""
    table = chosen.table
    above = table.levels[: table.levels.index(chosen.field)] if chosen.field in table.levels else []
    for level in filter(are_variants, above):
        variants, found_in = (
            [name for name in level.sizes if not means_masks(name)],
            defaultdict(set),
        )
        for label, stem, variant in zip(chosen.values, table.stems, level.values, strict=True):
            if label and variant in variants:
                found_in[label, stem].add(variant)
        if 4 * sum(len(found) > 1 for found in found_in.values()) > len(found_in):
            options = "".join(
                "\n  "
                + " ".join(f'--exclude "{o}/"' for o in variants if o != kept)
                + f": only {kept}/"
                for kept in variants[:5]
            )
            raise StackfoldError(
                f"The folders {some(variants)} hold versions of the same images. Choose one:"
                f"{options}\n  {chosen.flags}: all of them"
            )


def with_task(
    chosen: Labels, splits: list[str], settings: DataSettings, stored: Mapping[str, str]
) -> LabelRoles:
    """The roles, with whether an image has several labels and how a cell lists them."""
    table, roles, asked = chosen.table, chosen.roles, settings.asked_task
    unknown = {
        n
        for label in set(stored.values())
        if UNKNOWN_MARK in label
        for n in MULTILABEL.parse(label).unknown
    }
    ticks = {name: OFF if name in unknown else absent for name, absent in roles.ticks.items()}
    roles = roles.model_copy(update={"ticks": ticks})
    is_column = bool(chosen.field.table and not ticks)
    findings = read_findings(table, roles, splits)
    labelled = {split for split, found in zip(splits, findings, strict=True) if found}
    cells = Counter(
        c
        for c, s, is_in in zip(
            label_cells(table, roles), splits, table.listed(chosen.field), strict=True
        )
        if is_in and s in labelled
    )
    separator = list_separator(cells.keys() - {""}, asked == MULTILABEL.name) if is_column else None
    is_guess = asked == "auto" and not stored
    if separator == SPACES and asked == "auto":
        raise StackfoldError(
            f"Labels such as '{max(cells, key=lambda cell: (cell.count(' '), cell))}' may be one "
            "class each, or lists with spaces. Pass --task single or --task multilabel."
        )
    if is_guess and is_column:
        _refuse_measurement(chosen)
    if is_guess and ticks and not settings.label_column:
        _refuse_stray_column(chosen, [set(found.present) for found in findings if found])

    by_image = defaultdict(set)
    for row, found in zip(table.rows, findings, strict=True):
        if found and (found.present or not found.unknown):
            by_image[row.path].update(found.present)
    sizes, few = (
        Counter(min(len(names), 2) for names in by_image.values()),
        STRAY_SHARE * len(by_image),
    )
    has_several = (
        sizes[2] > 0 or sizes[0] > max(1, few) if ticks else separator or sizes[2] > max(2, few)
    )
    if asked != MULTILABEL.name and not (asked == "auto" and has_several):
        return roles
    # Blank cells are gaps, unless they are many and no word is used for 'none'.
    has_none = any(not any(MULTILABEL.parse(cell, separator)) for cell in cells if cell)
    blank_is_none = bool(separator) and cells[""] > STRAY_SHARE * cells.total() and not has_none
    return roles.model_copy(
        update={"task": MULTILABEL, "separator": separator, "blank_is_none": blank_is_none}
    )


def _refuse_measurement(chosen: Labels) -> None:
    """Class numbers are whole, and either run from 0 or 1 or have several images each."""
    sizes = chosen.field.sizes
    numbers = [float(v.replace(",", ".")) for v in sizes if re.fullmatch(r"-?\d+([.,]\d+)?", v)]
    if len(sizes) <= _MOST_GRADES or not is_nearly_all(len(numbers), len(sizes)):
        return
    is_run = min(numbers) in (0, 1) and max(numbers) - min(numbers) < len(numbers)
    are_rare = 4 * sum(size <= 2 for size in sizes.values()) > len(sizes)
    if any(number % 1 for number in numbers) or (are_rare and not is_run):
        raise StackfoldError(
            f"The labels in {chosen.roles.source} look like a measurement: {len(sizes):,} numbers "
            f"from {min(numbers):g} to {max(numbers):g}. stackfold learns classes. Round them to a "
            "few grades and pass --task ordinal, name another column with --label-column, or pass "
            "--task single if each number is a class."
        )


def _refuse_stray_column(chosen: Labels, rows: list[set[str]]) -> None:
    """A 0/1 column beside one-hot ones may be one more label, or something else altogether."""
    names = [chosen.table[name].header for name in chosen.roles.ticks]
    strays = [name for name in names if all(len(row - {name}) == 1 for row in rows)]
    if strays and len(names) > 2 and max(map(len, rows)) > 1:
        raise StackfoldError(
            f"In {chosen.field.table}, each row has one class, but for the 0/1 column "
            f"'{strays[-1]}', which would give some several labels. If it is one, pass --task "
            "multilabel. If not, name each class with --label-column."
        )
