"""Picks the tables that speak of a source's images, and puts them into sets."""

import os
import re
from pathlib import Path

from ....errors import StackfoldError
from ...dataset import TRAIN
from ..field_table import ImageTable
from ..formats import PARQUET, TABLE_SUFFIXES, WORKBOOKS
from ..listing import Files
from ..names import split_of_table
from ..reading import STRAY_SHARE

_MOST_TABLES = 100
_LARGE_BYTES = 10**7


def find_tables(files: Files) -> tuple[list[list[ImageTable]], dict[str, StackfoldError]]:
    """The sets, and what is wrong with each table that names images but cannot be read."""
    tables, faults = [], {}
    marks = {re.split("[^a-z0-9]+", path.stem.lower())[-1] for path in files.images}
    for name in _names(files):
        path = files.others[name]
        try:
            # A large file may be a table of pixels, and most files beside a table are unrelated.
            is_text = path.suffix.lower() not in PARQUET | WORKBOOKS
            is_doubtful = is_text and (files.given or path.stat().st_size > _LARGE_BYTES)
            if (not is_doubtful or _mentions(path, marks)) and (found := files.open(name)):
                tables.append(found)
        except OSError:
            continue
        except StackfoldError as error:
            if not files.given and (split_of_table(name) or _mentions(path, marks)):
                faults[name] = error
    sets: list[list[ImageTable]] = []
    for table in sorted(tables, key=lambda t: (split_of_table(t.name) != TRAIN, t.name)):
        if _is_about_the_data(table, files):
            fitting = [tables for tables in sets if _belongs(table, tables)]
            if not fitting:
                sets.append([table])
                continue
            header = set(table.table.header)
            max(fitting, key=lambda s: len(header.intersection(s[0].table.header))).append(table)
    return sets, faults


def _names(files: Files) -> list[str]:
    """The topmost tables, but for notes on single images and sample submissions."""
    images = {os.path.splitext(path)[0] for _, path in files.images.values()}  # noqa: PTH122
    names = [
        name
        for name, path in files.others.items()
        if path.suffix.lower() in TABLE_SUFFIXES
        and name.removesuffix(path.suffix) not in images
        and "submission" not in path.name.lower()
        and os.path.isfile(path)  # noqa: PTH113 (never raises)
    ]
    depths = sorted(name.count("/") for name in names)
    too_deep = depths[_MOST_TABLES] if len(depths) > _MOST_TABLES else float("inf")
    return [n for n in names if n.count("/") < too_deep or n == files.settings.labels_from]


def _mentions(path: Path, marks: set[str]) -> bool:
    """A quick look at a file's start for the ends of the images' names, in any encoding."""
    with path.open("rb") as file:
        start = file.read(_LARGE_BYTES // 10).replace(b"\0", b"").decode("latin-1").lower()
    return "" in marks or not marks.isdisjoint(re.findall("[a-z0-9]+", start))


def _is_about_the_data(found: ImageTable, files: Files) -> bool:
    """Predictions are no data, and a table beside the user's own must list most of its images."""
    table = found.table
    if table.has("confidence") and any(name.startswith("p_") for name in table.header):
        return False
    listed = files.images.keys() & {row.path for row in found.rows}
    return not files.given or 2 * len(listed) > len(files.images)


def _belongs(found: ImageTable, tables: list[ImageTable]) -> bool:
    """Whether a table is of the form of a set, and lists other images than the set does."""
    ours, theirs = found.table, tables[0].table
    is_alike = ours.has_header == theirs.has_header and (
        ours.has_header or len(ours.header) in (1, len(theirs.header))
    )
    own, others = ({row.path for t in side for row in t.rows} for side in ([found], tables))
    return is_alike and len(own & others) <= STRAY_SHARE * min(len(own), len(others))
