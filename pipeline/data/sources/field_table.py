"""The one table that every source becomes: a row for each image, and a column for each field."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple, Self

from ..dataset import Row
from ..fields import is_column
from ..roles import Folder, FolderRoles, Misfit, Place
from .columns import Table
from .names import split_named, squeezed, tidy, words

#: The fields that hold the split of an image's folders, and of its name.
FOLDERS, NAMES = "folders", "names"
#: What a cell says in a column of 0 and 1.
ON, OFF, UNCERTAIN, BLANK, ILLEGIBLE, OTHER_NUMBER = "1", "0", "-1", "", "text", "number"

_WORD_MARKS = {"true": 1, "yes": 1, "y": 1, "x": 1, "false": 0, "no": 0, "n": 0}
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
    values: list[str]
    #: For a column: its set of tables, and its header there unless those are lists without one.
    table: str = ""
    header: str = ""

    @cached_property
    def sizes(self) -> Counter[str]:
        return Counter(filter(None, self.values))

    @cached_property
    def is_ticks(self) -> bool:
        """Whether it holds 0 and 1, or true and false. A stray word does not count against it."""
        marks = Counter(map(mark, self.values))
        n_legible = marks[ON] + marks[OFF] + marks[UNCERTAIN]
        is_legible = marks[ILLEGIBLE] <= max(n_legible > 2, n_legible / 20)
        return n_legible > 0 and is_legible and not marks[OTHER_NUMBER]

    def __str__(self) -> str:
        return f"the column '{self.header}'" if self.header else self.name.partition(" (")[0]


@dataclass(frozen=True)
class FieldTable:
    rows: list[Row]
    #: Each image's path as its owner gave it. Empty for one that came without a name.
    paths: list[str]
    #: The set of tables that a row is in only, as it names a missing file or repeats an image.
    added_by: list[str]
    columns: dict[str, Field]
    #: For each set of tables, by the name of the first: which of them lists each image.
    tables: dict[str, Field]
    folders: FolderRoles = field(default_factory=FolderRoles)

    @classmethod
    def join(
        cls, images: dict[Path, tuple[Row, str]], sets: Sequence[Sequence[ImageTable]]
    ) -> Self:
        """`images` has the row and the path of every file. A set's tables are stacked."""
        rows, paths = [row for row, _ in images.values()], [path for _, path in images.values()]
        added_by = [""] * len(rows)
        first_lines, further_lines = [], {}
        for tables in sets:
            lines: dict[Path, tuple[ImageTable, list[str]]] = {}
            for table in tables:
                for row, cells in zip(table.rows, table.table.rows, strict=True):
                    if row.path in lines or row.path not in images:
                        further_lines[tables[0].name, len(rows)] = table, cells
                        rows.append(row)
                        paths.append(images.get(row.path, (row, row.id))[1])
                        added_by.append(tables[0].name)
                    lines.setdefault(row.path, (table, cells))
            first_lines.append(lines)

        joined = cls(rows, paths, added_by, {}, {})
        for tables, lines in zip(sets, first_lines, strict=True):
            name = tables[0].name
            found = [further_lines.get((name, n), lines.get(r.path)) for n, r in enumerate(rows)]
            joined.tables[name] = Field(name, [line[0].name if line else "" for line in found])
            joined._add_columns(tables, found)
        return joined

    def _add_columns(
        self, tables: Sequence[ImageTable], lines: list[tuple[ImageTable, list[str]] | None]
    ) -> None:
        positions: dict[tuple[str, int], dict[str, int]] = {}
        for name, table, image, _ in tables:
            seen: Counter[str] = Counter()
            # In a list without a header, the label is likeliest to follow the image.
            for column in sorted(
                range(len(table.header)), key=lambda c: c < image and not table.has_header
            ):
                if (header := table.header[column]) and column != image:
                    seen[header] += 1
                    positions.setdefault((header, seen[header]), {})[name] = column
        first = tables[0]
        for (header, _), at in positions.items():
            name = header
            while name in self.columns or name in (FOLDERS, NAMES) or not is_column(name):
                name += f" ({first.name})"
            cells = [
                line[1][at[line[0].name]] if line and line[0].name in at else "" for line in lines
            ]
            self.columns[name] = Field(name, cells, first.name, header * first.table.has_header)

    def with_folders(self, folders: FolderRoles) -> Self:
        return replace(self, folders=folders)

    def __getitem__(self, name: str) -> Field:
        found = self.columns.get(name) or self.tables.get(name) or self._of_paths.get(name)
        if found is None:
            raise Misfit(f"The data no longer has '{name}'.")
        return found

    def columns_called(self, name: str) -> list[Field]:
        """Spelling matters only where it tells columns apart."""
        exact = [c for c in self.columns.values() if name in (c.name, c.header)]
        return exact or [c for c in self.columns.values() if squeezed(c.name) == squeezed(name)]

    def listed(self, column: Field) -> list[bool]:
        """Whether a field says anything of each image, if only by a blank cell."""
        return list(map(bool, self.tables.get(column.table, column).values))

    @cached_property
    def image_folders(self) -> list[Folder]:
        return [tuple(path.split("/")[:-1]) for path in self.paths]

    @cached_property
    def stems(self) -> list[str]:
        return [tidy(re.sub(r"(?<=.)\.[^.]*$", "", p.rpartition("/")[2])) for p in self.paths]

    @cached_property
    def places(self) -> list[Place]:
        by_folder = {folder: self.folders.place(folder) for folder in set(self.image_folders)}
        return [by_folder[folder] for folder in self.image_folders]

    @cached_property
    def levels(self) -> list[Field]:
        """The levels of folders that are neither splits nor packaging."""
        return [
            Field(f"{FOLDERS}:{n + 1}", ["".join(place.levels[n : n + 1]) for place in self.places])
            for n in range(max(len(place.levels) for place in self.places))
        ]

    @cached_property
    def name_parts(self) -> list[Field]:
        """Words and numbers are kept apart, so that 12.jpg beside cat.1.jpg has no class."""
        parts = [_PARTS.findall(stem) for stem in self.stems]

        def at(n: int) -> Iterator[Field]:
            values = ["".join(found[n : n + 1]) for found in parts]
            yield Field(f"{NAMES}:{n + 1}", [v * (not v.isdecimal()) for v in values])
            yield Field(f"{NAMES}:{n + 1} (numbers)", [v * v.isdecimal() for v in values])

        return [part for n in range(_PARTS_TRIED) for part in at(n)]

    @cached_property
    def _of_paths(self) -> dict[str, Field]:
        named = (map(split_named, filter(str.isalpha, words(stem))) for stem in self.stems)
        splits = (
            Field(FOLDERS, [place.split for place in self.places]),
            Field(NAMES, [next(filter(None, found), "") for found in named]),
        )
        return {found.name: found for found in (*splits, *self.levels, *self.name_parts)}


@lru_cache(maxsize=1024)
def mark(cell: str) -> str:
    cell = unicodedata.normalize("NFKC", cell)
    if re.fullmatch(r"0\d+", cell):  # An id such as 001.
        return OTHER_NUMBER
    try:
        number = float(_WORD_MARKS.get(cell.lower(), cell.replace(",", ".")))
    except ValueError:
        return ILLEGIBLE if cell else BLANK
    if number in (1, 0, -1):
        return str(int(number))
    return OTHER_NUMBER if math.isfinite(number) else ILLEGIBLE
