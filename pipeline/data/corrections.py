"""Lays the labels of a run's corrections.csv over those of its data."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import StackfoldError, count, some
from ..settings.data import DataSettings
from ..tasks import MULTILABEL, SINGLE, multilabel
from ..utils.log import logger
from .dataset import TEST, TRAIN, VALIDATION, Correction, Row
from .sources import group_in_name, with_digest
from .sources.label_sets import parse_set
from .sources.names import filtered_out, tidy


def id_key(name: str) -> str:
    """An id, however its accents and its separators were saved."""
    return tidy(name).replace("\\", "/")


def as_label(cell: str, classes: Collection[str], is_multilabel: bool) -> str:
    """A typed label in the data's own spelling. What matches no class is a new one."""

    def spelled(name: str) -> str:
        alike = [known for known in classes if _loose(known) == _loose(name)]
        return alike[0] if len(alike) == 1 else name

    if not (cell and is_multilabel):
        return cell and spelled(cell)
    parts = [part.strip() for part in cell.split(multilabel.SEPARATOR)]
    # A class's own name may hold a comma.
    sets = [p if spelled(p.removeprefix("?")) in classes else parse_set(p, "[;,]") for p in parts]
    present, unknown = multilabel.split("|".join(s for s in sets if s != multilabel.NONE))
    return multilabel.join(map(spelled, present), map(spelled, unknown))


def apply_corrections(
    rows: Sequence[Row], cells: Mapping[str, str], settings: DataSettings, former: Collection[str]
) -> tuple[list[Row], list[Correction]]:
    """The rows as corrected, and what changed.

    Args:
        rows: as the source lists them.
        cells: a label by id. An id may also be the absolute path of a further image.
        settings: those with which the rows were read.
        former: the ids that the run has ever held.
    """
    is_multilabel = any(row.is_multilabel for row in rows)
    task = MULTILABEL if is_multilabel else SINGLE
    classes = task.classes_in(row.label for row in rows if row.label)
    spellings = {cell: as_label(cell, classes, is_multilabel) for cell in set(cells.values())}
    labels = {id_key(name): spellings[cell] for name, cell in cells.items()}
    # The rows of a competition's unlabelled test set are no test set once some have labels.
    scored = {row.split for row in rows if row.label} & {TEST, VALIDATION}

    corrected, changes, unused = [], [], set(labels)
    for row in rows:
        keys = {id_key(row.id), id_key(str(row.path.absolute()))} & labels.keys()
        unused -= keys
        label = labels[min(keys)] if keys else row.label
        if label == row.label and not (keys and not label):
            corrected.append(row)
            continue
        changes.append(Correction(row.id, row.label, label))
        if not label:
            row = replace(row, label="", skipped=row.skipped or "left out in corrections.csv")
        elif row.label:
            row = replace(row, label=label)
        else:
            split = row.split if row.split in scored else TRAIN
            skipped = filtered_out(settings, row.id)
            row = with_digest(
                replace(row, label=label, split=split, skipped=skipped, is_added=True)
            )
        corrected.append(row)

    others = [name for name in cells if id_key(name) in unused and labels[id_key(name)]]
    added = [name for name in others if Path(name).is_absolute() and Path(name).is_file()]
    _check_absent([name for name in others if name not in set(added)], former)
    for name in added:
        row = Row(name, Path(name), labels[id_key(name)], split=TRAIN, is_multilabel=is_multilabel)
        if settings.group_pattern:
            row = replace(row, group=group_in_name(re.compile(tidy(settings.group_pattern)), row))
        corrected.append(with_digest(replace(row, is_added=True)))
        changes.append(Correction(name, "", row.label))
    if changes:
        new = set(task.classes_in(change.after for change in changes if change.after)) - {*classes}
        news = f" New classes: {some(sorted(new))}." if new else ""
        logger.info(f"corrections.csv {describe(changes)}.{news}")
    return corrected, changes


def describe(changes: Sequence[Correction]) -> str:
    """Completes 'corrections.csv ...'."""
    numbers = {
        "relabels": sum(bool(change.before and change.after) for change in changes),
        "adds": sum(bool(change.after and not change.before) for change in changes),
        "leaves out": sum(not change.after for change in changes),
    }
    return ", ".join(f"{verb} {count(n, 'image')}" for verb, n in numbers.items() if n)


def _check_absent(names: Sequence[str], former: Collection[str]) -> None:
    known = set(map(id_key, former))
    if unknown := [name for name in names if id_key(name) not in known]:
        raise StackfoldError(
            f"corrections.csv names {count(len(unknown), 'image')} that the data does not have: "
            f"{some(unknown)}. Use the ids of samples.csv, or the absolute path of a new image."
        )
    if names:
        logger.warning(
            f"corrections.csv names {count(len(names), 'image')} that the data no longer has under "
            f"that id, so those lines are not used: {some(names)}."
        )


def _loose(name: str) -> str:
    """A spreadsheet may change the letter case, or turn 2 into 2.0."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", " ".join(tidy(name).casefold().split()))
