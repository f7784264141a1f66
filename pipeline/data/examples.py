"""What a Python caller passes as `X`, `y` and `groups`, where `X` may be a DataFrame."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..errors import StackfoldError
from ..settings.data import DataSettings
from .dataset import Row
from .images import arrays
from .images.decode import Decoding, ImageSource
from .sources import with_digest
from .sources.columns import Table
from .sources.field_table import FieldTable, ImageTable
from .sources.guessing.labels import choose_labels, propose_labels
from .targets import Labels, as_column, as_labels

_IN_MEMORY = "<image "


@dataclass(frozen=True)
class Examples:
    images: Sequence[ImageSource]
    labels: Labels
    groups: Sequence[str] | None
    #: A DataFrame's other cells by their header, for each image. A group may show in them.
    columns: Sequence[Mapping[str, str]]

    @classmethod
    def of(
        cls,
        X: Any,
        y: Any,
        groups: Any,
        settings: DataSettings,
        classes: Sequence[Any] | None = None,
    ) -> Self:
        """`y` and `groups` may name columns of a DataFrame. `classes` are a fitted model's."""
        others: list[dict[str, str]]
        names_of_groups = None
        if not hasattr(X, "columns"):
            if settings.image_column or settings.label_column or settings.group_column:
                raise StackfoldError(
                    "The settings image_column, label_column and group name the columns of a "
                    "DataFrame, and X is none. Pass y and groups to fit instead."
                )
            if y is None:
                raise StackfoldError("y is missing. Only a DataFrame as X can hold the labels too.")
            images, others = arrays.as_images(X), [{}] * len(X)
        else:
            table = _as_table(X)
            image = _image_column(table, settings.image_column)
            images, used = arrays.as_images(_cells(X, image)), [image]
            if y is None or _names_columns(y, table):
                used += (chosen := _label_columns(table, image, y, settings))
                names = [list(X.columns)[column] for column in chosen]
                y, classes = (X[names], names) if chosen[1:] else (X[names[0]], classes)
            if isinstance(groups := settings.group_column if groups is None else groups, str):
                names_of_groups = table.values(table.named(groups))  # A blank one stands alone.
            others = [
                {name: row[c] for c, name in enumerate(table.header) if c not in used}
                for row in table.rows
            ]
        if groups is not None and names_of_groups is None:
            names_of_groups = list(map(str, as_column(groups, len(images), "groups")))
        labels = as_labels(y, len(images), settings.asked_task, classes)
        return cls(images, labels, names_of_groups, others)

    def rows(self, decoding: Decoding, folder: Path) -> list[Row]:
        """As the commands have them. Images in memory are written to `folder`."""
        return [
            with_digest(
                replace(
                    row,
                    label=self.labels.texts[at],
                    is_multilabel=self.labels.is_multilabel,
                    group=self.groups[at] if self.groups else "",
                    fields=self.columns[at],
                )
            )
            for at, row in enumerate(arrays.to_rows(self.images, decoding, folder))
        ]


def images_in(X: Any, usual_column: str | None) -> list[ImageSource]:
    """For prediction. `usual_column` is preferred if `X` is a DataFrame that has it."""
    if not hasattr(X, "columns"):
        return arrays.as_images(X)
    table = _as_table(X)
    given = usual_column if usual_column and table.has(usual_column) else None
    return arrays.as_images(_cells(X, _image_column(table, given)))


def _as_table(frame: Any) -> Table:
    """Its cells as text, so that its columns are told apart as those of a file are."""

    def as_text(row: int, cell: object) -> str:
        if not (isinstance(cell, os.PathLike | set | list | None) or np.isscalar(cell)):
            return "" if str(type(cell).__name__) == "NAType" else f"{_IN_MEMORY}{row}>"
        return "" if cell is None or cell != cell else str(cell)

    header = list(map(str, frame.columns))
    columns = (_cells(frame, column) for column in range(len(header)))
    rows = [
        [as_text(at, cell) for cell in row] for at, row in enumerate(zip(*columns, strict=True))
    ]
    if not rows:
        raise StackfoldError("X holds no images.")
    return Table(Path("X"), header, list(range(len(rows))), rows)


def _cells(frame: Any, column: int) -> list[Any]:
    return list(frame[list(frame.columns)[column]])


def _image_column(table: Table, given: str | None) -> int:
    def is_image(cell: str) -> bool:
        return cell.startswith(_IN_MEMORY) or os.path.isfile(cell)  # noqa: PTH113 (never raises)

    found = 0 if len(table.header) == 1 else table.image_column(given, is_image)
    if found is None:
        raise StackfoldError(
            "X has no column of images. Call it 'image', or name it with "
            "settings={'image_column': NAME}."
        )
    return found


def _names_columns(y: Any, table: Table) -> bool:
    is_list = isinstance(y, list | tuple) and len(y) != len(table.rows)
    return isinstance(y, str) or (is_list and all(isinstance(n, str) and table.has(n) for n in y))


def _label_columns(table: Table, image: int, y: Any, settings: DataSettings) -> list[int]:
    if names := settings.label_column if y is None else [y] if isinstance(y, str) else y:
        return list(dict.fromkeys(map(table.named, names)))
    rows = [Row(str(line), Path(str(line))) for line in table.lines]
    fields = FieldTable.join([(row, "") for row in rows], [[ImageTable("X", table, image, rows)]])
    with suppress(StackfoldError):  # Its advice is for the command line.
        if found := choose_labels(fields, propose_labels(fields, settings, "X"), settings, {}):
            return [table.named(fields[n].header) for n in found.roles.ticks or found.roles.fields]
    raise StackfoldError("X has no column of labels. Call it 'label', or pass its name as y.")
