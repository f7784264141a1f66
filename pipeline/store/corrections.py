"""A run's corrections.csv. It belongs to the user, so no transaction copies or replaces it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..data.dataset import Row
from ..data.identity import Line
from ..data.sources.columns import Table
from ..data.sources.grids import Grid, read_grid
from ..data.sources.names import squeezed
from ..errors import StackfoldError
from ..utils.hashing import file_digest
from .files import unescaped, write_csv
from .inventory import Inventory

HEADER = ("id", "label")
_IMAGE_COLUMNS = ("id", "image")


def columns_in(cells: list[str]) -> tuple[int, int] | None:
    """Those of the id and the label, if this row is the header."""
    names = [squeezed(cell) for cell in cells]
    image = next((name for name in _IMAGE_COLUMNS if name in names), None)
    return (names.index(image), names.index("label")) if image and "label" in names else None


@dataclass(frozen=True)
class CorrectionsFile:
    path: Path

    def digest(self) -> str:
        """Empty if there is none."""
        return file_digest(self.path) if self.path.exists() else ""

    def is_empty(self) -> bool:
        return not (self.path.exists() and self.path.stat().st_size)

    def lines(self) -> list[Line]:
        """Each id with its label, as it was typed. An empty one leaves the image out."""
        if self.is_empty():
            return []
        table = self._table()
        found = []
        image = table.named(next(filter(table.has, _IMAGE_COLUMNS)))
        label = table.named("label")
        table.refuse_swallowed_lines(image, label)
        for line, row in zip(table.lines, table.rows, strict=True):
            name, cell = unescaped(row[image]), unescaped(row[label])
            if not name or any(row[len(table.header) :]):
                cause = "has more cells than the header" if name else "has no id"
                raise StackfoldError(f"{self.path}, line {line}, {cause}.")
            found.append(Line(name, cell))
        return found

    def columns(self) -> dict[str, dict[str, str]]:
        """By id, the cells of any further columns, such as the patient of an added image."""
        if self.is_empty():
            return {}
        table = self._table()
        own = columns_in(table.header) or (0, 1)
        further = {name: at for at, name in enumerate(table.header) if at not in own}
        return {unescaped(r[own[0]]): {n: r[further[n]] for n in further} for r in table.rows}

    def write(self, labels: Mapping[str, str]) -> None:
        write_csv(self.path, [HEADER, *labels.items()])

    def lines_by_id(self, inventory: Inventory, further: Sequence[Row] = ()) -> dict[str, Line]:
        """The line in force for each of the run's images, and of `further` ones, that has one."""
        return {name: line for name, (line, _) in self._in_force(inventory, further).items()}

    def current_labels(self, inventory: Inventory) -> dict[str, str]:
        """Each image's label as the next run will have it. It is empty if that leaves it out."""
        chosen = {name: label for name, (_, label) in self._in_force(inventory).items()}
        return {row.id: row.label for row in inventory.rows()} | chosen

    def _in_force(
        self, inventory: Inventory, further: Sequence[Row] = ()
    ) -> dict[str, tuple[Line, str]]:
        # An added image whose folder was renamed is among `further` under its new name.
        new = {row.digest for row in further}
        rows = [r for r in inventory.rows() if r.label or r.digest not in new or r.path.exists()]
        rows += further
        history = inventory.history()
        chosen = history.in_force(history.follow(self.lines(), rows), rows, inventory.task)
        return {rows[at].id: choice for at, choice in chosen.items()}

    def grid(self) -> tuple[Grid, int]:
        """Every row, with any title and notes, and the position of the header."""
        grid, position = read_grid(self.path, None, lambda cells: columns_in(cells) is not None)
        if columns_in(grid[position][1]) is None:
            raise StackfoldError(f"{self.path} needs the header row: {','.join(HEADER)}")
        return grid, position

    def _table(self) -> Table:
        grid, position = self.grid()
        header = grid[position][1]
        body = [(line, cells) for line, cells in grid[position + 1 :] if cells != header]
        rows = [cells + [""] * (len(header) - len(cells)) for _, cells in body]
        return Table(self.path, header, [line for line, _ in body], rows)
