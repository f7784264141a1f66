"""Finds the tables that name a folder's images, and reads each by itself."""

import os
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path, PurePosixPath

from ...errors import StackfoldError
from ...settings.data import DataSettings
from ...tasks import multilabel
from ..dataset import Row
from .columns import IsImage, Table, open_table
from .folders import Listing
from .formats import PARQUET, TABLE_SUFFIXES, WORKBOOKS
from .label_columns import possible_labels
from .lists import with_leading_labels
from .locate import ImageFinder
from .names import filtered_out, split_mentioned, squeezed
from .places import folder_of, is_complete
from .readings import Fit
from .tables import ImageTable

_MOST_TABLES = 100
# A larger file is read only if its start names one of the images. It may be a table of pixels.
_LARGE_BYTES = 10**7
_START_BYTES = 20_000
_CELLS_SAMPLED = 2000


@dataclass(frozen=True)
class FoundTable:
    """A table in the data's folder. Its rows have the ids of the folder's files."""

    #: Its path from the data's folder.
    name: str
    #: How well it would do as the source of the labels.
    fit: Fit
    columns: ImageTable | None = None
    rows: list[Row] = field(default_factory=list)
    #: Why its labels, or even its rows, cannot be read.
    problem: StackfoldError | None = None

    @cached_property
    def ids(self) -> set[str]:
        return {row.id for row in self.rows}

    @cached_property
    def classes(self) -> set[str]:
        return {row.label for row in self.rows} - {""}

    @property
    def label_source(self) -> str:
        return str(self.columns.labels) if self.columns and self.columns.labels else ""

    @property
    def split_source(self) -> str:
        return self.columns.split_source if self.columns else ""


def split_of_table(name: str) -> str:
    """The split that train.csv or valid/_classes.csv is for."""
    parts = (PurePosixPath(name).stem, *reversed(folder_of(name)))
    return next(filter(None, map(split_mentioned, parts)), "")


def find_tables(listing: Listing, settings: DataSettings) -> list[FoundTable]:
    finder = ImageFinder(listing.root, settings, listing.images.items())
    ids = {path: name for name, path in listing.images.items()}
    found = []
    for name in _table_names(listing, settings):
        path = listing.others[name]
        try:
            columns = _open(path, settings, finder)
        except StackfoldError as error:
            if not _may_be_notes(name) or name == settings.labels_from:
                is_image = partial(finder.knows, beside=path.parent)
                is_meant = _start_names_an_image(path, is_image)
                found.append(FoundTable(name, Fit.FAIR if is_meant else Fit.TRIVIAL, problem=error))
        else:
            found += [_read(name, columns, finder, ids, settings)] if columns else []
    return found


def _may_be_notes(name: str) -> bool:
    return name.lower().endswith(".txt") and not (split_of_table(name) or "label" in name.lower())


def _table_names(listing: Listing, settings: DataSettings) -> list[str]:
    """The topmost tables, but for notes on single images and the files of a run."""
    images = {os.path.splitext(name)[0] for name in listing.images}  # noqa: PTH122 (faster)
    runs = tuple(
        folder
        for name in listing.others
        if (folder := name.removesuffix("excluded.csv")) != name
        and f"{folder}samples.csv" in listing.others
    )
    without_include = settings.model_copy(update={"include": ()})
    names = [
        name
        for name, path in listing.others.items()
        if path.suffix.lower() in TABLE_SUFFIXES
        and name.removesuffix(path.suffix) not in images
        and not (name.startswith(runs) or "submission" in path.name.lower())
        and not filtered_out(without_include, name)
        and path.is_file()
    ]
    crowd = Counter(map(folder_of, names))
    names = [name for name in names if crowd[folder_of(name)] <= _MOST_TABLES]
    depths = sorted(name.count("/") for name in names)
    too_deep = depths[_MOST_TABLES] if len(depths) > _MOST_TABLES else float("inf")
    chosen = {name for name in names if name.count("/") < too_deep}
    return [n for n in listing.others if n in chosen or n == settings.labels_from]


def _open(path: Path, settings: DataSettings, finder: ImageFinder) -> ImageTable | None:
    """None for a table that is about something else."""
    is_image = partial(finder.knows, beside=path.parent)
    is_text = path.suffix.lower() not in PARQUET | WORKBOOKS
    if is_text and path.stat().st_size > _LARGE_BYTES and not _start_names_an_image(path, is_image):
        return None
    table = with_leading_labels(open_table(path, settings, is_image), finder)
    given = settings.image_column
    image = table.image_column(given if given and table.has(given) else None, is_image)
    are_predictions = table.has("confidence") and any(c.startswith("p_") for c in table.header)
    sample = table.values(image)[:: 1 + len(table.rows) // _CELLS_SAMPLED]
    if image is None or are_predictions or not any(map(is_image, sample)):
        return None
    if image == 1 and not table.has_header:
        table = _with_split_by_number(table, settings)
    return ImageTable.of(table, image, settings)


def _start_names_an_image(path: Path, is_image: IsImage) -> bool:
    with path.open("rb") as file:
        start = file.read(_START_BYTES).decode(errors="replace")
    cells = set(re.findall(r"[\w./\\-]+", start))
    return any(map(is_image, cells))


def _with_split_by_number(table: Table, settings: DataSettings) -> Table:
    """CUB numbers its images in one list, and gives each number's split in another."""
    for path in sorted(table.path.parent.iterdir()):
        if path.suffix == table.path.suffix and "split" in squeezed(path.stem):
            with suppress(StackfoldError):
                other = open_table(path, settings, str.isdecimal)
                if len(other.header) == 2 and other.values(0) == table.values(0):
                    rows = [[*r, s] for r, s in zip(table.rows, other.values(1), strict=True)]
                    return replace(table, header=[*table.header, path.stem], rows=rows)
    return table


def _read(
    name: str,
    columns: ImageTable,
    finder: ImageFinder,
    ids: dict[Path, str],
    settings: DataSettings,
) -> FoundTable:
    def with_id_of_file(row: Row) -> Row:
        if known := ids.get(Path(os.path.normpath(row.path))) or ids.get(row.path):
            return replace(row, id=known, skipped=filtered_out(settings, known))
        if row.path.is_relative_to(finder.searched):
            return replace(row, id=row.path.relative_to(finder.searched).as_posix())
        return row

    split, rows = "" if settings.ignores_split else split_of_table(name), []
    try:
        rows = [with_id_of_file(row) for row in columns.rows(finder, split)]
        rows = columns.labelled(rows, settings)
    except StackfoldError as error:
        is_unclear = columns.problem or possible_labels(columns.table, columns.other_columns())
        has_labels = columns.labels or (is_unclear and not settings.label_column)
        fit = Fit.FAIR if has_labels and not _may_be_notes(name) else Fit.TRIVIAL
        return FoundTable(name, fit, columns, rows, error)
    return FoundTable(name, _fit(name, columns, rows), columns, rows)


def _fit(name: str, columns: ImageTable, rows: list[Row]) -> Fit:
    table, labels = columns.table, columns.labels
    if labels is None or len({row.label for row in rows} - {""}) < 2:
        return Fit.TRIVIAL
    is_plain_list = not table.has_header and len(table.header) == 2
    are_numbers = all(row.label.isdecimal() for row in rows)
    if is_plain_list and (are_numbers or not _may_be_notes(name)):
        return Fit.GOOD
    # Columns such as 'blurred' and 'valid' are remarks, which mark few of the rows or all of them.
    marks = [set(multilabel.split(row.label)[0]) for row in rows]
    n_read = sum(bool(marked or row.skipped) for marked, row in zip(marks, rows, strict=True))
    are_remarks = not is_complete(n_read, len(rows)) or bool(set.intersection(*marks))
    return Fit.FAIR if labels.is_guess or (labels.are_flags and are_remarks) else Fit.GOOD
