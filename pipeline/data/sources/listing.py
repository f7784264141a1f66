"""The readers. Each lists a source's images and tables, and gives no field a role."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from ...errors import StackfoldError
from ...settings.data import DEMO, TFDS_PREFIX, DataSettings
from ..dataset import Row
from ..images.decode import IMAGE_SUFFIXES
from . import parquet
from .archives import unpack_zip
from .columns import Table, as_table, read_cells, with_leading_labels, with_split_by_number
from .demo import read_demo
from .field_table import FieldTable, ImageTable
from .folders import is_image, is_own_folder, walk
from .formats import PARQUET, ZIP
from .locate import ImageFinder
from .names import filtered_out, split_named, split_of_table
from .tfds import read_tfds

# Beside Parquet files that hold the images, this many may only be a README's figures.
_MOST_FIGURES = 10


@dataclass(frozen=True)
class Files:
    """All that a source holds."""

    settings: DataSettings
    root: Path
    #: The row of each image, and its path as its owner gave it, with '/' between the folders.
    images: dict[Path, tuple[Row, str]]
    #: The other files by name: all that lie in a folder, or those beside a table.
    others: dict[str, Path] = field(default_factory=dict)
    #: The tables that are the data itself. A folder has none.
    given: list[ImageTable] = field(default_factory=list)

    @cached_property
    def finder(self) -> ImageFinder:
        is_elsewhere = self.settings.images and not self.given
        listed = [(name or row.id, path) for path, (row, name) in self.images.items()]
        return ImageFinder(self.root, self.settings, None if is_elsewhere else listed)

    def open(self, name: str, image_column: str | None = None) -> ImageTable | None:
        """Another file as a table of the images, under their own ids. None if it is no such."""
        without_include = self.settings.model_copy(update={"include": ()})
        if name not in self.others or filtered_out(without_include, name):
            return None
        found = open_image_table(name, self.others[name], self.finder, self.settings, image_column)
        return found and found._replace(rows=list(map(self._own_row, found.rows)))

    def joined(self, sets: Sequence[Sequence[ImageTable]]) -> FieldTable:
        """The table of the images that the user's patterns keep."""

        def kept(found: ImageTable) -> ImageTable:
            lines = [n for n, row in enumerate(found.rows) if not row.skipped]
            return found._replace(
                table=found.table.take(lines), rows=[found.rows[n] for n in lines]
            )

        images = [image for image in self.images.values() if not image[0].skipped]
        every_set = filter(None, [self.given, *sets])
        return FieldTable.join(images, [list(map(kept, tables)) for tables in every_set])

    def _own_row(self, row: Row) -> Row:
        if known := self.images.get(row.path) or self.images.get(Path(os.path.normpath(row.path))):
            return known[0]
        if row.path.is_relative_to(self.finder.searched):
            return replace(row, id=row.path.relative_to(self.finder.searched).as_posix())
        return row


def list_files(settings: DataSettings, unpack_to: Path, image_column: str | None) -> Files:
    """Images that come packed in a zip, Parquet or TFDS file are unpacked below `unpack_to`."""
    path = Path(settings.data)
    if settings.data == DEMO:
        return _of_rows(read_demo(), settings, are_named=True)
    if settings.data.startswith(TFDS_PREFIX):
        rows = read_tfds(settings.data.removeprefix(TFDS_PREFIX), settings.tfds_dir, unpack_to)
        return _of_rows(rows, settings, are_named=False)
    if not path.exists():
        raise StackfoldError(
            f"{path} does not exist. --data takes a folder, a table, a zip file or tfds:NAME."
        )
    if path.is_dir():
        return _of_folder(path, settings, unpack_to)
    if path.suffix.lower() == ZIP:
        return _of_folder(unpack_zip(path, settings.encoding, unpack_to), settings, unpack_to)
    if path.suffix.lower() in IMAGE_SUFFIXES:
        raise StackfoldError(f"{path} is a single image. Pass its folder, or a table of images.")
    if path.suffix.lower() in PARQUET and parquet.file_column(path):
        return _of_shards({path.name: path}, path.parent, settings, unpack_to)
    return _of_table(path, settings, image_column)


def open_image_table(
    name: str, path: Path, finder: ImageFinder, settings: DataSettings, image_column: str | None
) -> ImageTable | None:
    """`image_column` is preferred if the table has it. None if the table names no image."""
    wanted = settings.image_column or image_column
    grid, header = read_cells(path, settings.model_copy(update={"image_column": wanted}))
    # Where images are found without a search, no other cell is worth one.
    is_found = partial(finder.is_near, beside=path.parent)
    if not any(is_found(cell) for _, cells in grid[:: 1 + len(grid) // 20] for cell in cells):
        is_found = partial(finder.knows, beside=path.parent)
    table = as_table(path, grid, header, is_found)
    table = with_leading_labels(table, partial(finder.ends_a_path, beside=path.parent))
    image = table.image_column(wanted if wanted and table.has(wanted) else None, is_found)
    sample = table.values(image)[:: 1 + len(table.rows) // 2000]
    if image is None or not any(finder.knows(cell, path.parent) for cell in sample):
        return None
    table.refuse_swallowed_lines(image)
    if image == 1 and not table.has_header:
        table = with_split_by_number(table, settings)
    rows = []
    for line, cells in zip(table.lines, table.rows, strict=True):
        # The row's likely split tells train/1.jpg from test/1.jpg.
        splits = (*map(split_named, filter(str.isalpha, cells)), split_of_table(name))
        cell = cells[image] or f"(line {line})"
        file = cells[image] and finder.find(cell, path.parent, splits)
        file = file or finder.searched / cell.replace("\\", "/")
        rows.append(Row(cell, file, skipped=finder.skipped(cell, file)))
    return ImageTable(name, table, image, rows)


def open_given_table(path: Path, settings: DataSettings, image_column: str | None) -> ImageTable:
    """The table that the user names, which must name images. Its ids are its own cells."""
    finder = ImageFinder(path.parent, settings)
    found = open_image_table(path.name, path, finder, settings, image_column)
    if found and (not settings.image_column or found.table.has(settings.image_column)):
        return found
    table = as_table(path, *read_cells(path, settings), lambda cell: False)
    if (image := table.image_column(settings.image_column, lambda cell: False)) is None:
        raise table.missing("image")
    advice = "Check that folder" if settings.images else "Pass --images with their folder"
    raise StackfoldError(
        f"None of the images in the column '{table.header[image]}' of {path}, such as "
        f"'{table.rows[0][image]}', is anywhere under {finder.searched.absolute()}. {advice}, or "
        "name another column with --image-column."
    )


def _of_folder(root: Path, settings: DataSettings, unpack_to: Path) -> Files:
    files = Files(settings, root, {})
    for name, path in walk(root):
        if is_image(path):
            files.images[path] = Row(name, path, skipped=filtered_out(settings, name)), name
        else:
            files.others[name] = path
    if len(files.images) <= _MOST_FIGURES:
        tables = {n: p for n, p in files.others.items() if p.suffix.lower() in PARQUET}
        if shards := {name: path for name, path in tables.items() if parquet.file_column(path)}:
            return _of_shards(shards, root, settings, unpack_to)
    return files


def _of_table(path: Path, settings: DataSettings, image_column: str | None) -> Files:
    given = open_given_table(path, settings, image_column)
    root = Path(settings.images or path.parent)
    outside = {row.path for row in given.rows if not row.path.is_relative_to(root)}
    n_shared = len(os.path.commonprefix([file.parts[:-1] for file in outside]))  # noqa: RUF071
    images: dict[Path, tuple[Row, str]] = {}
    for row in given.rows:
        parts = row.path.parts[n_shared if row.path in outside else len(root.parts) :]
        images.setdefault(row.path, (row, "/".join(parts)))
    beside = {other.name: other for other in sorted(path.parent.iterdir()) if other != path}
    return Files(settings, path.parent, images, {} if is_own_folder(beside) else beside, [given])


def _of_shards(shards: dict[str, Path], root: Path, settings: DataSettings, to: Path) -> Files:
    folder, files = parquet.unpack(shards, to), Files(settings, root, {})
    for name, path in shards.items():
        table = as_table(path, *read_cells(path, settings), lambda cell: False)
        image, rows = table.named(parquet.file_column(path) or ""), []
        for line, stored in zip(table.lines, table.values(image), strict=True):
            own = parquet.unpacked_name(name, line - 1)
            # A row without bytes points to a file, as in any other table.
            file = folder / own if (folder / own).exists() else path.parent / (stored or own)
            rows.append(Row(own, file, skipped=filtered_out(settings, own, stored)))
            files.images[file] = rows[-1], stored.replace("\\", "/")
        files.given.append(ImageTable(name, table, image, rows))
    return files


def _of_rows(listed: list[Row], settings: DataSettings, are_named: bool) -> Files:
    cells = [[row.id, row.label, row.split] for row in listed]
    table = Table(Path(settings.data), ["image", "label", "split"], list(range(len(cells))), cells)
    rows = [Row(row.id, row.path, skipped=filtered_out(settings, row.id)) for row in listed]
    images = {row.path: (row, row.id if are_named else "") for row in rows}
    return Files(settings, Path(), images, given=[ImageTable(settings.data, table, 0, rows)])
