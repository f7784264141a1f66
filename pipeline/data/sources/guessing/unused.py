"""Points out a split that the roles do not use, as one that was added after they were decided."""

from collections.abc import Iterator

from ....utils.log import logger
from ...dataset import TEST, VALIDATION
from ...roles import Roles
from ..field_table import FOLDERS, FieldTable
from ..formats import TABLE_SUFFIXES, is_other_format
from ..listing import Files
from ..names import filtered_out, split_named, split_of_table
from .splits import is_everyday_valid, split_values


def point_out_unused_split(files: Files, table: FieldTable, roles: Roles) -> None:
    if found := next(_unused_splits(files, table, roles), None):
        where, remedy = found
        logger.warning(f"The run takes no split from {where}. If that is your own, {remedy}.")


def _unused_splits(files: Files, table: FieldTable, roles: Roles) -> Iterator[tuple[str, str]]:
    for name, column in table.columns.items():
        is_free = name not in (*roles.split, *roles.labels.names) and not is_everyday_valid(column)
        if is_free and {TEST, VALIDATION} & {*(split_values(column) or {}).values()}:
            yield f"{column} of {column.table}", f'pass --split-from "{name}"'
    for value in table[roles.fold].sizes if roles.fold else ():
        if split_named(value) == TEST:
            yield f"the fold '{value}'", f'pass --split-from "{roles.fold}={value}"'
    used = {table.columns[name].table if name in table.columns else name for name in roles.split}
    used = {name for first in used & table.tables.keys() for name in table.tables[first].sizes}
    used |= {given.name for given in files.given}
    without_include = files.settings.model_copy(update={"include": ()})
    for name, path in files.others.items():
        is_table = path.suffix.lower() in TABLE_SUFFIXES
        is_test = is_table and split_of_table(path.name) == TEST
        may_be_split = "split" in path.stem.lower() and (is_table or is_other_format(path))
        if not (is_test or may_be_split) or name in used or filtered_out(without_include, name):
            continue
        if is_test:
            data = f'--data "{files.root}" ' if files.given else ""
            yield name, f'pass {data}--split-from "{name}"'
        else:
            yield name, "give each image its split in a table's column 'split'"
    folders = {name for folder in set(table.image_folders) for name in folder}
    splits = set(map(split_named, folders.difference(roles.labels.classes))) - {""}
    if len(splits) > 1 and not roles.split:
        yield "the folders", f"pass --split-from {FOLDERS}"
