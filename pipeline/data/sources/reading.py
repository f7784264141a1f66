"""Reads the table of fields by its roles. Nothing is guessed here."""

from collections import Counter
from dataclasses import replace

from ...errors import count, some, unknown_name
from ...settings.data import DataSettings
from ...tasks import Findings
from ...tasks.multilabel import NONE
from ..dataset import TEST, TRAIN, VALIDATION, Row
from ..fields import path_fields
from ..roles import LabelRoles, Meanings, Misfit, Roles, most_held_out
from .field_table import FOLDERS, FieldTable
from .labels import read_findings, spellings
from .names import means_unlabelled, split_mentioned

NO_GROUP_COLUMN = (
    "--group names a column, and the data has no table. To take groups from file names, use "
    "--group-pattern."
)
#: Up to this share of the images may be gaps or slips. More are meant.
STRAY_SHARE = 0.1


def read_rows(table: FieldTable, roles: Roles, settings: DataSettings) -> list[Row]:
    """Every image with its label, split, fold, group and further fields."""
    table, n_rows = table.with_folders(roles.folders), len(table.rows)
    splits = read_splits(table, roles.split)
    labels, reasons = _read_labels(table, roles.labels, splits, settings)
    folds = table[roles.fold].values if roles.fold else [""] * n_rows
    groups = _group_cells(table, settings.group_column)
    used = {*roles.labels.fields, *roles.labels.ticks, *roles.split, roles.fold}
    others = [column for name, column in table.columns.items() if name not in used]
    labelled_by = {"", *(table[name].table for name in (*roles.labels.fields, *roles.labels.ticks))}
    return [
        replace(
            row,
            label=labels[n],
            group=groups[n],
            split=splits[n],
            fold=folds[n],
            skipped=reasons[n],
            fields={column.name: column.values[n] for column in others}
            | path_fields(table.image_folders[n], table.stems[n]),
            is_multilabel=roles.labels.task.has_several,
        )
        for n, row in enumerate(table.rows)
        if table.added_by[n] in labelled_by
    ]


def read_splits(table: FieldTable, fields: Meanings) -> list[str]:
    """Empty for an image of which none of the fields speaks."""
    splits = [""] * len(table.rows)
    for name, meanings in fields.items():
        field = table[name]
        if unknown := [value for value in field.sizes if value not in meanings]:
            held = some(f"{value} ({size:,})" for value, size in field.sizes.items())
            tested = max(field.sizes, key=lambda v: (meanings.get(v) == TEST, -field.sizes[v]))
            raise Misfit(
                f"The split {unknown[0]!r} of {table.rows[field.values.index(unknown[0])].id} is "
                f"none of train, validation and test. {field.table or 'The data'} holds {held}. "
                f'Correct it, name the test set\'s value as in --split-from "{name}={tested}", or '
                "pass --split-from none."
            )
        cells = zip(splits, field.values, table.listed(field), strict=True)
        splits = [most_held_out(s, meanings.get(v, "")) if is_in else s for s, v, is_in in cells]
    return splits


def _read_labels(
    table: FieldTable, roles: LabelRoles, splits: list[str], settings: DataSettings
) -> tuple[list[str], list[str]]:
    """Each image's label, and the reason why one is left out without a warning."""
    findings, task = read_findings(table, roles, splits), roles.task
    spelled = spellings(findings, splits, settings.label_case, task.max_classes)
    first = table[next(iter(roles.ticks or roles.fields))]
    is_level = first.name.startswith(f"{FOLDERS}:")
    new = set(spelled.values()) - set(roles.classes)
    if roles.classes and len(new) == len(set(spelled.values())):
        raise Misfit(f"The data has none of the classes that it had: {some(roles.classes)}.")
    if roles.classes and is_level and (split_like := sorted(filter(split_mentioned, new))):
        raise Misfit(f"The new folder {split_like[0]}/ may be a class or a split.")
    # Roboflow has a column 'Unlabeled', and a folder such as to_label/ may come later.
    suspects = spelled if roles.ticks else new if is_level and roles.classes else ()
    no_classes = set(filter(means_unlabelled, suspects))
    # In one-hot data, the class that an image has settles all the others.
    is_one_hot = settings.task == "auto" and not task.has_several

    def labelled(found: Findings) -> tuple[str, str]:
        present, unknown = ([spelled[name] for name in names] for names in found)
        if no_classes.intersection(present):
            return "", "is marked as unlabelled"
        if unknown and not present and len(set(unknown)) == len(roles.ticks or spelled):
            return "", "has no known label"
        label = task.write(Findings(present, [] if is_one_hot and present else unknown))
        reason = "has several labels" if present[1:] else "has an uncertain label" * bool(unknown)
        return label, "" if label else reason

    labels, reasons = map(
        list, zip(*(labelled(f) if f else ("", "") for f in findings), strict=True)
    )
    hidden = {TEST, VALIDATION} - {s for s, label in zip(splits, labels, strict=True) if label}
    in_use = [n for n, split in enumerate(splits) if split not in hidden]
    # A few images without a class are more likely misplaced than meant, so they get a warning.
    are_many = sum(not labels[n] for n in in_use) > STRAY_SHARE * len(in_use)
    is_listed = table.listed(first)
    for n in (n for n in in_use if not (labels[n] or reasons[n])):
        if first.table and not is_listed[n]:
            reasons[n] = f"not in {first.table}"
        elif are_many and not first.table:
            folder = table.places[n].left_out
            reasons[n] = f"in {folder}/, which is no class" if folder else "without a class"
    return labels, reasons


def _group_cells(table: FieldTable, name: str | None) -> list[str]:
    if not name:
        return [""] * len(table.rows)
    if not (columns := table.columns_called(name)):
        known = table.columns
        raise Misfit(unknown_name("column", name, known) if known else NO_GROUP_COLUMN)
    return [
        next(filter(None, cells), "") for cells in zip(*(c.values for c in columns), strict=True)
    ]


def summary(rows: list[Row], roles: Roles) -> str:
    """One line that says how the data was read."""
    labelled, task = [row for row in rows if row.label and not row.skipped], roles.labels.task
    classes = task.classes_in(row.label for row in labelled)
    line = f"Read {describe_labels(len(labelled), classes, roles.labels.source)}"
    if task.has_several:
        n_without = sum(row.label == NONE for row in labelled)
        line += f", as multi-label data ({count(n_without, 'image')} with no label present)"
    splits = Counter(row.split or TRAIN for row in labelled)
    if roles.split:
        sizes = [f"{splits[s]:,} {s}" for s in (TRAIN, VALIDATION, TEST) if splits[s]]
        line += f"; split from {roles.split_source} ({', '.join(sizes)})"
    if skipped := Counter(row.skipped for row in rows if row.skipped):
        line += f"; left out {some((f'{n:,} ({why})' for why, n in skipped.items()), 3)}"
    return f"{line}."


def describe_labels(n_images: int, classes: tuple[str, ...], source: str) -> str:
    names = f"{count(len(classes), 'class', 'classes')} ({some(classes, 4)})"
    return f"{count(n_images, 'image')} in {names} from {source}"
