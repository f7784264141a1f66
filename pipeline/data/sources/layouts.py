"""Reads a folder: each reader proposes readings, one is chosen, and the tables add to it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ...errors import StackfoldError, some, unknown_name
from ...settings.data import DataSettings
from ...utils.log import logger
from ..dataset import TEST, TRAIN, VALIDATION, Row
from . import class_folders, file_names
from .folder_tables import FoundTable, find_tables, split_of_table
from .folders import Listing
from .formats import ZIP, is_other_format
from .labels import without_filler_labels
from .names import divides, filtered_out, split_named, squeezed
from .readings import FOLDERS, NAMES, Fit, Reading, choose, completed, offer
from .tables import with_split_of_folders, with_test_folder

#: Tables that make a whole, such as train.csv and test.csv.
Family = list[FoundTable]

NO_GROUP_COLUMN = (
    "--group names a column, and the data has no table. To take groups from file names, use "
    "--group-pattern."
)
_MOST_OVERLAP = 0.1


class _SplitOption(NamedTuple):
    #: The value of --split-from that picks it.
    key: str
    source: str
    #: The split of each labelled image.
    splits: dict[str, str]


def read_folder(listing: Listing, settings: DataSettings) -> Reading:
    """Every image of the folder has a row, whose id is its path from there."""
    skipped = {name: filtered_out(settings, name) for name in listing.images}
    images = {name: path for name, path in listing.images.items() if not skipped[name]}
    if not (images or settings.images):
        raise _no_images(listing)

    tables = find_tables(listing, settings)
    by_folders = class_folders.propose(images, settings.labels_from)
    best_folders = max(by_folders, key=lambda reading: reading.fit, default=None)
    by_names = file_names.propose(images, best_folders.labels if best_folders else {})
    by_tables = [_reading(family, images, settings) for family in _families(tables, _same_labels)]
    # Of readings that agree the first counts, so words come before the numbers of a list.
    others = sorted([*by_tables, *by_names], key=lambda r: all(map(str.isdecimal, r.classes)))
    readings = [*by_folders, *others]
    if settings.label_column and not settings.labels_from:
        with_column = [reading for reading in by_tables if reading.fit > Fit.TRIVIAL]
        readings = with_column or [reading for reading in by_tables if reading.problem] or readings

    chosen = choose(readings, settings.labels_from, settings.data)
    if chosen is None:
        raise _no_labels(listing, settings, readings)
    if chosen.fit == Fit.TRIVIAL and len(chosen.labels) < len(images):
        logger.info("If a folder that is left out is a class, pass --labels-from folders:ITS_NAME.")
    if not (settings.labels_from or chosen.is_from_table):
        _mention_other_labels(chosen, by_tables)
    chosen = _with_tables(completed(chosen, by_tables), tables, settings)

    listed = {row.id for row in chosen.rows}
    rows = chosen.rows + [
        Row(name, path, skipped=skipped[name])
        for name, path in listing.images.items()
        if name not in listed
    ]
    order = {name: position for position, name in enumerate(listing.images)}
    return replace(chosen, rows=sorted(rows, key=lambda row: order.get(row.id, len(order))))


def _mention_other_labels(chosen: Reading, by_tables: list[Reading]) -> None:
    others = [
        reading
        for reading in by_tables
        if reading.fit >= Fit.FAIR
        and 2 * len(reading.labels.keys() & chosen.labels.keys()) > len(chosen.labels)
        and not reading.agrees_with(chosen)
    ]
    if others:
        logger.info(offer(others, "If the labels are in a table instead, choose it:"))


def _families(
    tables: Sequence[FoundTable], are_alike: Callable[[FoundTable, FoundTable], bool]
) -> list[Family]:
    """Each table joins the first family that is like it and does not list its images yet."""
    families: list[Family] = []
    for table in sorted(tables, key=lambda t: (-t.fit, split_of_table(t.name) != TRAIN, t.name)):
        for family in families:
            overlap = sum(len(table.ids & other.ids) for other in family)
            smaller = min(len(table.ids), sum(len(other.ids) for other in family))
            if overlap <= _MOST_OVERLAP * smaller and are_alike(family[0], table):
                family.append(table)
                break
        else:
            families.append([table])
    return families


def _same_labels(first: FoundTable, other: FoundTable) -> bool:
    if not (first.columns and other.columns and first.label_source):
        return False
    tables = first.columns.table, other.columns.table
    is_same_form = tables[0].has_header or tables[0].header == tables[1].header
    is_same_column = is_same_form and first.label_source == other.label_source
    return is_same_column or (bool(other.classes) and other.classes <= first.classes)


def _reading(family: Family, images: dict[str, Path], settings: DataSettings) -> Reading:
    first, names = family[0], some((table.name for table in family), 3)
    source = f"{first.label_source} of {names}" if first.label_source else names
    if problem := next((table.problem for table in family if table.problem), None):
        return Reading(first.name, source, first.fit, [], problem)
    rows = without_filler_labels([row for table in family for row in _rows_in(family, table)])
    split_source = first.split_source or "the tables' names"
    if not first.split_source and len({row.split for row in rows}) == 1:
        rows = with_split_of_folders([replace(row, split="") for row in rows])
        split_source = "the folders"
    elif first.split_source:
        rows = with_test_folder(rows)
    listed = {row.id for row in rows}
    unlisted = [Row(n, p, skipped=f"not in {names}") for n, p in images.items() if n not in listed]
    return Reading(
        first.name,
        source,
        first.fit,
        rows + unlisted,
        split_source=split_source,
        is_from_table=True,
    )


def _rows_in(family: Family, table: FoundTable) -> list[Row]:
    """A competition's test.csv may have 0 in every row, for the entrant to replace."""
    is_test = table is not family[0] and split_of_table(table.name) == TEST
    is_blank_form = is_test and table.classes in ({"0"}, {"0.0"})
    return [replace(row, label="") for row in table.rows] if is_blank_form else table.rows


def _with_tables(reading: Reading, tables: list[FoundTable], settings: DataSettings) -> Reading:
    """With the groups, folds, split and further columns that any table gives to these images."""
    for table in tables:
        _report_if_unread(table, settings)
    usable = [table for table in tables if table.rows]
    if (group := settings.group_column) and not any(row.group for t in usable for row in t.rows):
        headers = {name for t in usable if t.columns for name in t.columns.table.header if name}
        raise StackfoldError(unknown_name("column", group, headers) if headers else NO_GROUP_COLUMN)

    groups = {row.id: row.group for table in usable for row in table.rows if row.group}
    folds = {row.id: row.fold for table in usable for row in table.rows if row.fold}
    training = [row.id for row in reading.rows if row.label and row.split != TEST]
    if 2 * sum(name in folds for name in training) < len(training):
        folds = {}
    cells: dict[str, dict[str, str]] = {}
    for table in usable:
        if table.columns and table.columns.table.has_header:
            for row in table.rows:
                cells.setdefault(row.id, {}).update(row.fields)
    rows = [
        replace(
            row,
            group=groups.get(row.id, ""),
            fold=folds.get(row.id, ""),
            fields=cells.get(row.id, {}),
        )
        for row in reading.rows
    ]
    return _with_split(replace(reading, rows=rows) if usable else reading, usable, settings)


def _report_if_unread(table: FoundTable, settings: DataSettings) -> None:
    if table.rows or not table.problem:
        return
    is_about_images = table.columns or table.fit > Fit.TRIVIAL
    has_split = table.split_source or _is_split_list(table)
    if is_about_images and has_split and not settings.ignores_split:
        raise table.problem
    if table.fit > Fit.TRIVIAL:
        logger.warning(f"{table.name} is not used. {table.problem}")


def _with_split(reading: Reading, tables: list[FoundTable], settings: DataSettings) -> Reading:
    """With the split that the tables give. One that contradicts its own split is a choice."""
    wanted = settings.split_from
    own = {row.id: row.split for row in reading.rows if row.id in reading.labels}
    has_own = divides(set(own.values()))
    if settings.ignores_split or wanted == NAMES or (has_own and wanted == FOLDERS):
        return reading
    options = _splits_of_tables(reading, tables, wanted)
    if has_own and not wanted:
        key = next((option.key for option in options if option.splits == own), FOLDERS)
        options = [option for option in options if _held_out(option.splits) - _held_out(own)]
        if not options:
            return reading
        if len(options) == 1 and _adds_validation(options[0].splits, own):
            splits = {name: options[0].splits[name] or own[name] for name in own}
            options = [_SplitOption(key, f"{reading.split_source} and {options[0].source}", splits)]
        else:
            options.insert(0, _SplitOption(key, reading.split_source, own))
    if len(options) > 1:
        lines = [f'\n  --split-from "{option.key}": {option.source}' for option in options[:8]]
        raise StackfoldError(f"{settings.data} has several splits. Choose one:{''.join(lines)}")
    if options:
        splits = options[0].splits
        rows = [replace(row, split=splits.get(row.id, row.split)) for row in reading.rows]
        return replace(reading, rows=rows, split_source=options[0].source)
    if wanted:
        raise StackfoldError(
            f"--split-from {wanted} names no column or table that splits {settings.data}."
        )
    for table in tables:
        if table.columns:
            table.columns.mention_possible_split()
    return reading


def _splits_of_tables(
    reading: Reading, tables: list[FoundTable], wanted: str | None
) -> list[_SplitOption]:
    is_table_wanted = any(table.name == wanted for table in tables)
    with_split = [table for table in tables if any(row.split for row in table.rows)]
    options: list[_SplitOption] = []
    for family in _families(with_split, lambda a, b: a.split_source == b.split_source):
        first, names = family[0], [table.name for table in family]
        rows = [row for table in family for row in table.rows]
        given = {
            row.id: row.split for row in (with_test_folder(rows) if first.split_source else rows)
        }
        splits = {name: given.get(name, "") for name in reading.labels}
        # test_results.csv alone is no test set.
        is_meant = first.split_source or TRAIN in given.values() or _is_split_list(first)
        is_wanted = not wanted or wanted in names or (first.split_source and not is_table_wanted)
        is_new = all(splits != option.splits for option in options)
        if is_meant and is_wanted and is_new and divides(set(splits.values())):
            source = " of ".join(filter(None, (first.split_source, some(names, 3))))
            options.append(_SplitOption(first.name, source, splits))
    return options


def _held_out(splits: dict[str, str]) -> set[str]:
    return {name for name, split in splits.items() if split in (TEST, VALIDATION)}


def _adds_validation(splits: dict[str, str], own: dict[str, str]) -> bool:
    """Whether `splits` only picks a validation set from the training images of `own`."""
    changes = {(own[name], split) for name, split in splits.items() if split not in ("", own[name])}
    return changes == {(TRAIN, VALIDATION)} and VALIDATION not in own.values()


def _is_split_list(table: FoundTable) -> bool:
    stem = squeezed(PurePosixPath(table.name).stem)
    return bool(split_named(re.sub("list|files|names|ids|split", "", stem)))


def _no_images(listing: Listing) -> StackfoldError:
    if listing.images:
        return StackfoldError(
            f"{listing.root} holds no images that the include and exclude patterns keep."
        )
    return StackfoldError(
        f"{listing.root} holds no images in a supported format.{_unread_files(listing)}"
    )


def _no_labels(listing: Listing, settings: DataSettings, poor: list[Reading]) -> StackfoldError:
    choices = f" These readings seem unlikely, but can be asked for.{offer(poor)}" if poor else ""
    return StackfoldError(
        f"{settings.data} has images but no class folders, no labels in the file names and no "
        "table of them. Put each class's images in a folder of its own, or add a table of image "
        f"and label.{_unread_files(listing)}{choices}"
    )


def _unread_files(listing: Listing) -> str:
    others = listing.others.items()
    if packed := [name for name, path in others if path.suffix.lower() == ZIP]:
        return f" Unpack the zip files in it first: {some(packed, 3)}."
    if unread := [name for name, path in others if is_other_format(path)]:
        return f" These files in it are in formats that are not read: {some(unread, 3)}."
    return ""
