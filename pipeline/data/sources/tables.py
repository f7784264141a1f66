"""Reads a table of images, with their labels, groups, splits and folds."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ...errors import StackfoldError, some
from ...settings.data import DataSettings
from ...utils.log import logger
from ..dataset import TEST, TRAIN, VALIDATION, Row
from .columns import Table, open_table
from .label_columns import LabelColumns, evident_labels, remaining_labels
from .labels import without_filler_labels
from .lists import with_leading_labels
from .locate import ImageFinder
from .names import split_mentioned
from .places import Tree, folder_of
from .readings import FOLDERS, NAMES, Fit, Reading
from .split_columns import holds_split_words, may_hold_split, read_splits, split_columns


@dataclass(frozen=True)
class ImageTable:
    """A table with the use of each column worked out."""

    table: Table
    image: int
    labels: LabelColumns | None
    splits: list[int]
    #: The value that marks the test set, if the user gave one.
    tested: str
    fold: int | None
    group: int | None
    #: Why it is unclear which column has the labels.
    problem: StackfoldError | None

    @classmethod
    def of(cls, table: Table, image: int, settings: DataSettings) -> "ImageTable":
        """The columns that the settings name are used where the table has them."""

        def if_present(name: str | None) -> int | None:
            return table.named(name) if name and table.has(name) else None

        fold, group = table.find("fold"), if_present(settings.group_column)
        if fold is not None and holds_split_words(table, fold):
            fold = None
        table.refuse_swallowed_lines(image, fold, group)
        split_name, _, tested = (settings.split_from or "").partition("=")
        split = None if settings.ignores_split else if_present(split_name)
        used = {column for column in (image, fold, group, split) if column is not None}
        labels, problem = None, None
        try:
            labels = evident_labels(table, settings, used)
        except StackfoldError as error:
            problem = error
        taken = {*used, *(labels.columns if labels else ())}
        splits = split_columns(table, taken) if split is None else [split]
        if not (labels or problem):
            labels = remaining_labels(table, image, {*used, *splits})
        is_other_wanted = (
            split_name and split is None and not split_name.endswith(table.path.suffix)
        )
        if settings.ignores_split or is_other_wanted:
            splits = []
        return cls(table, image, labels, splits, tested, fold, group, problem)

    @property
    def split_source(self) -> str:
        return " and ".join(f"the column '{self.table.header[c]}'" for c in self.splits)

    def rows(self, finder: ImageFinder, usual_split: str = "") -> list[Row]:
        """Every row without its label. `usual_split` is for those to which no column gives one."""
        table = self.table
        splits = [s or usual_split for s in read_splits(table, self.splits, self.tested)]
        others = self.other_columns()
        return [
            replace(
                row,
                group="" if self.group is None else cells[self.group],
                fold="" if self.fold is None else cells[self.fold],
                fields={table.header[column]: cells[column] for column in others},
            )
            for row, cells in zip(
                image_rows(table, self.image, finder, splits), table.rows, strict=True
            )
        ]

    def labelled(self, rows: list[Row], settings: DataSettings) -> list[Row]:
        if not self.labels:
            raise self.problem or self.table.missing("label")
        if self.labels.are_flags and settings.task == "auto" and not settings.label_column:
            self.labels.refuse_stray_column()
        return [
            replace(row, label=label, is_multilabel=self.labels.are_flags)
            for row, label in zip(rows, self.labels.read(), strict=True)
        ]

    def other_columns(self) -> list[int]:
        """The group's column is among them, so that a run learns its name."""
        labels = self.labels.columns if self.labels else ()
        used = {self.image, self.fold, *self.splits, *labels}
        return [c for c, name in enumerate(self.table.header) if name and c not in used]

    def mention_possible_split(self) -> None:
        """For a table in which no split was found, since a name need not tell."""
        table = self.table
        if found := [column for column in self.other_columns() if may_hold_split(table, column)]:
            values = sorted(table.distinct(found[0]), reverse=True)
            rarest = min(values, key=table.values(found[0]).count)
            names = [table.header[column] for column in found]
            logger.info(
                f"{table.path.name} seems to have no split. If a column ({some(names)}) marks "
                f'your test set, name it as in --split-from "{names[0]}={rarest}".'
            )


def read_table(path: Path, settings: DataSettings) -> Reading:
    """The table that --data names. Its ids are the cells of its image column."""
    finder = ImageFinder(path.parent, settings)
    table, image = _open_with_images(path, settings, finder)
    names_a_column = not (settings.ignores_split or settings.split_from in (FOLDERS, NAMES))
    split_name = (settings.split_from or "").partition("=")[0] if names_a_column else None
    for name in filter(None, (settings.group_column, split_name)):
        table.named(name)
    described = ImageTable.of(table, image, settings)
    rows = without_filler_labels(described.labelled(described.rows(finder), settings))
    _refuse_if_none_is_found(rows, table, image, settings, finder)
    if described.splits:
        rows = with_test_folder(rows)
    elif not settings.ignores_split:
        rows = with_split_of_folders(rows)
        if not any(row.split for row in rows):
            described.mention_possible_split()
            _mention_other_splits(path)
    source = f"{described.labels} of {path.name}"
    split_source = described.split_source or "the folders"
    return Reading(path.name, source, Fit.GOOD, rows, split_source=split_source, is_from_table=True)


def read_images(path: Path, settings: DataSettings, trained_on: str | None) -> list[Row]:
    """For prediction: the images and any groups. `trained_on` is the likeliest image column."""
    finder = ImageFinder(path.parent, settings)
    table, image = _open_with_images(path, settings, finder, trained_on)
    splits = [split_mentioned(path.stem)] * len(table.rows)
    groups = table.values(table.named(settings.group_column) if settings.group_column else None)
    listed = zip(image_rows(table, image, finder, splits), groups, strict=True)
    rows = [replace(row, split="", group=group) for row, group in listed]
    _refuse_if_none_is_found(rows, table, image, settings, finder)
    return rows


def image_rows(table: Table, column: int, finder: ImageFinder, splits: list[str]) -> list[Row]:
    """A file that is not found keeps the path that it would have had."""
    beside, of_table = table.path.parent, split_mentioned(table.path.stem)
    rows = []
    for line, name, split in zip(table.lines, table.values(column), splits, strict=True):
        path = finder.find(name, beside, [split, of_table]) if name else None
        name = name or f"(line {line})"
        path = path or finder.searched / name.replace("\\", "/")
        rows.append(Row(name, path, split=split, skipped=finder.skipped(name, path)))
    return rows


def with_split_of_folders(rows: list[Row]) -> list[Row]:
    """For a table that has no split, while its images lie in train/ and test/."""
    splits = _splits_of_folders(rows)
    if TRAIN not in splits or not set(splits) - {"", TRAIN}:
        return rows
    return [replace(row, split=split) for row, split in zip(rows, splits, strict=True)]


def with_test_folder(rows: list[Row]) -> list[Row]:
    """A column that only picks validation images from train/ leaves test/ the test set."""
    if {row.split for row in rows} - {"", TRAIN} != {VALIDATION}:
        return rows
    placed = list(zip(rows, _splits_of_folders(rows), strict=True))
    if any(row.split == VALIDATION and folder == TEST for row, folder in placed):
        return rows
    return [replace(row, split=TEST) if folder == TEST else row for row, folder in placed]


def _splits_of_folders(rows: list[Row]) -> list[str]:
    names = [row.path.as_posix() for row in rows]
    places = Tree(names).places()
    return [places[folder_of(name)].split for name in names]


def _open_with_images(
    path: Path, settings: DataSettings, finder: ImageFinder, usual_column: str | None = None
) -> tuple[Table, int]:
    is_image = partial(finder.knows, beside=path.parent)
    given = settings.image_column
    table = open_table(
        path, settings.model_copy(update={"image_column": given or usual_column}), is_image
    )
    table = with_leading_labels(table, finder)
    if usual_column and not given and table.has(usual_column):
        given = usual_column
    image = table.image_column(given, is_image)
    if image is None:
        raise table.missing("image")
    table.refuse_swallowed_lines(image)
    return table, image


def _refuse_if_none_is_found(
    rows: list[Row], table: Table, image: int, settings: DataSettings, finder: ImageFinder
) -> None:
    if not any(finder.knows(row.id, table.path.parent) for row in rows):
        advice = "Check that folder" if settings.images else "Pass --images with their folder"
        if not settings.image_column and len(table.header) > 2:
            advice += ", or name another column with --image-column"
        raise StackfoldError(
            f"None of the images in the column '{table.header[image]}' of {table.path}, such as "
            f"'{rows[0].id}', is anywhere under {finder.searched.absolute()}. {advice}."
        )


def _mention_other_splits(path: Path) -> None:
    if split_mentioned(path.stem) == TRAIN:
        siblings = sorted(other for other in path.parent.iterdir() if other.suffix == path.suffix)
        if others := [p.name for p in siblings if split_mentioned(p.stem) not in ("", TRAIN)]:
            logger.info(
                f"The split in {some(others)} is not used. To use it, pass the folder as --data."
            )
