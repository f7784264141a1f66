"""Turns a table's file into rows of text. No cell is ever taken for a number."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from statistics import median
from typing import Any

from ...errors import StackfoldError, some
from ...utils.log import logger
from ..images.decode import IMAGE_SUFFIXES
from . import formats, parquet
from .names import split_named, tidy

# Left to choose among all code pages, detectors misread short Western tables.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50
_IMAGE_END = re.compile(f"({'|'.join(map(re.escape, IMAGE_SUFFIXES))})(?!\\S)", re.IGNORECASE)
_NUMBER = re.compile(r"-?[\d.]+")

#: The rows that are not empty, each under its line number.
Grid = list[tuple[int, list[str]]]
#: How much a row looks like the header. 0 means not at all.
HeaderScore = Callable[[list[str]], int]


def read_grid(path: Path, encoding: str | None, header_score: HeaderScore) -> tuple[Grid, int]:
    """All the rows, and the position of the one that looks most like a header."""
    formats.refuse_other_format(path)
    suffix = path.suffix.lower()
    if suffix in formats.PARQUET:
        grid = _from_records(enumerate(parquet.records(path), 1))
    elif suffix in formats.JSON_LINES:
        grid = _from_records(_json_lines(path, read_text(path, encoding or "utf-8")))
    elif suffix in formats.WORKBOOKS:
        grid = _only_table(path, _read_sheets(path), header_score)
    else:
        grid = _parse_text(path, read_text(path, encoding), header_score)
    if not grid:
        raise StackfoldError(f"{path} is empty.")
    has_keys = suffix in formats.PARQUET | formats.JSON_LINES
    return grid, 0 if has_keys else _header(grid, header_score)[1]


def _only_table(path: Path, sheets: dict[str, Grid], header_score: HeaderScore) -> Grid:
    tables = [name for name in sheets if _header(sheets[name], header_score)[0] > 1]
    if len(tables) > 1:
        raise StackfoldError(
            f"{path} has a table on several sheets: {some(tables)}. Keep one, with a 'split' "
            "column if they are the training and the test set."
        )
    grids = filter(None, sheets.values())
    return max(grids, key=lambda grid: _header(grid, header_score)[0], default=[])


def _parse_text(path: Path, text: str, header_score: HeaderScore) -> Grid:
    start = [line[:100_000] for line in text.splitlines()[: 4 * _HEADER_WITHIN] if line.strip()]

    def fit(separator: str) -> tuple[int, float]:
        """The header's score, and the width of the header or else of a typical row."""
        rows = [(0, next(csv.reader([line], delimiter=separator), [])) for line in start]
        score, position = _header(rows, header_score)
        widths = [len(cells) for _, cells in rows] or [0]
        return score, widths[position] if score else median(widths)

    fits = {separator: fit(separator) for separator in _SEPARATORS}
    separator = max(fits, key=fits.__getitem__)
    if fits[separator] > (0, 1):
        return _parse(path, text, separator)
    return _parse_list(text, header_score)


def _parse_list(text: str, header_score: HeaderScore) -> Grid:
    """Each word is a cell if a header or a last column of splits shows that."""
    numbered = enumerate(map(tidy, text.splitlines()), 1)
    lines = {n: line for n, line in numbered if line and not line.startswith("#")}
    words = [[word.strip('"') for word in line.split()] for line in lines.values()]
    has_header = bool(words) and header_score(words[0]) > 0
    is_even = len(set(map(len, words))) == 1
    if is_even and (has_header or all(split_named(row[-1]) for row in words)):
        rows = words
    else:
        rows = [*words[:has_header], *map(_split_at_spaces, list(lines.values())[has_header:])]
    return list(zip(lines, rows, strict=True))


def _split_at_spaces(line: str) -> list[str]:
    """A line of a list such as Caffe's. The file's name and its label may have spaces too."""
    suffix = _IMAGE_END.search(line.replace('"', " "))
    end = suffix.end() if suffix else len(line.split()[0])
    name, rest = line[:end].strip('"'), line[end:].strip('" \t')
    return [name, *(rest.split() if all(map(_NUMBER.fullmatch, rest.split())) else [rest])]


def _json_lines(path: Path, text: str) -> Iterable[tuple[int, Mapping[str, Any]]]:
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if line.strip():
            try:
                record = json.loads(line, parse_float=str, parse_constant=lambda _: None)
            except (ValueError, RecursionError) as error:
                raise StackfoldError(f"{path}, line {number}, is not JSON ({error}).") from error
            if not isinstance(record, dict):
                raise StackfoldError(f"{path}, line {number}, is not a JSON object of one image.")
            yield number, record


def _from_records(records: Iterable[tuple[int, Mapping[str, Any]]]) -> Grid:
    """The keys become a header, on line 0."""
    listed = [(line, {tidy(key): record[key] for key in record}) for line, record in records]
    keys = list(dict.fromkeys(key for _, record in listed for key in record))
    rows = [(line, [_as_text(record.get(key)) for key in keys]) for line, record in listed]
    return [(line, cells) for line, cells in [(0, keys), *rows] if any(cells)]


def _as_text(value: Any) -> str:
    """A list or an object of one value is that value. Others stay JSON."""
    if isinstance(value, dict | list):
        items = list(value.values() if isinstance(value, dict) else value)
        is_single = len(items) == 1
        return (
            _as_text(items[0]) if is_single else json.dumps(value, ensure_ascii=False, default=str)
        )
    return "" if value is None or value != value else tidy(str(value))


def _header(grid: Grid, header_score: HeaderScore) -> tuple[int, int]:
    """The best row's score and position. Where none fits, the widest row stands in."""
    rows = [cells for _, cells in grid if any(cells)][:_HEADER_WITHIN]
    if not rows:
        return 0, 0
    best = max(rows, key=header_score)
    if not header_score(best):
        # pandas leaves the first cell of a header empty.
        best = max(rows, key=lambda cells: sum(map(bool, cells[1:])))
    return header_score(best), [cells for _, cells in grid].index(best)


def read_text(path: Path, encoding: str | None) -> str:
    import chardet

    content = path.read_bytes()
    name = (
        encoding
        or chardet.detect(content, include_encodings=_ENCODINGS, max_bytes=len(content) + 1)[
            "encoding"
        ]
    )
    try:
        text = content.decode(name or "utf-8")
    except (UnicodeError, LookupError) as error:
        raise StackfoldError(
            f"{path} is not a text table in {name or 'a known encoding'}. Save it as CSV UTF-8, "
            "or name its encoding with --encoding."
        ) from error
    if "\0" in text:
        raise StackfoldError(
            f"{path} is not a text table: it holds zero bytes. Tables are read from CSV, TSV, "
            "xlsx, JSON Lines, Parquet and plain lists."
        )
    if not encoding and not text.isascii() and not str(name).lower().startswith("utf"):
        logger.warning(
            f"{path.name} was read as Windows-1252. If names look wrong, pass --encoding."
        )
    return text.removeprefix("\ufeff").removesuffix("\x1a")


def _parse(path: Path, text: str, separator: str) -> Grid:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    grid: Grid = []
    line = 1
    try:
        for cells in reader:
            if any(cells := [tidy(cell) for cell in cells]):
                grid.append((line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise StackfoldError(f"{path}, line {line}: a quote is never closed ({error}).") from error
    return grid


def _read_sheets(path: Path) -> dict[str, Grid]:
    import openpyxl

    sheets = {}
    try:
        with path.open("rb") as file:
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                if sheet.sheet_state == "visible":
                    sheet.reset_dimensions()  # Some programs record the extent wrongly.
                    rows = ([_as_shown(cell) for cell in row] for row in sheet.iter_rows())
                    sheets[sheet.title] = [(n, row) for n, row in enumerate(rows, 1) if any(row)]
    except Exception as error:  # Zip, XML and openpyxl errors all mean the same here.
        raise StackfoldError(f"{path} is not a readable xlsx file ({error}).") from error
    return sheets


def _as_shown(cell: Any) -> str:
    """A number formatted as 007 or 1.0 is read as that text."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        if digits := re.fullmatch(r"0+(?:\.(0+))?", cell.number_format or ""):
            decimals = len(digits[1] or "")
            if round(value, decimals) == value:
                return f"{value:0{len(digits[0])}.{decimals}f}"
        return str(int(value) if value == int(value) else value)
    return tidy(str(value))
