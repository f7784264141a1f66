"""Saves the page's choices in corrections.csv, which the user may be editing by hand as well."""

import re
from dataclasses import dataclass

from ..data.corrections import id_key
from ..data.sources.names import tidy
from ..errors import StackfoldError
from ..store.corrections import HEADER, CorrectionsFile, columns_in
from ..store.files import unescaped, write_csv
from .catalog import Item

Line = list[str]

_UNWRITABLE = re.compile(r"[\n\r\ud800-\udfff]")


@dataclass
class _Sheet:
    """Every cell of the file, since the user may keep notes in further columns."""

    #: Down to the header.
    top: list[Line]
    lines: list[Line]
    image: int = 0
    label: int = 1

    def lines_of(self, item: Item) -> list[Line]:
        names = item.names
        return [line for line in self.lines if id_key(line[self.image]) in names]

    def replace(self, old: list[Line], new: list[Line]) -> None:
        place = self.lines.index(old[0]) if old else len(self.lines)
        self.lines[place:] = [*new, *(line for line in self.lines[place:] if line not in old)]


@dataclass(frozen=True)
class _Step:
    item: Item
    before: list[Line]
    after: list[Line]


class Choices:
    """Each change reads the file anew, and touches only its own image's lines.

    The caller must keep other threads out.
    """

    def __init__(self, file: CorrectionsFile) -> None:
        self._file = file
        self._steps: list[_Step] = []
        self._digest = ""
        self._cells: dict[str, str] = {}

    @property
    def can_undo(self) -> bool:
        return bool(self._steps)

    def cells(self) -> dict[str, str]:
        """Each label as it was typed, by `id_key`. It is the same object until the file changes."""
        if (digest := self._file.digest()) != self._digest:
            self._cells = {id_key(name): cell for name, cell in self._file.read().items()}
            self._digest = digest
        return self._cells

    def choose(self, item: Item, label: str | None) -> None:
        """An empty label leaves the image out, and `None` goes back to the data's label."""
        if _UNWRITABLE.search(f"{item.id}{label}"):
            raise StackfoldError(
                "corrections.csv cannot hold a name that has a line break or is not valid Unicode. "
                "Rename the file."
            )
        sheet = self._read()
        before, after = sheet.lines_of(item), []
        if label is not None:
            line = [*before[0]] if before else [""] * len(sheet.top[-1])
            line[sheet.image], line[sheet.label] = tidy(item.id), label
            after = [line]
        self._write(sheet, before, after)
        self._steps.append(_Step(item, before, after))

    def undo(self) -> Item:
        if not self._steps:
            raise StackfoldError("There is nothing to undo.")
        sheet, step = self._read(), self._steps[-1]
        now = sheet.lines_of(step.item)
        if now != step.after:
            self._steps.pop()
            raise StackfoldError(
                f"The line of {step.item.id} has been edited by hand since, so it stays as it is."
            )
        self._write(sheet, now, step.before)
        return self._steps.pop().item

    def _read(self) -> _Sheet:
        self.cells()  # A file that the next run would refuse is not written over.
        if self._file.is_empty():
            return _Sheet([list(HEADER)], [])
        grid, position = self._file.grid()
        rows = [[unescaped(cell) for cell in cells] for _, cells in grid]
        top, header = rows[: position + 1], rows[position]
        lines = [row + [""] * (len(header) - len(row)) for row in rows[position + 1 :]]
        return _Sheet(top, lines, *(columns_in(header) or ()))

    def _write(self, sheet: _Sheet, old: list[Line], new: list[Line]) -> None:
        sheet.replace(old, new)
        write_csv(self._file.path, [*sheet.top, *sheet.lines])
