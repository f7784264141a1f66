"""Lays the labels of a run's corrections.csv over those of its data."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..errors import StackfoldError, count, some
from ..settings.data import DataSettings
from ..tasks import MULTILABEL, SINGLE
from ..utils.log import logger
from .dataset import TEST, TRAIN, VALIDATION, Correction, Row
from .sources import group_in_name, with_digest
from .sources.names import filtered_out, tidy


def id_key(name: str) -> str:
    """An id, however its accents and its separators were saved."""
    return tidy(name).replace("\\", "/")


def match_lines(
    rows: Sequence[Row], lines: Collection[str], former: Mapping[str, str]
) -> list[str | None]:
    """For each row, the id under which corrections.csv has it, if it does.

    That is its own id, its absolute path, or an id that it had before a rename. `former` has the
    digest of each id that the run has known.
    """
    by_key = {id_key(line): line for line in lines}
    found = [by_key.get(id_key(r.id)) or by_key.get(id_key(str(r.path.absolute()))) for r in rows]
    digests = {id_key(name): digest for name, digest in former.items() if digest}
    unused = (id_key(line) for line in set(lines) - set(found))
    renamed = {digests[key]: by_key[key] for key in unused if key in digests}
    return [line or renamed.get(row.digest) for row, line in zip(rows, found, strict=True)]


class Corrected(NamedTuple):
    rows: list[Row]
    changes: list[Correction]
    #: The image of each line, by which it is found again after a rename.
    digests: dict[str, str]


def apply_corrections(
    rows: Sequence[Row], cells: Mapping[str, str], settings: DataSettings, former: Mapping[str, str]
) -> Corrected:
    """`cells` has a label by id. An id may also be the absolute path of a further image."""
    is_multilabel = any(row.is_multilabel for row in rows)
    task = MULTILABEL if is_multilabel else SINGLE
    classes = task.classes_in(row.label for row in rows if row.label)
    spellings = {cell: task.read(cell, classes) for cell in set(cells.values())}
    labels = {name: spellings[cell] for name, cell in cells.items()}
    # The rows of a competition's unlabelled test set are no test set once some have labels.
    scored = {row.split for row in rows if row.label} & {TEST, VALIDATION}

    lines = match_lines(rows, labels, former)
    unused = sorted(labels.keys() - set(lines))
    further = {name for name in unused if Path(name).is_absolute() and Path(name).is_file()}
    _check_absent({name: labels[name] for name in unused if name not in further}, former)
    added = [name for name in labels if name in further and labels[name]]
    rows = [*rows, *(_further_row(name, is_multilabel, settings) for name in added)]

    found = Corrected([], [], {name: former[name] for name in unused if name in former})
    for row, line in zip(rows, [*lines, *added], strict=True):
        label = row.label if line is None else labels[line]
        if label != row.label:
            found.changes.append(Correction(row.id, row.label, label))
        if line is not None and not label:
            row = replace(row, label="", skipped=row.skipped or "left out in corrections.csv")
        elif label and not row.label:
            split = row.split if row.split in scored else TRAIN
            skipped = "" if line in further else filtered_out(settings, row.id)
            row = with_digest(
                replace(row, label=label, split=split, skipped=skipped, is_added=True)
            )
        elif label != row.label:
            row = replace(row, label=label)
        found.rows.append(row)
        if line is not None:
            found.digests[line] = row.digest
    if found.changes:
        new = set(task.classes_in(c.after for c in found.changes if c.after)) - set(classes)
        news = f" New classes: {some(sorted(new))}." if new else ""
        logger.info(f"corrections.csv {describe(found.changes)}.{news}")
    return found


def _further_row(path: str, is_multilabel: bool, settings: DataSettings) -> Row:
    row = Row(path, Path(path), is_multilabel=is_multilabel)
    if not settings.group_pattern:
        return row
    return replace(row, group=group_in_name(re.compile(tidy(settings.group_pattern)), row))


def describe(changes: Sequence[Correction]) -> str:
    """Completes 'corrections.csv ...'."""
    numbers = {
        "relabels": sum(bool(change.before and change.after) for change in changes),
        "adds": sum(bool(change.after and not change.before) for change in changes),
        "leaves out": sum(not change.after for change in changes),
    }
    return ", ".join(f"{verb} {count(n, 'image')}" for verb, n in numbers.items() if n)


def _check_absent(labels: Mapping[str, str], former: Collection[str]) -> None:
    """An id that was never known is a slip. A file may simply have been deleted since."""
    known = set(map(id_key, former))
    if unknown := [n for n in labels if id_key(n) not in known and not Path(n).is_absolute()]:
        raise StackfoldError(
            f"corrections.csv names {count(len(unknown), 'image')} that the data does not have: "
            f"{some(unknown)}. Use the ids of samples.csv, or the absolute path of a new image."
        )
    if names := [name for name, label in labels.items() if label]:
        logger.warning(
            f"corrections.csv names {count(len(names), 'image')} that cannot be found any more, so "
            f"those lines are not used: {some(names)}."
        )
