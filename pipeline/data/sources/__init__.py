"""Lists the images that `--data`, or the arguments of `predict`, stand for."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ...errors import StackfoldError, count, some
from ...settings.data import DEMO, IN_MEMORY, TFDS_PREFIX, DataSettings
from ...utils.hashing import file_digest
from ...utils.log import logger
from ...utils.threads import in_threads
from ..dataset import Row
from .demo import read_demo
from .folders import image_files, read_folder
from .grids import TABLE_SUFFIXES
from .labels import refuse_multi_label, unify_labels
from .names import filtered_out, tidy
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
    """Every row of the source, with its class, its group and the hash of its file."""
    if settings.data == IN_MEMORY:
        raise StackfoldError(
            "This run was fitted from Python, and has no data to read. Pass --data and a new --run."
        )
    path = Path(settings.data)
    is_named = settings.data == DEMO or settings.data.startswith(TFDS_PREFIX)
    if not (is_named or path.exists()):
        raise StackfoldError(f"{path} does not exist. --data takes a folder, a table or tfds:NAME.")
    is_table = not is_named and path.is_file()
    if settings.group_column and not is_table:
        raise StackfoldError(
            "--group names a column, and the data is not a table. To take groups from file names, "
            "use --group-pattern."
        )

    if is_named:
        name = settings.data.removeprefix(TFDS_PREFIX)
        rows = (
            read_demo() if settings.data == DEMO else read_tfds(name, settings.tfds_dir, unpack_to)
        )
        rows = [replace(row, skipped=filtered_out(settings, row.id)) for row in rows]
    else:
        rows = read_table(path, settings) if is_table else read_folder(path, settings)
    rows = unify_labels(rows, settings.label_case)
    if is_table:
        refuse_multi_label(rows)
    return list(in_threads(with_digest, _with_groups(rows, settings)))


def list_unlabelled(
    paths: Sequence[Path], settings: DataSettings, usual_column: str | None = None
) -> list[Row]:
    rows = []
    for path in paths:
        if path.is_dir():
            rows += [
                Row(str(file), file)
                for file in image_files(path)
                if not filtered_out(settings, file.relative_to(path).as_posix())
            ]
        elif path.suffix.lower() in TABLE_SUFFIXES and path.is_file():
            rows += [row for row in read_images(path, settings, usual_column) if not row.skipped]
        else:
            rows.append(Row(str(path), path))
    if not rows:
        raise StackfoldError(f"There are no images in {some(paths)}.")
    return rows


def with_digest(row: Row) -> Row:
    try:
        return row if row.skipped else replace(row, digest=file_digest(row.path))
    except (OSError, ValueError):
        return row  # Decoding fails too, and gives the reason.


def _with_groups(rows: list[Row], settings: DataSettings) -> list[Row]:
    if settings.group and settings.group_pattern:
        raise StackfoldError("Pass either --group or --group-pattern, not both.")
    if settings.group_pattern:
        pattern = re.compile(tidy(settings.group_pattern))
        rows = [replace(row, group=_group_in_name(pattern, row)) for row in rows]
    loose = [row.id for row in rows if row.label and not row.skipped and not row.group]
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


def _group_in_name(pattern: re.Pattern[str], row: Row) -> str:
    match = pattern.search(tidy(row.path.name)) or pattern.search(tidy(row.id).replace("\\", "/"))
    return "/".join(match.groups("") or [match[0]]) if match else ""
