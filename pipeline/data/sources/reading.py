"""Reads the table of fields by its roles. Nothing is guessed here."""

from collections import Counter
from dataclasses import replace
from itertools import filterfalse

from ...errors import count, some
from ...settings.data import DataSettings
from ...tasks import Findings
from ...tasks.multilabel import NONE
from ..dataset import TEST, TRAIN, VALIDATION, Row
from ..fields import path_fields
from ..roles import LabelRoles, Meanings, Misfit, Roles, most_held_out
from .field_table import Cells, FieldTable
from .labels import read_findings, spellings
from .names import means_unlabelled, split_mentioned

#: Up to this share of the images may be gaps or slips. More are meant.
STRAY_SHARE = 0.1


def read_rows(table: FieldTable, roles: Roles, settings: DataSettings) -> list[Row]:
    """Every image with its label, split, fold, group and further fields."""
    table = table.with_folders(roles.folders)
    splits = read_splits(table, roles.split)
    labels, reasons = _read_labels(table, roles.labels, splits, settings)
    reasons = _explain_unlabelled(table, roles.labels, labels, splits) | reasons
    folds = table[roles.fold].cells if roles.fold else {}
    groups = Cells()
    for column in table.columns_called(settings.group_column) if settings.group_column else ():
        groups = column.read_as({}) | groups
    used = {*roles.labels.names, *roles.split, roles.fold}
    others = [column for name, column in table.columns.items() if name not in used]
    labelled_by = {None, *(table[name].table for name in roles.labels.names)}
    return [
        replace(
            row,
            label=labels.get(n, ""),
            group=groups.get(n, ""),
            split=splits.get(n, ""),
            fold=folds.get(n, ""),
            skipped=reasons.get(n, ""),
            fields={column.name: column.cells[n] for column in others if n in column.cells}
            | path_fields(table.image_folders[n], table.stems[n]),
            is_multilabel=roles.labels.task.has_several,
        )
        for n, row in enumerate(table.rows)
        if table.added_by.get(n) in labelled_by
    ]


def read_splits(table: FieldTable, fields: Meanings) -> Cells:
    splits = Cells()
    for name, meanings in fields.items():
        field = table[name]
        for n, split in field.read_as(meanings).items():
            if field.cells[n] not in meanings:
                held = some(f"{value} ({size:,})" for value, size in field.sizes.items())
                tested = max(field.sizes, key=lambda v: (meanings.get(v) == TEST, -field.sizes[v]))
                raise Misfit(
                    f"The split {split!r} of {table.rows[n].id} is none of train, validation and "
                    f"test, and {field} holds {held}. Correct it, name the test set's value as in "
                    f'--split-from "{name}={tested}", or pass --split-from none.'
                )
            splits[n] = most_held_out(split, splits.get(n, ""))
    return splits


def _read_labels(
    table: FieldTable, roles: LabelRoles, splits: Cells, settings: DataSettings
) -> tuple[Cells, Cells]:
    """The labels, and the reasons why what is said of other images makes none."""
    findings, task = read_findings(table, roles, splits), roles.task
    spelled = spellings(findings, splits, settings.label_case, task.max_classes)
    if roles.classes and spelled.keys().isdisjoint(roles.classes):
        raise Misfit(f"The data has none of the classes that it had: {some(roles.classes)}.")
    is_column = table[roles.names[0]].table
    new = [] if is_column else sorted(spelled.keys() - set(roles.classes))
    if split_like := list(filter(split_mentioned, new)):
        raise Misfit(f"'{split_like[0]}' is new in the data, and may be a class or a split.")
    if stray := _stray_folder(table, roles, set(filterfalse(means_unlabelled, new))):
        raise Misfit(f"The folder '{stray}' is new in the data, and is not laid out as a class.")
    # Roboflow has a column 'Unlabeled', and a folder such as to_label/ may be added to the data.
    no_classes = set(filter(means_unlabelled, roles.ticks or new))
    # In one-hot data, the class that an image has settles all the others.
    is_one_hot = settings.task == "auto" and not task.has_several

    labels, reasons = Cells(), Cells()
    for n, found in findings.items():
        present, unknown = ([spelled[name] for name in names] for names in found)
        if no_classes.intersection(present):
            reasons[n] = "is marked as unlabelled"
        elif unknown and len(unknown) == len(roles.ticks or spelled):
            reasons[n] = "has no known label"
        elif label := task.write(Findings(present, [] if is_one_hot else unknown)):
            labels[n] = label
        elif present or unknown:
            reasons[n] = "has several labels" if present[1:] else "has an uncertain label"
    return labels, reasons


def _stray_folder(table: FieldTable, roles: LabelRoles, new: set[str]) -> str:
    """A `new` name that lies where no class does, or holds classes, as 2025/ beside 2024/cat/."""
    folders = sorted(set(table.image_folders)) if new else []
    classes = set(roles.classes)
    depths = {depth for folder in folders for depth, name in enumerate(folder) if name in classes}
    for folder in folders if depths else ():
        depth = next((d for d, name in enumerate(folder) if name in new), None)
        if depth is not None and (depth not in depths or classes.intersection(folder[depth:])):
            return folder[depth]
    return ""


def _explain_unlabelled(
    table: FieldTable, roles: LabelRoles, labels: Cells, splits: Cells
) -> Cells:
    """A reason for each image that is meant to have no label. The others get a warning later."""
    source = table[roles.names[0]]
    hidden = {TEST, VALIDATION} - {splits.get(n) for n in labels}
    in_use = [n for n in range(len(table.rows)) if splits.get(n) not in hidden]
    unlisted = [n for n in in_use if n not in labels and not (source.table and n in source.cells)]
    if source.table:
        return dict.fromkeys(unlisted, f"not in {source.table}")
    if len(unlisted) <= STRAY_SHARE * len(in_use):  # A few are more likely misplaced.
        return {}
    folders = {n: table.places[n].left_out for n in unlisted}
    return {
        n: f"in {f}/, which is no class" if f else "without a class" for n, f in folders.items()
    }


def summary(rows: list[Row], roles: Roles) -> str:
    """One line that says how the data was read."""
    labelled, task = [row for row in rows if row.label], roles.labels.task
    classes = task.classes_in(row.label for row in labelled)
    line = f"Read {describe_labels(len(labelled), classes, roles.labels.source)}"
    if task.has_several:
        n_without = sum(row.label == NONE for row in labelled)
        line += f", as multi-label data ({count(n_without, 'image')} with no label present)"
    if roles.split_source:
        splits = Counter(row.split or TRAIN for row in labelled)
        sizes = [f"{splits[s]:,} {s}" for s in (TRAIN, VALIDATION, TEST) if splits[s]]
        line += f"; split from {roles.split_source} ({', '.join(sizes)})"
    if skipped := Counter(row.skipped for row in rows if row.skipped):
        line += f"; left out {some((f'{n:,} ({why})' for why, n in skipped.items()), 3)}"
    return f"{line}."


def describe_labels(n_images: int, classes: tuple[str, ...], source: str) -> str:
    names = f"{count(len(classes), 'class', 'classes')} ({some(classes, 4)})"
    return f"{count(n_images, 'image')} in {names} from {source}"
