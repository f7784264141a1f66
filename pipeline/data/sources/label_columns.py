"""Finds a table's labels: in one column, or in a column of 0 and 1 for each class."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from ...errors import some
from .columns import Mark, Table
from .labels import several_labels
from .names import means_unlabelled, split_mentioned, squeezed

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
        if len(names) > 1:
            return f"the 0/1 columns {some(names, 4)}"
        return f"the column '{names[0]}'" if self.table.has_header else names[0]

    def read(self, task: str) -> list[tuple[str, str]]:
        """Each row's label, and the reason if the row is to be left out."""
        if len(self.columns) == 1:
            self.table.refuse_swallowed_lines(*self.columns)
            cells = self.table.values(*self.columns)
            return [("" if cell in _FORMULA_ERRORS else cell, "") for cell in cells]
        labels = []
        for line, (present, unknown) in zip(self.table.lines, self._marks(), strict=True):
            if len(present) > 1 and task != "single":
                finding = f"{self.table.path}, line {line}, has several labels: {some(present)}"
                raise several_labels(finding, "leave out such images")
            if len(present) > 1 or unknown:
                labels.append(("", "has an uncertain label" if unknown else "has several labels"))
            elif present and means_unlabelled(present[0]):  # Roboflow's column 'Unlabeled'
                labels.append(("", "is marked as unlabelled"))
            else:
                labels.append((present[0] if present else "", ""))
        return labels

    def _marks(self) -> list[tuple[list[str], list[str]]]:
        """For each row, the classes that are present and those of which that is unknown."""
        names = [self.table.header[column] for column in self.columns]
        rows = self.table.marks(self.columns)
        # In a table of nothing but 1 and -1, the latter means absent.
        has_zeros = any(Mark.OFF in row or Mark.BLANK in row for row in rows)
        unknown = (Mark.ILLEGIBLE, Mark.UNCERTAIN) if has_zeros else (Mark.ILLEGIBLE,)
        return [
            (
                [name for name, cell in zip(names, row, strict=True) if cell is Mark.ON],
                [name for name, cell in zip(names, row, strict=True) if cell in unknown],
            )
            for row in rows
        ]


def evident_labels(table: Table, given: str | None, used: Collection[int]) -> LabelColumns | None:
    """The labels, if a column's name or a one-hot pattern shows them whatever the rest may be."""
    label = table.find("label", given)
    flags = [column for column in table.flags if column not in used]
    are_named = table.has_header and not all(split_mentioned(table.header[c]) for c in flags)
    if len(flags) > 1 and are_named and not given:
        counts = {row.count(Mark.ON) for row in table.marks(flags)}
        # One of the one-hot classes may be called 'Y' or 'Target'.
        if (label in flags and counts == {1}) or (label is None and max(counts) == 1):
            return LabelColumns(table, flags)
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
