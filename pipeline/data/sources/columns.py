"""A table's cells, and the usual names of its columns."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property, lru_cache
from pathlib import Path
from statistics import mode

from ...errors import StackfoldError, some, unknown_name
from ...settings.data import DataSettings
from ..images.decode import IMAGE_SUFFIXES
from .formats import WORKBOOKS
from .grids import read_grid
from .names import squeezed

# Within each role, the first group of names that the table has is the one that counts.
_USUAL = {
    "image": (
        "image",
        "path|filepath|imagepath|imgpath",
        "file|filename|fname|imagefile|imagefilename|imagename|imgname|img|photo|picture|images",
        "imageid|imgid|fileid|photoid|idcode",
        "id",
        "name",
    ),
    "label": (
        "label",
        "labels|labelname|class|classname|category|target|diagnosis|dx|species|breed",
        "classid|labelid|categoryid|y",
    ),
    "fold": ("fold", "kfold|cvfold|foldid"),
}
_VAGUE_IMAGE_NAMES = 2
_CELLS_SAMPLED = 50
_IMAGE_SUFFIXES = tuple(IMAGE_SUFFIXES)

_WORD_MARKS = {"true": 1, "yes": 1, "y": 1, "x": 1, "false": 0, "no": 0, "n": 0}
_MOST_ILLEGIBLE = 0.05

#: Whether a cell stands for an image that exists.
IsImage = Callable[[str], bool]


class Mark(Enum):
    """What a cell says in a column of 0 and 1."""

    ON = 1
    OFF = 0
    UNCERTAIN = -1
    BLANK = "blank"
    #: Text such as 'n/a' or '#DIV/0!'.
    ILLEGIBLE = "illegible"
    OTHER_NUMBER = "other number"


@lru_cache(maxsize=1024)
def mark(cell: str) -> Mark:
    cell = unicodedata.normalize("NFKC", cell)
    if re.fullmatch(r"0\d+", cell):  # An id such as 001.
        return Mark.OTHER_NUMBER
    try:
        number = float(_WORD_MARKS.get(cell.lower(), cell.replace(",", ".")))
    except ValueError:
        return Mark.ILLEGIBLE if cell else Mark.BLANK
    if number in (1, 0, -1):
        return Mark(int(number))
    return Mark.OTHER_NUMBER if math.isfinite(number) else Mark.ILLEGIBLE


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

    def distinct(self, column: int) -> set[str]:
        return set(self.values(column)) - {""}

    @cached_property
    def flags(self) -> list[int]:
        """The columns of 0 and 1, or of true and false. A stray word does not disqualify one."""

        def is_flag(column: int) -> bool:
            marks = Counter(map(mark, self.values(column)))
            n_legible = marks[Mark.ON] + marks[Mark.OFF] + marks[Mark.UNCERTAIN]
            tolerated = max(n_legible > 2, _MOST_ILLEGIBLE * n_legible)
            return (
                n_legible > 0
                and not marks[Mark.OTHER_NUMBER]
                and marks[Mark.ILLEGIBLE] <= tolerated
            )

        return [column for column, name in enumerate(self.header) if name and is_flag(column)]

    def marks(self, columns: Sequence[int]) -> list[list[Mark]]:
        return [[mark(row[column]) for column in columns] for row in self.rows]

    def has(self, name: str) -> bool:
        return squeezed(name) in map(squeezed, self.header)

    def named(self, name: str) -> int:
        for same in (lambda cell: cell == name, lambda cell: squeezed(cell) == squeezed(name)):
            if found := [index for index, cell in enumerate(self.header) if same(cell)]:
                return self.only(found, f"called '{name}'", "Rename one.")
        raise StackfoldError(
            f"{self.path}: {unknown_name('column', name, filter(None, self.header))}"
        )

    def find(self, role: str, given: str | None = None) -> int | None:
        if given:
            return self.named(given)
        found = next(self._usual(role), None)
        advice = "Keep one." if role == "fold" else f"Choose with --{role}-column."
        return self.only(found, f"that could be the {role}", advice) if found else None

    def image_column(self, given: str | None, is_image: IsImage) -> int | None:
        """The likeliest column by its name, among those that do name images if any does."""
        if given:
            return self.named(given)
        sample = self.rows[:: max(1, len(self.rows) // _CELLS_SAMPLED)]
        columns = range(len(self.header))

        def share(column: int, test: IsImage) -> float:
            return sum(test(row[column]) for row in sample) / len(sample)

        def is_no_class(column: int) -> bool:  # A one-hot class may be called 'photo'.
            return len(self.rows) <= 2 or column not in self.flags

        def by_name(names: slice) -> list[list[int]]:
            groups = (list(filter(is_no_class, found)) for found in self._usual("image", names))
            return [group for group in groups if group]

        clear = by_name(slice(-_VAGUE_IMAGE_NAMES))
        vague = by_name(slice(-_VAGUE_IMAGE_NAMES, None))
        files = [[column] for column in columns if share(column, is_file_name) > 0.5]
        # Any numbers would find 1.jpg and 2.jpg, but an id does not repeat as a class does.
        unique = [[c] for c in columns if 2 * len({row[c] for row in sample}) > len(sample)]
        likely = [*clear, *files, *vague]
        found = next((group for group in likely if any(share(c, is_image) for c in group)), None)
        found = found or next((g for g in unique if share(g[0], is_image) > 0.5), None)
        found = found or next(iter(likely), None)
        advice = "Choose with --image-column."
        return self.only(found, "that could be the image", advice) if found else None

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

    def _usual(self, role: str, groups: slice = slice(None)) -> Iterator[list[int]]:
        names = [squeezed(cell) for cell in self.header]
        for pattern in _USUAL[role][groups]:
            if found := [i for i, name in enumerate(names) if re.fullmatch(pattern, name)]:
                yield found


def open_table(path: Path, settings: DataSettings, is_image: IsImage) -> Table:
    """The table in a file, from its header on. A list whose rows all name images has none."""
    grid, position = read_grid(path, settings.encoding, lambda row: _header_score(row, settings))
    line, header = grid[position]
    is_known = line == 0 or _header_score(header, settings) > 0
    # In 'cat 17', the label comes first. Unlike a column's name, it comes again in other rows.
    is_label_first = len(header) == 2 and any(
        cells[0] == header[0] and cells != header for _, cells in grid
    )
    is_row = any(map(is_file_name, header)) or any(map(is_image, header[: 1 + is_label_first]))
    has_header = is_known or not is_row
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


def _header_score(cells: list[str], settings: DataSettings) -> int:
    def has(role: str, *given: str | None) -> bool:
        pattern = "|".join([*_USUAL[role], *(re.escape(squeezed(name)) for name in given if name)])
        return any(re.fullmatch(pattern, squeezed(cell)) for cell in cells)

    is_wide = sum(map(bool, cells)) > 1
    has_label = is_wide and has("label", *settings.label_column)
    if any(map(is_file_name, cells)) or not has("image", settings.image_column):
        return 0
    return 1 + is_wide + has_label
