"""Turns a CSV, TSV or xlsx file into rows of text. No cell is ever taken for a number."""

import csv
import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import chardet

from ...errors import StackfoldError, some
from ...utils.log import logger
from .names import tidy

TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".tab", ".txt", ".xlsx", ".xlsm", ".xls", ".ods"})

# Left to choose among all code pages, detectors misread short Western tables.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50

#: The rows that are not empty, each under its line number.
Grid = list[tuple[int, list[str]]]
#: How much a row looks like the header. 0 means not at all.
HeaderScore = Callable[[list[str]], int]


def read_grid(path: Path, encoding: str | None, header_score: HeaderScore) -> Grid:
    """The rows from the header on, without any title above it."""
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers"):
        raise StackfoldError(f"{path} is in a format that is not read. Save it as xlsx or CSV.")
    if suffix in (".xlsx", ".xlsm"):
        sheets = _read_sheets(path)
        tables = [name for name in sheets if _header(sheets[name], header_score)[0]]
        if len(tables) > 1:
            raise StackfoldError(
                f"{path} has a table on several sheets: {some(tables)}. Keep one, with a 'split' "
                "column if they are the training and the test set."
            )
        grid = sheets[tables[0]] if tables else next(iter(sheets.values()), [])
    else:
        text = _read_text(path, encoding)
        start = text.splitlines()[: 4 * _HEADER_WITHIN]

        def fit(separator: str) -> tuple[int, int]:
            rows = [
                (0, next(csv.reader([line[:100_000]], delimiter=separator), [])) for line in start
            ]
            score, position = _header(rows, header_score)
            return score, len(rows[position][1]) if rows else 0

        grid = _parse(path, text, max(_SEPARATORS, key=fit))
    if not grid:
        raise StackfoldError(f"{path} is empty.")
    return grid[_header(grid, header_score)[1] :]


def _header(grid: Grid, header_score: HeaderScore) -> tuple[int, int]:
    """The best row's score and position. Where none fits, the widest row stands in."""
    rows = [cells for _, cells in grid if any(cells)][:_HEADER_WITHIN]
    if not rows:
        return 0, 0
    best = max(rows, key=header_score)
    if not header_score(best):
        best = max(rows, key=lambda cells: sum(map(bool, cells)))
    return header_score(best), [cells for _, cells in grid].index(best)


def _read_text(path: Path, encoding: str | None) -> str:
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
