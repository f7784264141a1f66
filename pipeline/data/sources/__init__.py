"""Lists the images that `--data`, or the arguments of `predict`, stand for."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from ...errors import StackfoldError, count, some
from ...settings.data import DEMO, IN_MEMORY, TFDS_PREFIX, DataSettings
from ...utils.hashing import file_digest
from ...utils.log import logger
from ...utils.threads import in_threads
from ..dataset import TEST, TRAIN, VALIDATION, Row
from ..fields import path_fields
from ..images.decode import IMAGE_SUFFIXES
from . import parquet
from .archives import unpack_zip
from .demo import read_demo
from .folders import Listing, image_files
from .formats import PARQUET, TABLE_SUFFIXES, ZIP, refuse_other_format
from .label_sets import merge_listings, settle_task
from .labels import unify_labels
from .layouts import NO_GROUP_COLUMN, read_folder
from .masks import refuse_masks
from .names import filtered_out, split_named, tidy
from .readings import Fit, Reading
from .split_names import with_split_of_names
from .tables import read_images, read_table
from .tfds import read_tfds


def data_name(data: str) -> str:
    """What to call a run on this data."""
    if data == DEMO:
        return "demo"
    if data.startswith(TFDS_PREFIX):
        return re.sub(r"[^\w.-]+", "_", data.removeprefix(TFDS_PREFIX))
    path = Path(data)
    return path.name if path.is_dir() else path.stem


def list_labelled(settings: DataSettings, unpack_to: Path) -> list[Row]:
    """Every row of the source, with its class, its group and the hash of its file.

    Images that come packed in a zip, Parquet or TFDS file are unpacked below `unpack_to`.
    """
    if settings.data == IN_MEMORY:
        raise StackfoldError(
            "This run was fitted from Python, and has no data to read. Pass --data and a new --run."
        )
    is_named = settings.data == DEMO or settings.data.startswith(TFDS_PREFIX)
    reading = _read_named(settings, unpack_to) if is_named else _read_path(settings, unpack_to)
    rows = settle_task(reading.rows, settings.asked_task, reading.is_from_table)
    rows = unify_labels(rows, settings.label_case)
    if reading.is_from_table:
        rows = merge_listings(rows, settings.asked_task, lambda row: row.path)
    if settings.ignores_split:
        rows = _without_split(rows)
    if settings.masks == "refuse":
        refuse_masks([row for row in rows if row.label and not row.skipped])
    rows = _with_groups(rows, settings, lambda row: bool(row.label) and not row.skipped)
    logger.info(replace(reading, rows=rows).summary())
    _point_out_a_lone_class(rows)
    rows = list(in_threads(with_digest, _with_path_fields(rows, unpack_to)))
    if settings.task == "multilabel" and not reading.is_from_table:
        # An image with two labels lies in both folders.
        return merge_listings(rows, settings.task, lambda row: row.digest or row.path)
    return rows


def list_unlabelled(
    paths: Sequence[Path],
    settings: DataSettings,
    usual_column: str | None = None,
    unpack_to: Path | None = None,
) -> list[Row]:
    """The images in files, folders and tables. `usual_column` is preferred if a table has it.

    With `unpack_to`, a zip file is unpacked below that, and its images are called 'new.zip/1.jpg'.
    """
    rows = []
    for path in paths:
        folder = path
        if unpack_to and path.suffix.lower() == ZIP and path.is_file():
            folder = unpack_zip(path, settings.encoding, unpack_to)
        if folder.is_dir():
            files = {file.relative_to(folder): file for file in image_files(folder)}
            rows += [
                Row(str(path / name), file)
                for name, file in files.items()
                if not filtered_out(settings, name.as_posix())
            ]
        elif path.suffix.lower() in TABLE_SUFFIXES and path.is_file():
            rows += [row for row in read_images(path, settings, usual_column) if not row.skipped]
        else:
            if len(paths) == 1 and path.is_file():
                refuse_other_format(path)
            rows.append(Row(str(path), path))
    if not rows:
        raise StackfoldError(f"There are no images in {some(paths)}.")
    if settings.group_column and not any(row.group for row in rows):
        raise StackfoldError(NO_GROUP_COLUMN)
    return _with_groups(rows, settings, lambda row: True)


def with_digest(row: Row) -> Row:
    try:
        return row if row.skipped else replace(row, digest=file_digest(row.path))
    except (OSError, ValueError):
        return row  # Decoding fails too, and gives the reason.


def _read_named(settings: DataSettings, unpack_to: Path) -> Reading:
    if settings.group_column:
        raise StackfoldError(NO_GROUP_COLUMN)
    name = settings.data.removeprefix(TFDS_PREFIX)
    rows = read_demo() if settings.data == DEMO else read_tfds(name, settings.tfds_dir, unpack_to)
    rows = [replace(row, skipped=row.skipped or filtered_out(settings, row.id)) for row in rows]
    return Reading(name, settings.data, Fit.GOOD, rows, split_source="the set")


def _read_path(settings: DataSettings, unpack_to: Path) -> Reading:
    path = Path(settings.data)
    if not path.exists():
        raise StackfoldError(
            f"{path} does not exist. --data takes a folder, a table, a zip file or tfds:NAME."
        )
    if path.is_dir():
        listing = Listing.of(path)
    elif path.suffix.lower() == ZIP:
        listing = Listing.of(unpack_zip(path, settings.encoding, unpack_to))
    elif path.suffix.lower() in PARQUET and parquet.file_column(path):
        listing = Listing(path.parent, {}, {path.name: path})
    elif path.suffix.lower() in IMAGE_SUFFIXES:
        raise StackfoldError(f"{path} is a single image. Pass its folder, or a table of images.")
    else:
        return with_split_of_names(read_table(path, settings), settings)
    tables = {name: p for name, p in listing.others.items() if p.suffix.lower() in PARQUET}
    if not listing.images and (
        packed := {n: p for n, p in tables.items() if parquet.file_column(p)}
    ):
        listing = Listing.of(parquet.unpack(packed, unpack_to))
    return with_split_of_names(read_folder(listing, settings), settings)


def _with_path_fields(rows: list[Row], unpack_to: Path) -> list[Row]:
    n_shared = len(os.path.commonprefix([row.path.parts[:-1] for row in rows]))  # noqa: RUF071

    def fields(row: Row) -> dict[str, str]:
        if row.path.is_relative_to(unpack_to) and not row.path.suffix:
            return {}
        folders = [f for f in row.path.parts[n_shared:-1] if f != row.label and not split_named(f)]
        return path_fields(folders, tidy(row.path.stem))

    return [replace(row, fields={**row.fields, **fields(row)}) for row in rows]


def _without_split(rows: list[Row]) -> list[Row]:
    hidden = {TEST, VALIDATION} - {row.split for row in rows if row.label}
    return [row if row.split in hidden else replace(row, split="") for row in rows]


def _point_out_a_lone_class(rows: list[Row]) -> None:
    """Sets for anomaly detection, such as MVTec AD, have their defects in the test set only."""
    classes = {row.label for row in rows if row.label and not row.skipped}
    trained = {row.label for row in rows if row.split == TRAIN and row.label in classes}
    if len(trained) == 1 < len(classes):
        logger.warning(
            f"The data's training set has only the class '{trained.pop()}'. To learn the others "
            "too, pass --split-from none, which pools the images and splits them anew."
        )


def _with_groups(
    rows: list[Row], settings: DataSettings, is_used: Callable[[Row], bool]
) -> list[Row]:
    if settings.group and settings.group_pattern:
        raise StackfoldError("Pass either --group or --group-pattern, not both.")
    if settings.group_pattern:
        pattern = re.compile(tidy(settings.group_pattern))
        rows = [replace(row, group=group_in_name(pattern, row)) for row in rows]
    loose = [row.id for row in rows if is_used(row) and not row.group]
    if loose and settings.group_pattern:
        raise StackfoldError(
            f"--group-pattern finds no group in the names of {count(len(loose), 'image')}: "
            f"{some(loose)}. It is a regular expression, such as '^([^_]+)_' for p17_left.jpg."
        )
    if loose and settings.group_column:
        logger.warning(
            f"No group for {count(len(loose), 'row')}, so each stands alone: {some(loose)}."
        )
    return rows


def group_in_name(pattern: re.Pattern[str], row: Row) -> str:
    match = pattern.search(tidy(row.path.name)) or pattern.search(tidy(row.id).replace("\\", "/"))
    return "/".join(match.groups("") or [match[0]]) if match else ""
