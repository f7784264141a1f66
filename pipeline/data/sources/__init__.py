"""Reads the images that `--data`, or the arguments of `predict`, stand for.

`listing` lists a source, `field_table` makes one table of it, `guessing` gives its fields their
roles, and `reading` reads by those.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from ...errors import StackfoldError, count, some
from ...settings.data import DEMO, IN_MEMORY, TFDS_PREFIX, DataSettings
from ...utils.hashing import file_digest
from ...utils.log import logger
from ...utils.threads import in_threads
from ..dataset import TEST, VALIDATION, Row
from ..fields import STEM
from ..roles import Roles
from .archives import unpack_zip
from .folders import is_image, walk
from .formats import TABLE_SUFFIXES, ZIP, refuse_other_format
from .guessing import Stored, guess_roles
from .guessing.unused import point_out_unused_split
from .labels import merge_listings
from .listing import list_files, open_given_table
from .masks import refuse_masks
from .names import filtered_out, tidy
from .reading import read_rows, summary

DigestOf = Callable[[Path], str]


def data_name(data: str) -> str:
    """What to call a run on this data."""
    if data == DEMO:
        return "demo"
    if data.startswith(TFDS_PREFIX):
        return re.sub(r"[^\w.-]+", "_", data.removeprefix(TFDS_PREFIX))
    path = Path(data)
    return path.name if path.is_dir() else path.stem


def read_data(
    settings: DataSettings,
    unpack_to: Path,
    roles: Roles | None = None,
    stored: Stored | None = None,
    digest_of: DigestOf = file_digest,
    needs_split: bool = True,
) -> tuple[list[Row], Roles]:
    """Every row of the source, with the hash of its file, and the roles by which it was read.

    Without `roles`, they are guessed. Data that does not fit them raises `Misfit`.
    """
    if settings.data == IN_MEMORY:
        raise StackfoldError(
            "This run was fitted from Python, and has no data to read. Pass --data and a new --run."
        )
    files = list_files(settings, unpack_to, roles.image_column if roles else None)
    if roles:
        sets = ([files.open(*table) for table in tables.items()] for tables in roles.tables)
        table = files.joined([list(filter(None, tables)) for tables in sets])
    else:
        table, roles = guess_roles(files, stored or Stored({}, {}))
    rows = read_rows(table, roles, settings)
    rows += [row for row, _ in files.images.values() if row.skipped]
    if settings.masks == "refuse":
        refuse_masks([row for row in rows if row.label])
    rows = list(_with_groups(rows, settings, lambda row: bool(row.label)))
    rows = list(in_threads(partial(with_digest, digest_of=digest_of), rows))
    task, may_leave_out = roles.labels.task, settings.asked_task != "auto"
    # With several labels, a picture may lie in the folder of each.
    by_content = task.has_several and not table.columns.keys() & roles.labels.names
    rows = merge_listings(rows, task, lambda r: (by_content and r.digest) or r.path, may_leave_out)
    logger.info(summary(rows, roles))
    _point_out_a_lone_class(rows)
    has_test_set = any(row.label and row.split == TEST for row in rows)
    if needs_split and not (has_test_set or settings.split_from):
        point_out_unused_split(files, table, roles)
    return rows, roles


def list_labelled(settings: DataSettings, unpack_to: Path) -> list[Row]:
    """The rows of data that belongs to no run."""
    return read_data(settings, unpack_to, needs_split=False)[0]


def list_unlabelled(
    paths: Sequence[Path],
    settings: DataSettings,
    usual_column: str | None = None,
    unpack_to: Path | None = None,
) -> list[Row]:
    return list(each_unlabelled(paths, settings, usual_column, unpack_to))


def each_unlabelled(
    paths: Sequence[Path], settings: DataSettings, usual_column: str | None, unpack_to: Path | None
) -> Iterator[Row]:
    """The images in files, folders and tables. `usual_column` is preferred if a table has it.

    With `unpack_to`, a zip file is unpacked below that, and its images are called 'new.zip/1.jpg'.
    """

    def rows_in(path: Path) -> Iterator[Row]:
        suffix = path.suffix.lower() if path.is_file() else ""
        folder = (
            unpack_zip(path, settings.encoding, unpack_to) if unpack_to and suffix == ZIP else path
        )
        if suffix in TABLE_SUFFIXES:
            _, table, _, rows = open_given_table(path, settings, usual_column)
            column = table.named(settings.group_column) if settings.group_column else None
            for row, group in zip(rows, table.values(column), strict=True):
                if not row.skipped:
                    yield replace(row, group=group)
        elif folder.is_dir():
            for name, file in walk(folder):
                if is_image(file) and not filtered_out(settings, name):
                    yield Row(str(path / name), file)
        else:
            if len(paths) == 1 and suffix:
                refuse_other_format(path)
            yield Row(str(path), path)

    if settings.group_column and not any(p.suffix.lower() in TABLE_SUFFIXES for p in paths):
        raise StackfoldError(
            "--group names a column, and the data has no table. To take groups from file names, "
            "use --group-pattern."
        )
    rows = _with_groups(chain.from_iterable(map(rows_in, paths)), settings, lambda row: True)
    if (first := next(rows, None)) is None:
        raise StackfoldError(f"There are no images in {some(paths)}.")
    return chain([first], rows)


def with_digest(row: Row, digest_of: DigestOf = file_digest) -> Row:
    try:
        return row if row.skipped else replace(row, digest=digest_of(row.path))
    except (OSError, ValueError):
        return row  # Decoding fails too, and gives the reason.


def _point_out_a_lone_class(rows: list[Row]) -> None:
    """Sets for anomaly detection, such as MVTec AD, have their defects in the test set only."""
    classes = {row.label for row in rows if row.label and not row.skipped}
    trained = {row.label for row in rows if row.split not in (TEST, VALIDATION)} & classes
    if len(trained) == 1 < len(classes):
        logger.warning(
            f"The data's training set has only the class '{trained.pop()}'. To learn the others "
            "too, pass --split-from none, which pools the images and splits them anew."
        )


def _with_groups(
    rows: Iterable[Row], settings: DataSettings, is_used: Callable[[Row], bool]
) -> Iterator[Row]:
    if settings.group and settings.group_pattern:
        raise StackfoldError("Pass either --group or --group-pattern, not both.")
    pattern, loose = settings.group_pattern and re.compile(tidy(settings.group_pattern)), []
    for row in rows:
        row = replace(row, group=group_in_name(pattern, row)) if pattern else row
        if (pattern or settings.group_column) and is_used(row) and not row.group:
            loose.append(row.id)
        yield row
    if loose and settings.group_pattern:
        raise StackfoldError(
            f"--group-pattern finds no group in the names of {count(len(loose), 'image')}: "
            f"{some(loose)}. It is a regular expression, such as '^([^_]+)_' for p17_left.jpg."
        )
    if loose and settings.group_column:
        logger.warning(
            f"No group for {count(len(loose), 'row')}, so each stands alone: {some(loose)}."
        )


def group_in_name(pattern: re.Pattern[str], row: Row) -> str:
    # An image from a Parquet file goes by the name that was stored with it.
    name = row.fields.get(STEM, tidy(row.path.stem)) + row.path.suffix
    match = pattern.search(name) or pattern.search(tidy(row.id).replace("\\", "/"))
    return "/".join(match.groups("") or [match[0]]) if match else ""
