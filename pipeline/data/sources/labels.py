"""Turns the fields that hold the labels into a label for each image."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import replace
from functools import cache

from ...errors import StackfoldError, some
from ...tasks import Findings, Task
from ...tasks.multilabel import NONE, SEPARATOR, UNKNOWN_MARK
from ..dataset import TEST, VALIDATION, Row
from ..roles import LabelRoles
from .field_table import OFF, ON, Cells, FieldTable, mark
from .names import is_filler, tidy

#: Spaces may part a list, or the words of one class.
SPACES = " +"
_NO_VALUE = {"#N/A", "#NAME?", "#REF!", "#VALUE!", "#DIV/0!"}
_LIST = re.compile(r"""\[\s*(["']).*\1\s*,\s*\1.*\1\s*\]|\[\s*\d+\s*,[\d\s,]+\]""")


def label_cells(table: FieldTable, labels: LabelRoles) -> Cells:
    """Each labelled image's cell or, of 0/1 columns, the names of those that it has."""
    if labels.ticks:
        found = _ticked(table, labels)
        return {n: SEPARATOR.join(sorted(f.present)) for n, f in found.items() if f.present}
    cells = Cells()
    for name, meanings in labels.fields.items():
        cells = table[name].read_as(dict.fromkeys(_NO_VALUE, "") | meanings) | cells
    return cells


def read_findings(table: FieldTable, labels: LabelRoles, splits: Cells) -> dict[int, Findings]:
    """Of each image of which something is said, unless its split hides its labels."""
    cells, first = label_cells(table, labels), table[labels.names[0]]
    if broken := next((cell for cell in first.sizes if "\n" in cell or "\r" in cell), ""):
        raise StackfoldError(
            f"In {first.table}, the label {broken[:40]!r} runs over several lines. Look for a "
            "quote that is never closed."
        )
    if labels.ticks:
        found = _ticked(table, labels)
    else:
        parsed = {cell: labels.task.parse(cell, labels.separator) for cell in set(cells.values())}
        found = dict.fromkeys(first.cells if labels.blank_is_none else (), Findings())
        found |= {n: parsed[cell] for n, cell in cells.items()}
    has_own_table = bool(first.table) and len(table.tables[first.table].sizes) > 1
    hidden = hidden_splits(cells, splits, has_own_table)
    return {n: findings for n, findings in found.items() if splits.get(n) not in hidden}


def _ticked(table: FieldTable, labels: LabelRoles) -> dict[int, Findings]:
    columns = [table[name] for name in labels.ticks]
    names, absent = [c.header or c.name for c in columns], labels.ticks.values()
    refuse_reserved_names(names)

    @cache
    def findings(*cells: str) -> Findings:
        marks = list(zip(names, map(mark, cells), absent, strict=True))
        present = [name for name, found, _ in marks if found == ON]
        return Findings(present, [name for name, found, no in marks if found not in (ON, OFF, no)])

    listed = sorted({n for column in columns for n in column.cells})
    return {n: findings(*(column.cells.get(n, OFF) for column in columns)) for n in listed}


def hidden_splits(cells: Cells, splits: Cells, has_own_table: bool = False) -> set[str]:
    """Those whose labels are all blank, or one placeholder such as -1, as in competitions."""
    classes = {cell for n, cell in cells.items() if splits.get(n) not in (TEST, VALIDATION)}

    def is_hidden(split: str) -> bool:
        labels = {cell for n, cell in cells.items() if splits.get(n) == split}
        is_blank_form = has_own_table and split == TEST and labels <= {"0", "0.0"}
        return is_blank_form or (
            len(labels) <= 1 and all(map(is_filler, labels)) and not labels & classes
        )

    return set(filter(is_hidden, (TEST, VALIDATION)))


def spellings(
    findings: dict[int, Findings], splits: Cells, label_case: str, limit: int
) -> dict[str, str]:
    """The one spelling of each name: the commonest in training among those that look the same."""
    uses: Counter[str] = Counter()
    for n, found in findings.items():
        for name in (*found.present, *found.unknown):
            uses[name] += splits.get(n) != TEST
    usual: dict[str, str] = {}
    spelled = {}
    for name in sorted(uses, key=lambda name: (-uses[name], name)):
        look = " ".join(tidy(name).split())
        spelled[name] = usual.setdefault(
            look.casefold() if label_case == "merge" else look, tidy(name)
        )
    refuse_too_many(usual.values(), limit)
    by_case = defaultdict(list)
    for name in usual.values():
        by_case[name.casefold()].append(name)
    clashes = [" / ".join(names) for names in by_case.values() if len(names) > 1]
    if clashes and label_case == "refuse":
        raise StackfoldError(
            f"Some labels differ only in letter case: {some(clashes)}. Pass --label-case merge if "
            "they are one class, or --label-case keep if they are different classes."
        )
    return spelled


def merge_listings(
    rows: list[Row], task: Task, image_of: Callable[[Row], Hashable], may_leave_out: bool
) -> list[Row]:
    """An image that is listed under different labels has them all, or is a mistake."""
    listings = defaultdict(list)
    for position, row in enumerate(rows):
        if row.label:
            listings[image_of(row)].append(position)
    merged: list[Row | None] = list(rows)
    for positions in listings.values():
        if len(labels := dict.fromkeys(rows[n].label for n in positions)) == 1:
            continue
        parts = zip(*(task.parse(label, re.escape(SEPARATOR)) for label in labels), strict=True)
        label = task.write(Findings(*([n for names in part for n in names] for part in parts)))
        if not (label or may_leave_out):
            first, other, *_ = labels
            raise StackfoldError(
                f"{rows[positions[0]].id} is listed as both '{first}' and '{other}'. Correct that, "
                "or pass --task multilabel if images can have several labels, or --task single to "
                "leave out such images."
            )
        kept = {rows[n].split: n for n in reversed(positions)}.values()
        for n in positions:
            row = replace(rows[n], label=label, skipped="" if label else "has several labels")
            merged[n] = row if n in kept else None
    return list(filter(None, merged))


def list_separator(cells: Collection[str], is_sure: bool = False) -> str | None:
    """The pattern that parts these cells, if some are lists. A class's name may hold one too."""

    def stand_alone(cell: str, separator: str) -> list[bool]:
        parts = [part.strip(" '\"") for part in re.split(separator, cell.strip("[]")) if part]
        return [part in cells for part in parts] if parts[1:] else [False]

    if any(re.search("[;|]", c) if is_sure else any(stand_alone(c, "[;|]")) for c in cells):
        return "[;|]"
    if any(_LIST.search(cell[:1000]) for cell in cells):
        return "[;|]"  # Brackets part their own items, and a single name may hold a comma.
    if any("," in cell if is_sure else all(stand_alone(cell, ",")) for cell in cells):
        return ","
    # 'Apple Juice' beside 'Apple' and 'Juice' can be a class, but several such labels may be lists.
    n_spaced = sum(all(stand_alone(cell, SPACES)) for cell in cells)
    return SPACES if n_spaced > (0 if is_sure else 2) else None


def refuse_too_many(classes: Collection[object], limit: int) -> None:
    if len(classes) > limit:
        raise StackfoldError(
            f"The data has {len(classes):,} classes, and the limit is {limit:,}. "
            f"Check that these are the labels: {some(classes, 3)}."
        )


def refuse_reserved_names(names: Iterable[str]) -> None:
    if bad := [n for n in names if SEPARATOR in n or n.startswith(UNKNOWN_MARK) or n == NONE]:
        raise StackfoldError(
            f"The name of a 0/1 column cannot hold '{SEPARATOR}', begin with '{UNKNOWN_MARK}', or "
            f"be '{NONE}'. Rename {some(map(repr, bad))}."
        )
