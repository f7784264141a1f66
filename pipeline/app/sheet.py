"""Edits a table of images and labels, which the user may be editing by hand as well."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from ..data.corrections import id_key
from ..data.sources.names import squeezed
from ..errors import StackfoldError
from ..store.corrections import HEADER, CorrectionsFile, columns_in
from ..store.files import unescaped, write_csv

Line = list[str]
#: New cells by their column: `image`, `label` or any other. `None` removes the line.
Cells = Mapping[str, str] | None
Undo = Callable[[], None]

UNWRITABLE_NAME = "its name has a line break or is not valid Unicode, so rename the file"
_UNWRITABLE = re.compile(r"[\n\r\ud800-\udfff]")


def is_writable(text: str) -> bool:
    return not _UNWRITABLE.search(text)


@dataclass
class _Table:
    """Every cell of the file, since the user may keep notes in further columns."""

    #: Down to the header.
    top: list[Line]
    lines: list[Line]
    columns: dict[str, int]

    def name_of(self, line: Line) -> str:
        return id_key(line[self.columns["image"]])

    def by_name(self) -> dict[str, Line]:
        return {self.name_of(line): line for line in self.lines}

    def filled(self, line: Line | None, cells: Mapping[str, str]) -> Line:
        line = [*line] if line else [""] * len(self.top[-1])
        for column in cells.keys() & self.columns.keys():
            line[self.columns[column]] = cells[column]
        return line


class Sheet:
    """Each edit reads the file anew, and touches only its own lines.

    The caller must keep other threads out.
    """

    def __init__(self, file: CorrectionsFile, header: Sequence[str] = HEADER) -> None:
        self._file, self._header = file, header
        self._digest = ""
        self._labels: dict[str, str] = {}

    def labels(self) -> dict[str, str]:
        """Each label as it was typed, by `id_key`. It is the same object until the file changes."""
        if (digest := self._file.digest()) != self._digest:
            self._labels = {id_key(name): cell for name, cell in self._file.read().items()}
            self._digest = digest
        return self._labels

    def edit(self, changes: Mapping[str, Cells]) -> Undo:
        """Change, add or remove the lines of these `id_key`s."""
        if not changes:
            return lambda: None
        if not all(
            is_writable(text) for cells in changes.values() for text in (cells or {}).values()
        ):
            raise StackfoldError(f"{self._file.path.name} cannot hold it: {UNWRITABLE_NAME}.")
        table = self._read()
        before = table.by_name()
        after = {
            name: table.filled(before.get(name), cells) if cells else None
            for name, cells in changes.items()
        }
        self._write(table, after)
        # A line's image may have changed too.
        names = {name: table.name_of(line) if line else name for name, line in after.items()}

        def undo() -> None:
            now = (table := self._read()).by_name()
            if any(now.get(names[name]) != line for name, line in after.items()):
                raise StackfoldError("It has been changed elsewhere since, so it stays as it is.")
            self._write(table, {names[name]: before.get(name) for name in after})

        return undo

    def _read(self) -> _Table:
        self.labels()  # A file that the next run would refuse is not written over.
        grid, position = ([(1, [*self._header])], 0) if self._file.is_empty() else self._file.grid()
        rows = [[unescaped(cell) for cell in cells] for _, cells in grid]
        top, header = rows[: position + 1], rows[position]
        lines = [row + [""] * (len(header) - len(row)) for row in rows[position + 1 :]]
        columns = {squeezed(name): place for place, name in enumerate(header)}
        columns |= zip(("image", "label"), columns_in(header) or (), strict=True)
        return _Table(top, lines, columns)

    def _write(self, table: _Table, new: Mapping[str, Line | None]) -> None:
        known = table.by_name()
        lines = [new.get(table.name_of(line), line) for line in table.lines]
        lines += [line for name, line in new.items() if name not in known]
        write_csv(self._file.path, [*table.top, *filter(None, lines)])
