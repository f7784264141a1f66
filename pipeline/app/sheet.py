"""Edits a table of images and labels, which the user may be editing by hand as well."""

import re
from collections.abc import Callable, Mapping, Sequence

from ..data.identity import Line, id_key
from ..data.sources.names import squeezed, tidy
from ..errors import StackfoldError
from ..store.corrections import HEADER, CorrectionsFile, columns_in
from ..store.files import unescaped, write_csv

#: New cells by their column: `image`, `label` or any other. `None` removes the line.
Cells = Mapping[str, str] | None
Undo = Callable[[], None]

UNWRITABLE_NAME = "its name has a line break or is not valid Unicode, so rename the file"
_UNWRITABLE = re.compile(r"[\n\r\ud800-\udfff]")


def is_writable(text: str) -> bool:
    return not _UNWRITABLE.search(text)


class Sheet:
    """Each edit reads the file anew, and keeps all other lines, and any columns of notes.

    The caller must keep other threads out.
    """

    def __init__(self, file: CorrectionsFile, header: Sequence[str] = HEADER) -> None:
        self._file, self._header = file, header
        self._digest = ""
        self._lines: list[Line] = []

    def lines(self) -> list[Line]:
        """It is the same object until the file changes."""
        if (digest := self._file.digest()) != self._digest:
            self._lines, self._digest = self._file.lines(), digest
        return self._lines

    def edit(self, changes: Mapping[Line, Cells]) -> Undo:
        """Change or remove these lines. One that the file lacks is added."""
        if not changes:
            return lambda: None
        if not all(
            is_writable(text) for cells in changes.values() for text in (cells or {}).values()
        ):
            raise StackfoldError(f"{self._file.path.name} cannot hold it: {UNWRITABLE_NAME}.")
        table = _Table(self._file, self._header)
        before = {table.line(row): row for row in table.rows}
        after = {line: table.filled(before.get(line), cells) for line, cells in changes.items()}
        table.write(after)
        back = {table.line(row) if row else line: before.get(line) for line, row in after.items()}
        names = {id_key(line.name) for line in (*after, *back)}
        written = table.rows_of(names)

        def undo() -> None:
            if (now := _Table(self._file, self._header)).rows_of(names) != written:
                raise StackfoldError("It has been changed elsewhere since, so it stays as it is.")
            now.write(back)

        return undo


class _Table:
    """Every cell of the file."""

    def __init__(self, file: CorrectionsFile, header: Sequence[str]) -> None:
        grid, position = ([(1, [*header])], 0) if file.is_empty() else file.grid()
        rows = [[unescaped(cell) for cell in cells] for _, cells in grid]
        self._path, self._top, self._width = file.path, rows[: position + 1], len(rows[position])
        self.rows = [row + [""] * (self._width - len(row)) for row in rows[position + 1 :]]
        self._columns = {squeezed(name): place for place, name in enumerate(rows[position])}
        self._columns |= zip(("image", "label"), columns_in(rows[position]) or (), strict=True)

    def line(self, row: list[str]) -> Line:
        return Line(row[self._columns["image"]], row[self._columns["label"]])

    def rows_of(self, names: set[str]) -> list[list[str]]:
        return sorted(row for row in self.rows if id_key(self.line(row).name) in names)

    def filled(self, row: list[str] | None, cells: Cells) -> list[str] | None:
        if cells is None:
            return None
        row = [*row] if row else [""] * self._width
        for column in cells.keys() & self._columns.keys():
            row[self._columns[column]] = tidy(cells[column])  # As it will be read.
        return row

    def write(self, new: Mapping[Line, list[str] | None]) -> None:
        known = set(map(self.line, self.rows))
        rows = [new.get(self.line(row), row) for row in self.rows]
        self.rows = [*filter(None, rows + [row for line, row in new.items() if line not in known])]
        write_csv(self._path, [*self._top, *self.rows])
