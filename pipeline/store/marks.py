"""Tables of marks: that of --marks, and a run's marks.csv."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

from ..data.marks import Mark
from ..data.sources.grids import Grid, read_grid
from ..data.sources.names import squeezed
from ..errors import StackfoldError
from .files import unescaped, write_csv

_POINT, _BOX = ("x", "y"), ("left", "top", "right", "bottom")
_HEADER = ("image", "label", *_POINT)


@dataclass(frozen=True)
class MarksFile:
    """It belongs to the user: a change keeps its other lines and columns."""

    path: Path

    def read(self) -> list[Mark]:
        """A file that does not exist has no marks."""
        grid, position = self._grid()
        header = grid[position][1]
        body = [line for line in grid[position + 1 :] if line[1] != header]
        self._refuse_thousands(header, body)
        return [self._mark(header, *line) for line in body]

    def add_point(self, image: str, label: str, x: float, y: float) -> None:
        grid, position = self._grid()
        header = grid[position][1]
        header += [name for name in _HEADER if name not in map(squeezed, header)]
        cells = dict(zip(_HEADER, (image, label, f"{x:g}", f"{y:g}"), strict=True))
        self._write([*grid, (0, [cells.get(squeezed(name), "") for name in header])])

    def remove(self, mark: Mark) -> None:
        grid, position = self._grid()
        top, header = grid[: position + 1], grid[position][1]
        body = (line for line in grid[position + 1 :] if line[1] != header)
        self._write([*top, *(line for line in body if self._mark(header, *line) != mark)])

    def _grid(self) -> tuple[Grid, int]:
        """Every row, and the position of the header."""
        if not (self.path.exists() and self.path.stat().st_size):
            return [(1, list(_HEADER))], 0
        grid, position = read_grid(self.path, None, _is_header)
        if not _is_header(grid[position][1]):
            raise StackfoldError(
                f"{self.path} needs the header row image,label,x,y for points, or "
                "image,label,left,top,right,bottom for boxes. A width and a height are not read."
            )
        return grid, position

    def _mark(self, header: list[str], line: int, cells: list[str]) -> Mark:
        row = {squeezed(name): cell for name, cell in zip(header, cells, strict=False)}
        names = _BOX if any(map(row.get, _BOX)) else _POINT * 2
        left, top, right, bottom = numbers = [_number(row.get(name, "")) for name in names]
        if any(cells[len(header) :]):
            fault = "has more cells than the header"
        elif not (row.get("image") and all(map(math.isfinite, numbers))):
            fault = f"needs an image, and numbers for {', '.join(dict.fromkeys(names))}"
        elif right < left or bottom < top:
            fault = "has a box that ends before it begins. Right and bottom are not its size"
        else:
            return Mark(unescaped(row["image"]), unescaped(row.get("label", "")), *numbers)
        raise StackfoldError(f"{self.path}, line {line}, {fault}.")

    def _refuse_thousands(self, header: list[str], body: Grid) -> None:
        """1,154 is a decimal only beside one that cannot be a pixel in thousands, as 48,125."""
        found = [
            (line, cell)
            for line, cells in body
            for name, cell in zip(header, cells, strict=False)
            if squeezed(name) in _POINT + _BOX and re.fullmatch(r"\d+[.,]\d{3}", cell)
        ]
        if found and all(1 <= _number(cell) < 10 for _, cell in found):
            line, cell = found[0]
            raise StackfoldError(
                f"{self.path}, line {line}, has {cell}, which may be in thousands. Write whole "
                "pixels, with no separator."
            )

    def _write(self, grid: Grid) -> None:
        width = max(len(cells) for _, cells in grid)
        write_csv(self.path, ([*map(unescaped, c), *[""] * (width - len(c))] for _, c in grid))


def _is_header(cells: list[str]) -> bool:
    names = set(map(squeezed, cells))
    # Beside a width and a height, x and y could be a box's corner or its centre.
    has_points = names >= set(_POINT) and not (names >= {"width", "height"} or names >= {"w", "h"})
    return "image" in names and (has_points or names >= set(_BOX))


def _number(cell: str) -> float:
    try:
        return float(unescaped(cell).replace(",", "."))
    except ValueError:
        return math.nan
