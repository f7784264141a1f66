"""Settles whether an image has one label or several, and how a cell lists them."""

import re
from collections import Counter, defaultdict
from pathlib import Path

from ....errors import StackfoldError
from ....settings.data import TFDS_PREFIX, DataSettings
from ....tasks import MULTILABEL, Findings
from ...roles import LabelRoles
from ..field_table import OFF, Cells, Field, FieldTable
from ..labels import SPACES, list_separator, read_findings
from ..reading import STRAY_SHARE
from .scoring import is_nearly_all

# A column of numbers with more values than this may be a measurement.
_MOST_GRADES = 20


def with_task(
    table: FieldTable, roles: LabelRoles, splits: Cells, settings: DataSettings, stored: Cells
) -> LabelRoles:
    asked = settings.asked_task
    field, findings = table[roles.names[0]], read_findings(table, roles, splits)
    update: dict[str, object] = {}
    by_image = defaultdict[Path, set[str]](set)
    for n, found in findings.items():
        if found.present or not found.unknown:
            by_image[table.rows[n].path].update(found.present)
    sizes = Counter(min(len(names), 2) for names in by_image.values())
    few = STRAY_SHARE * len(by_image)
    has_several = sizes[2] > max(2, few)
    if roles.ticks:
        has_several = sizes[2] > 0 or sizes[0] > max(1, few)
        if asked == "auto" and not (settings.label_column or stored):
            _refuse_stray_column(table, roles, list(findings.values()))
        # An old run keeps the blanks that it took for unknown.
        unknown = {
            name for label in set(stored.values()) for name in MULTILABEL.parse(label).unknown
        }
        update["ticks"] = roles.ticks | dict.fromkeys(unknown & roles.ticks.keys(), OFF)
    elif field.table and not field.table.startswith(TFDS_PREFIX):
        if asked == "auto" and not stored:
            _refuse_measurement(field)
        if separator := _separator(field, asked):
            has_several = True
            # Blank cells are gaps, unless they are many and no word is used for 'none'.
            has_none = not all(any(MULTILABEL.parse(cell, separator)) for cell in field.sizes)
            labelled = {splits.get(n) for n in findings}
            n_listed = sum(splits.get(n) in labelled for n in field.cells)
            is_full = has_none or is_nearly_all(len(findings), n_listed)
            update |= {"separator": separator, "blank_is_none": not is_full}
    if asked == MULTILABEL.name or (asked == "auto" and has_several):
        update["task"] = MULTILABEL
    return roles.model_copy(update=update)


def _separator(column: Field, asked: str) -> str | None:
    if asked not in ("auto", MULTILABEL.name):
        return None
    separator = list_separator(column.sizes, is_sure=asked == MULTILABEL.name)
    if separator == SPACES and asked == "auto":
        raise StackfoldError(
            f"Labels such as '{max(column.sizes, key=lambda cell: cell.count(' '))}' may be one "
            "class each, or lists with spaces. Pass --task single or --task multilabel."
        )
    return separator


def _refuse_measurement(column: Field) -> None:
    """Class numbers are whole, and either run from 0 or 1 or have several images each."""
    sizes = column.sizes
    numbers = [float(v.replace(",", ".")) for v in sizes if re.fullmatch(r"-?\d+([.,]\d+)?", v)]
    if len(sizes) <= _MOST_GRADES or not is_nearly_all(len(numbers), len(sizes)):
        return
    is_run = min(numbers) in (0, 1) and max(numbers) - min(numbers) < len(numbers)
    are_rare = 4 * sum(size <= 2 for size in sizes.values()) > len(sizes)
    if any(number % 1 for number in numbers) or (are_rare and not is_run):
        raise StackfoldError(
            f"In {column.table}, {column} looks like a measurement, and stackfold learns classes. "
            f"It has {len(sizes):,} numbers from {min(numbers):g} to {max(numbers):g}. Round them "
            "to a few grades and pass --task ordinal, name another column with --label-column, or "
            "pass --task single if each number is a class."
        )


def _refuse_stray_column(table: FieldTable, roles: LabelRoles, findings: list[Findings]) -> None:
    """A 0/1 column beside one-hot ones may be one more label, or something else altogether."""
    rows, columns = [set(found.present) for found in findings], [table[n] for n in roles.ticks]
    strays = [c for c in columns if all(len(row - {c.header}) == 1 for row in rows)]
    if strays and len(columns) > 2 and max(map(len, rows), default=0) > 1:
        raise StackfoldError(
            f"In {strays[-1].table}, each row has one class, but for the 0/1 column "
            f"'{strays[-1].header}', which would give some several labels. If it is one, pass "
            "--task multilabel. If not, name each class with --label-column."
        )
