"""The one table that every source becomes: a row for each image, and a column for each field."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple, Self

from ...errors import unknown_name
from ..dataset import Row
from ..fields import is_column
from ..roles import Folder, FolderRoles, Misfit, Place
from .columns import Table
from .names import split_named, squeezed, tidy, words

#: Text for some of the rows, by their positions.
Cells = dict[int, str]

#: The fields that hold the split of an image's folders, and of its name.
FOLDERS, NAMES = "folders", "names"
#: What a cell says in a column of 0 and 1.
ON, OFF, UNCERTAIN, BLANK, ILLEGIBLE = "1", "0", "-1", "", "?"

_WORD_MARKS = {"true": ON, "yes": ON, "y": ON, "x": ON, "false": OFF, "no": OFF, "n": OFF}
# For labels, a name's parts are its numbers and the runs of words between them.
_PARTS, _PARTS_TRIED = re.compile(r"\d+|[^\W\d_](?:\D*[^\W\d_])?"), 4


class ImageTable(NamedTuple):
    """A table that names images, with the image of each line."""

    name: str
    table: Table
    image: int
    rows: list[Row]


@dataclass(frozen=True, eq=False)
class Field:
    name: str
    #: A table may give a row a blank cell. Rows that it does not list have none.
    cells: Cells
    #: For a column: its set of tables, and its header unless those are lists without one.
    table: str = ""
    header: str = ""

    @cached_property
    def sizes(self) -> Counter[str]:
        return Counter(filter(None, self.cells.values()))

    @cached_property
    def marks(self) -> Counter[str]:
        return Counter(map(mark, self.cells.values()))

    @cached_property
    def is_ticks(self) -> bool:
        """Whether it holds 0 and 1, or true and false. A stray word does not count against it."""
        n_legible = self.marks[ON] + self.marks[OFF] + self.marks[UNCERTAIN]
        has_numbers = any(mark(v) == ILLEGIBLE and v[0].isdigit() for v in self.sizes)
        tolerated = 0 if has_numbers else max(n_legible > 2, n_legible / 20)
        return n_legible > 0 and self.marks[ILLEGIBLE] <= tolerated

    def read_as(self, meanings: Mapping[str, str]) -> Cells:
        """The cells that say something. A value that `meanings` lacks stands for itself."""
        return {n: v for n, cell in self.cells.items() if (v := meanings.get(cell, cell))}

    def __str__(self) -> str:
        return f"the column '{self.header}'" if self.header else self.name.partition(" (")[0]


@dataclass
class FieldTable:
    rows: list[Row]
    #: Each image's path as its owner gave it. Empty for one that came without a name.
    paths: list[str]
    columns: dict[str, Field] = field(default_factory=dict)
    #: For each set of tables, by the name of the first: which of them lists each image.
    tables: dict[str, Field] = field(default_factory=dict)
    #: The rows that are there only since a set of tables names a missing file, or one twice.
    added_by: Cells = field(default_factory=dict)
    folders: FolderRoles = field(default_factory=FolderRoles)

    @classmethod
    def join(cls, images: Sequence[tuple[Row, str]], sets: Sequence[Sequence[ImageTable]]) -> Self:
        """`images` has the row and the path of every file. A set's tables are stacked."""
        table = cls([row for row, _ in images], [path for _, path in images])
        positions = {row.path: n for n, row in enumerate(table.rows)}
        for tables in sets:
            table._add(tables, positions)
        for n in table.added_by:
            first = positions.get(table.rows[n].path, n)
            for column in (*table.columns.values(), *table.tables.values()):
                if first in column.cells:
                    column.cells.setdefault(n, column.cells[first])
        return table

    def _add(self, tables: Sequence[ImageTable], positions: Mapping[Path, int]) -> None:
        first, listed = tables[0], Cells()
        columns: dict[tuple[str, int], Cells] = defaultdict(dict)
        for name, table, image, rows in tables:
            headers = table.header_like(first.table)
            keys = [(header, headers[:c].count(header)) for c, header in enumerate(headers)]
            # In a list without a header, the label is likeliest to follow the image.
            order = [c for c in (*range(image + 1, len(keys)), *range(image)) if table.header[c]]
            for row, cells in zip(rows, table.rows, strict=True):
                if (n := positions.get(row.path)) is None or n in listed:
                    self.paths.append(row.id if n is None else self.paths[n])
                    self.added_by[n := len(self.rows)] = first.name
                    self.rows.append(row)
                listed[n] = name
                for column in order:
                    columns[keys[column]][n] = cells[column]
        self.tables[first.name] = Field(first.name, listed)
        for (name, _), found in columns.items():
            header = name if first.table.has_header or not re.fullmatch(r"column \d+", name) else ""
            while name in (*self.columns, FOLDERS, NAMES) or not is_column(name):
                name += f" ({first.name})"
            self.columns[name] = Field(name, found, first.name, header)

    def with_folders(self, folders: FolderRoles) -> Self:
        return replace(self, folders=folders)

    def __getitem__(self, name: str) -> Field:
        found = self.columns.get(name) or self.tables.get(name) or self._of_paths.get(name)
        if found is None:
            raise Misfit(f"The data no longer has '{name}'.")
        return found

    def columns_called(self, name: str) -> list[Field]:
        """One of each set that has it. Spelling matters only where it tells columns apart."""
        columns = self.columns.values()
        found = [column for column in columns if name in (column.name, column.header)]
        if found := found or [c for c in columns if squeezed(c.name) == squeezed(name)]:
            return found
        raise Misfit(
            unknown_name("column", name, self.columns)
            if columns
            else f"The data has no table with a column '{name}'. For groups, see --group-pattern."
        )

    @cached_property
    def image_folders(self) -> list[Folder]:
        return [tuple(path.split("/")[:-1]) for path in self.paths]

    @cached_property
    def stems(self) -> list[str]:
        return [tidy(re.sub(r"^.*/|(?<=.)\.[^./]*$", "", path)) for path in self.paths]

    @cached_property
    def places(self) -> list[Place]:
        by_folder = {folder: self.folders.place(folder) for folder in set(self.image_folders)}
        return [by_folder[folder] for folder in self.image_folders]

    @cached_property
    def levels(self) -> list[Field]:
        """The levels of folders that are neither splits nor packaging."""
        levels: dict[str, Cells] = defaultdict(dict)
        for n, place in enumerate(self.places):
            for depth, name in enumerate(place.levels, 1):
                levels[f"{FOLDERS}:{depth}"][n] = name
        return [Field(name, cells) for name, cells in levels.items()]

    @cached_property
    def name_parts(self) -> list[Field]:
        """Words and numbers are kept apart, so that 12.jpg beside cat.1.jpg has no class."""
        parts: dict[str, Cells] = defaultdict(dict)
        for n, stem in enumerate(self.stems):
            for position, part in enumerate(_PARTS.findall(stem)[:_PARTS_TRIED], 1):
                parts[f"{NAMES}:{position}{' (numbers)' if part.isdecimal() else ''}"][n] = part
        return [Field(name, parts[name]) for name in sorted(parts)]

    @cached_property
    def _of_paths(self) -> dict[str, Field]:
        named = (map(split_named, filter(str.isalpha, words(stem))) for stem in self.stems)
        splits = (
            Field(FOLDERS, dict(enumerate(place.split for place in self.places))),
            Field(NAMES, dict(enumerate(next(filter(None, found), "") for found in named))),
        )
        return {found.name: found for found in (*splits, *self.levels, *self.name_parts)}


@lru_cache(maxsize=1024)
def mark(cell: str) -> str:
    """`ON`, `OFF`, `UNCERTAIN`, `BLANK` or `ILLEGIBLE`. An id such as 001 is no tick."""
    text = unicodedata.normalize("NFKC", cell).lower()
    if number := re.fullmatch(r"(0|-?1)([.,]0*)?(e\+0+)?", text):
        return number[1]
    return _WORD_MARKS.get(text, ILLEGIBLE if text else BLANK)
