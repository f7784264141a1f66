"""A table's header and cells."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mode
from typing import Self

from ...errors import StackfoldError, some, unknown_name
from ...settings.data import DataSettings
from ..images.decode import IMAGE_SUFFIXES
from .formats import WORKBOOKS
from .grids import Grid, read_grid
from .names import split_named, squeezed, usual_rank

_CELLS_SAMPLED = 50
_IMAGE_SUFFIXES = tuple(IMAGE_SUFFIXES)
# As the image column, one of file names ranks below 'image_id' and above 'id'.
_RANK_OF_FILE_NAMES, _RANK_OF_OTHERS = 3.5, 9

#: Whether a cell stands for an image that exists.
IsImage = Callable[[str], bool]


def is_file_name(cell: str) -> bool:
    return cell.lower().endswith(_IMAGE_SUFFIXES)


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    lines: list[int]
    rows: list[list[str]]
    #: Without a header, the columns are called 'column 1' and so on.
    has_header: bool = True

    def values(self, column: int | None) -> list[str]:
        return ["" if column is None else row[column] for row in self.rows]

    def take(self, positions: Sequence[int]) -> Self:
        lines, rows = [self.lines[n] for n in positions], [self.rows[n] for n in positions]
        return replace(self, lines=lines, rows=rows)

    def has(self, name: str) -> bool:
        return squeezed(name) in map(squeezed, self.header)

    def header_like(self, other: Self) -> list[str]:
        """Its header in the words of a table on which it is stacked: 'Class' may be 'label'."""

        def sense(name: str) -> str:
            return squeezed(name) if usual_rank("label", name) is None else "label"

        theirs = {sense(name): name for name in reversed(other.header) if name not in self.header}
        return [n if n in other.header else theirs.pop(sense(n), n) for n in self.header]

    def named(self, name: str) -> int:
        for same in (lambda cell: cell == name, lambda cell: squeezed(cell) == squeezed(name)):
            if found := [index for index, cell in enumerate(self.header) if same(cell)]:
                return self.only(found, f"called '{name}'", "Rename one.")
        raise StackfoldError(
            f"{self.path}: {unknown_name('column', name, filter(None, self.header))}"
        )

    def image_column(self, given: str | None, is_image: IsImage) -> int | None:
        """The likeliest column by its name, among those that do name images if any does."""
        if given:
            return self.named(given)
        sample, ranks = self.rows[:: 1 + len(self.rows) // _CELLS_SAMPLED], {}
        for column, cells in enumerate(zip(*sample, strict=True)):
            rank = usual_rank("image", self.header[column])
            rank = _RANK_OF_OTHERS if rank is None else rank
            are_files = 2 * sum(map(is_file_name, cells)) > len(cells)
            # Any numbers would find 1.jpg and 2.jpg, but an id does not repeat as a class does.
            repeats = 2 * len(set(cells)) <= len(cells) or (cells[2:] and {*cells} <= {"0", "1"})
            if are_files or not repeats or (rank < _RANK_OF_OTHERS and not {*cells} <= {"0", "1"}):
                ranks[column] = min(rank, _RANK_OF_FILE_NAMES) if are_files else rank

        def names_images(column: int) -> bool:
            least = len(sample) / 2 if ranks[column] == _RANK_OF_OTHERS else 0
            return sum(is_image(row[column]) for row in sample) > least

        in_order = sorted(ranks, key=ranks.__getitem__)
        named = (column for column in in_order if ranks[column] < _RANK_OF_OTHERS)
        return next(filter(names_images, in_order), next(named, None))

    def missing(self, role: str) -> StackfoldError:
        return StackfoldError(
            f"{self.path} has no {role} column. Its header is: {some(self.header, 12)}. Call the "
            f"column '{role}' in a header row, or name it with --{role}-column."
        )

    def refuse_swallowed_lines(self, *columns: int | None) -> None:
        for column in columns:
            for line, value in zip(self.lines, self.values(column), strict=True):
                if "\n" in value or "\r" in value:
                    raise StackfoldError(
                        f"{self.path}, line {line}: the cell {value[:40]!r} runs over several "
                        "lines. Look for a quote that is never closed."
                    )

    def only(self, found: list[int], description: str, advice: str) -> int:
        if any(self.values(column) != self.values(found[0]) for column in found):
            names = some(self.header[column] for column in found)
            raise StackfoldError(
                f"{self.path} has several columns {description}: {names}. {advice}"
            )
        return found[0]


def open_table(path: Path, settings: DataSettings, is_image: IsImage) -> Table:
    return as_table(path, *read_cells(path, settings), is_image)


def read_cells(path: Path, settings: DataSettings) -> tuple[Grid, int]:
    """All the rows, and the position of the one that looks most like a header."""

    def header_score(cells: list[str]) -> int:
        def has(role: str, *given: str | None) -> bool:
            names = {squeezed(name) for name in given if name}
            return any(usual_rank(role, c) is not None or squeezed(c) in names for c in cells)

        if any(map(is_file_name, cells)) or not has("image", settings.image_column):
            return 0
        return 1 + (sum(map(bool, cells)) > 1) * (1 + has("label", *settings.label_column))

    return read_grid(path, settings.encoding, header_score)


def as_table(path: Path, grid: Grid, position: int, is_image: IsImage) -> Table:
    """The table from its header on. A list whose rows all name images has none."""
    line, header = grid[position]
    is_known = any(usual_rank("image", cell) is not None for cell in header)
    # In 'cat 17', the label comes first. Unlike a column's name, it comes again in other rows.
    is_label_first = len(header) == 2 and any(
        cells[0] == header[0] and cells != header for _, cells in grid
    )
    is_row = any(map(is_file_name, header)) or (
        not is_known and any(map(is_image, header[: 1 + is_label_first]))
    )
    has_header = line == 0 or not is_row
    if has_header:
        # A header that repeats is where two files were joined.
        body = [(line, cells) for line, cells in grid[position + 1 :] if cells != header]
    else:
        body = [(line, cells) for line, cells in grid if not cells[0].startswith("#")]
        header = [f"column {n + 1}" for n in range(mode(len(cells) for _, cells in body or grid))]
    if body and squeezed(first := body[-1][1][0]) in ("total", "sum") and not is_image(first):
        body.pop()
    if not body:
        raise StackfoldError(f"{path} has a header but no rows.")
    for line, cells in body:
        if any(cells[len(header) :]) and path.suffix.lower() not in WORKBOOKS:
            raise StackfoldError(
                f"{path}, line {line}, has more cells than the "
                f"{'header' if has_header else 'other lines'}: {some(cells, 8)}. Put quotes around "
                "a value that holds the separator, such as a list of labels."
            )
    rows = [(cells + [""] * len(header))[: len(header)] for _, cells in body]
    return Table(path, header, [line for line, _ in body], rows, has_header)


def with_split_by_number(table: Table, settings: DataSettings) -> Table:
    """CUB numbers its images in one list, and gives each number's split in another."""
    for path in sorted(table.path.parent.glob(f"*split*{table.path.suffix}")):
        with suppress(StackfoldError):
            other = open_table(path, settings, str.isdecimal)
            splits = dict(row[:2] for row in other.rows) if len(other.header) == 2 else {}
            if path != table.path and splits.keys() == set(table.values(0)):
                rows = [[*row, splits[row[0]]] for row in table.rows]
                return replace(table, header=[*table.header, path.stem], rows=rows)
    return table


def with_leading_labels(table: Table, ends_a_path: IsImage) -> Table:
    """Parts lines such as 'big cat photo 1.jpg'. Only the files show where the name begins."""
    if table.has_header or len(table.header) > 1:
        return table

    def cut(line: str) -> list[str]:
        before_slash = re.split(r"[/\\]", line)[0]  # A label has no slash.
        starts = [0, *(space.end() for space in re.finditer(r"\s+", before_slash))]
        cuts = [[line[:start].strip(' \t"'), line[start:].strip('"')] for start in starts]
        return next((cut for cut in cuts[:-1] if ends_a_path(cut[1])), cuts[-1])

    rows = list(map(cut, table.values(0)))
    if 2 * sum(bool(label) for label, _ in rows) <= len(rows):
        return table
    parted = [[*label.split(maxsplit=1), name] for label, name in rows]
    if all(len(row) == 3 and any(map(split_named, row[:2])) for row in parted):
        rows = parted
    return replace(table, header=[f"column {n + 1}" for n in range(len(rows[0]))], rows=rows)
