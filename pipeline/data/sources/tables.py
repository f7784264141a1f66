"""Reads a table of images, with their labels, groups, splits and folds."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ...errors import StackfoldError, some
from ...settings.data import DataSettings
from ...utils.log import logger
from ..dataset import Row
from .columns import Table, header_score
from .grids import read_grid
from .locate import ImageFinder
from .names import filtered_out, split_named

_FORMULA_ERRORS = {"#N/A", "#NAME?", "#REF!", "#VALUE!", "#DIV/0!"}


def read_images(path: Path, settings: DataSettings, trained_on: str | None) -> list[Row]:
    """Only the image column, for prediction: the one that was trained on, if the table has it."""
    if trained_on and not settings.image_column:
        as_trained = settings.model_copy(update={"image_column": trained_on})
        score = partial(header_score, settings=as_trained, labelled=False)
        if score(read_grid(path, settings.encoding, score)[0][1]):
            settings = as_trained
    table, image = open_table(path, settings, labelled=False)
    return _image_rows(table, image, settings)


def read_table(path: Path, settings: DataSettings) -> list[Row]:
    table, image = open_table(path, settings, labelled=True)
    label = table.find("label", settings.label_column)
    split, fold = table.find("split"), table.find("fold")
    group = table.named(settings.group_column) if settings.group_column else None
    used = [image, label, split, fold, group]
    _refuse_swallowed_lines(table, used)

    flags = table.one_hot_columns([image, split, fold, group])
    # One of the one-hot classes may be called 'Y' or 'Target'.
    is_a_class = not settings.label_column and label in flags and table.is_one_hot(flags)
    if label is not None and not is_a_class:
        labels = ["" if cell in _FORMULA_ERRORS else cell for cell in table.values(label)]
    elif flags:
        logger.info(
            f"Reading the labels from one-hot columns: {some(table.header[c] for c in flags)}"
        )
        labels = table.one_hot_labels(flags)
    else:
        raise table.missing("label")

    if not (settings.group or settings.group_pattern) and (hints := table.group_like(used)):
        logger.warning(
            f"The column '{hints[0]}' looks like a group, and is not used. If its images belong "
            f"together, pass --group with that name, or the score may be too high."
        )
    taken = {*used, *(flags if label is None or is_a_class else ())}
    columns: dict[str, list[Any]] = {
        "label": labels,
        "group": table.values(group),
        "split": _splits(table, split),
        "fold": table.values(fold),
        "columns": [
            {name: row[i] for i, name in enumerate(table.header) if name and i not in taken}
            for row in table.rows
        ],
    }
    return [
        replace(row, **dict(zip(columns, given, strict=True)))
        for row, *given in zip(_image_rows(table, image, settings), *columns.values(), strict=True)
    ]


def open_table(path: Path, settings: DataSettings, labelled: bool) -> tuple[Table, int]:
    (_, header), *body = read_grid(
        path, settings.encoding, lambda cells: header_score(cells, settings, labelled)
    )
    # A header that repeats is where two files were joined.
    body = [(line, cells) for line, cells in body if cells != header]
    rows = [(cells + [""] * len(header))[: len(header)] for _, cells in body]
    table = Table(path, header, [line for line, _ in body], rows)
    image = table.find("image", settings.image_column)
    if image is None:
        raise table.missing("image")
    if not body:
        raise StackfoldError(f"{path} has a header but no rows.")
    for line, cells in body:
        if any(cells[len(header) :]) and path.suffix.lower() not in (".xlsx", ".xlsm"):
            raise StackfoldError(
                f"{path}, line {line}, has more cells than the header: {some(cells, 8)}. "
                "Put quotes around a value that holds the separator, and give each image one label."
            )
    _refuse_swallowed_lines(table, [image])
    return table, image


def _refuse_swallowed_lines(table: Table, used: list[int | None]) -> None:
    for column in used:
        for line, value in zip(table.lines, table.values(column), strict=True):
            if "\n" in value or "\r" in value:
                raise StackfoldError(
                    f"{table.path}, line {line}: the cell {value[:40]!r} runs over several lines. "
                    "Look for a quote that is never closed."
                )


def _image_rows(table: Table, column: int, settings: DataSettings) -> list[Row]:
    beside = [table.path.parent, table.path.parent / "images"]
    if settings.images and not Path(settings.images).is_dir():
        raise StackfoldError(f"--images {settings.images} is not a folder.")
    finder = ImageFinder([Path(settings.images), *beside] if settings.images else beside)
    rows = []
    for line, name in zip(table.lines, table.values(column), strict=True):
        path = finder.find(name or f"(line {line})")
        skipped = filtered_out(settings, name, path.name)
        rows.append(Row(name or path.name, path, skipped=skipped))
    if not any(row.path.exists() for row in rows):
        raise StackfoldError(
            f"None of the images in the column '{table.header[column]}' of {table.path}, such as "
            f"'{rows[0].id}', is in {some(finder.folders)}. Pass --images with their folder."
        )
    return rows


def _splits(table: Table, column: int | None) -> list[str]:
    values = table.values(column)
    named = {value: split_named(value) or "" for value in set(values)}
    for line, value in zip(table.lines, values, strict=True):
        if value and not named[value]:
            raise StackfoldError(
                f"{table.path}, line {line}: the split '{value}' is none of train, validation "
                "and test."
            )
    return [named[value] for value in values]
