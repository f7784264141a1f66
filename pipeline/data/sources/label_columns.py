"""Finds a table's labels: in one column, or in a column of 0 and 1 for each class."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from ...errors import StackfoldError, some
from ...settings.data import DataSettings
from ...tasks import multilabel
from .columns import Mark, Table
from .label_sets import list_separator, refuse_reserved_names
from .names import split_mentioned, squeezed

_FORMULA_ERRORS = {"#N/A", "#NAME?", "#REF!", "#VALUE!", "#DIV/0!"}
_LIKELY = re.compile("choices?|tags?|annotations?|findings?|.+labels?|disease|defect|condition")
_NO_LABEL = re.compile(
    "group|patient|subject|person|sender|user|author|case|study|lesion|slide|serial|^lot|batch|"
    "video|site|id$|date|time|note|comment|width|height|size|index|^unnamed"
)


@dataclass(frozen=True)
class LabelColumns:
    """One column of labels, or several that are each named after a class."""

    table: Table
    columns: list[int]
    #: Whether nothing but the lack of a better column speaks for it.
    is_guess: bool = False

    def __str__(self) -> str:
        names = [self.table.header[column] for column in self.columns]
        if self.are_flags:
            marks = zip(names, zip(*self.table.marks(self.columns), strict=True), strict=True)
            idle = some(name for name, column in marks if Mark.ON not in column)
            return f"the 0/1 columns {some(names, 4)}" + (idle and f" (no row has {idle})")
        return f"the column '{names[0]}'" if self.table.has_header else names[0]

    @property
    def are_flags(self) -> bool:
        return len(self.columns) > 1

    def refuse_stray_column(self) -> None:
        """A 0/1 column beside one-hot ones may be one more label, or something else altogether."""
        is_on = np.array(self.table.marks(self.columns)) == Mark.ON
        n_others = is_on.sum(axis=1, keepdims=True) - is_on
        strays = [c for c, n in zip(self.columns, n_others.T, strict=True) if (n == 1).all()]
        if strays and len(self.columns) > 2 and is_on.sum(axis=1).max() > 1:
            raise StackfoldError(
                f"In {self.table.path}, each row has one class, but for the 0/1 column "
                f"'{self.table.header[strays[-1]]}', which would give some several labels. If "
                "it is one, pass --task multilabel. If not, name each class with --label-column."
            )

    def read(self) -> list[str]:
        """Each row's cell or, of 0/1 columns, its set of labels."""
        if not self.are_flags:
            self.table.refuse_swallowed_lines(*self.columns)
            cells = self.table.values(*self.columns)
            return ["" if cell in _FORMULA_ERRORS else cell for cell in cells]
        names = [self.table.header[column] for column in self.columns]
        refuse_reserved_names(names)
        rows = self.table.marks(self.columns)
        # A table without zeros marks what is absent with blanks, or failing those with -1.
        used = {cell for row in rows for cell in row}
        absent = next((m for m in (Mark.OFF, Mark.BLANK) if m in used), Mark.UNCERTAIN)
        return [
            multilabel.join(
                (name for name, cell in zip(names, row, strict=True) if cell is Mark.ON),
                (
                    name
                    for name, cell in zip(names, row, strict=True)
                    if cell not in (Mark.ON, absent)
                ),
            )
            for row in rows
        ]


def evident_labels(
    table: Table, settings: DataSettings, used: Collection[int]
) -> LabelColumns | None:
    """The labels, if a column's name or a one-hot pattern shows them whatever the rest may be."""
    if given := list(dict.fromkeys(map(table.named, settings.label_column))):
        for column in given if len(given) > 1 else ():
            if column not in table.flags:
                raise StackfoldError(
                    f"With several --label-column, each must hold 0 and 1, but "
                    f"'{table.header[column]}' has {some(sorted(table.distinct(column)))}."
                )
        return LabelColumns(table, given)
    label = table.find("label")
    flags = [column for column in table.flags if column not in used]
    are_named = table.has_header and not all(split_mentioned(table.header[c]) for c in flags)
    if len(flags) > 1 and are_named:
        counts = {row.count(Mark.ON) for row in table.marks(flags)}
        # One of the one-hot classes may be called 'Y' or 'Target'.
        if (label in flags and counts == {1}) or (label is None and max(counts) == 1):
            return LabelColumns(table, flags)
        # A column that names each image's main class is not what was asked for.
        if settings.task == "multilabel" and label is not None:
            return LabelColumns(table, [label] if list_separator(table.distinct(label)) else flags)
    return None if label is None else LabelColumns(table, [label])


def remaining_labels(table: Table, image: int, used: Collection[int]) -> LabelColumns | None:
    """The labels among the columns that have no other use."""
    names = {c: squeezed(name) for c, name in enumerate(table.header) if name and c not in used}
    flags = [column for column in table.flags if column in names]
    if len(flags) > 1 and (table.has_header or len(flags) == len(names)):
        return LabelColumns(table, flags)
    if table.has_header:
        found = possible_labels(table, names)
    else:
        found = [c for c in names if c == image + 1] or _repeating(table, names)[-1:]
    return LabelColumns(table, found, is_guess=True) if len(found) == 1 else None


def possible_labels(table: Table, columns: Collection[int]) -> list[int]:
    """Those of `columns` whose names and values could be those of labels."""
    names = {column: squeezed(table.header[column]) for column in _repeating(table, columns)}
    likely = [column for column, name in names.items() if _LIKELY.fullmatch(name)]
    return likely or [column for column, name in names.items() if not _NO_LABEL.search(name)]


def _repeating(table: Table, columns: Collection[int]) -> list[int]:
    return [column for column in columns if 0 < len(table.distinct(column)) < len(table.rows)]
