"""The one place that guesses. It gives a new run's fields their roles, or stops with the flags."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ....errors import StackfoldError, some
from ....settings.data import DataSettings
from ....utils.log import logger
from ...dataset import TEST
from ...roles import Roles
from ..field_table import Field, FieldTable
from ..formats import ZIP, is_other_format
from ..labels import read_findings
from ..listing import Files
from ..names import split_of_table, usual_rank
from ..reading import read_splits
from .labels import choose_labels, propose_labels, with_task
from .proposals import Labels
from .scoring import Score, is_most, offer
from .splits import guess_split
from .tables import find_tables

_DECIDING = {"labels_from", "split_from", "task", "image_column", "label_column"}


class Stored(NamedTuple):
    """What a run without saved roles has for each id. The roles that give the same are taken."""

    labels: Mapping[str, str]
    splits: Mapping[str, str]


def deciding_settings(settings: DataSettings) -> dict[str, Any]:
    return settings.model_dump(mode="json", include=_DECIDING, exclude_defaults=True)


def guess_roles(files: Files, stored: Stored) -> tuple[FieldTable, Roles]:
    settings, (sets, faults) = files.settings, find_tables(files)
    table, given = files.joined(sets), files.given[0].name if files.given else ""
    old_labels = stored.labels
    proposals = propose_labels(table, settings, given, old_labels) if table.rows else []
    is_sure = any(proposal.score == Score.LIKELY for proposal in proposals)
    for name, fault in faults.items():
        if name == settings.labels_from or not (
            old_labels or (is_sure and not split_of_table(name))
        ):
            raise StackfoldError(f'{fault} If it is no part of the data, pass --exclude "{name}".')
        logger.warning(f"{name} is not used. {fault}")
    chosen = choose_labels(table, proposals, settings, old_labels) if table.rows else None
    if chosen is None:
        raise _no_labels(files, table, proposals)

    table, labels = chosen.table, chosen.roles
    used = {*labels.fields, *labels.ticks}
    columns = [c for c in table.columns.values() if c.name not in used and given in ("", c.table)]
    cells = [
        value or "-" * is_in
        for value, is_in in zip(
            chosen.values,
            table.listed(chosen.field) if labels.ticks else [False] * len(table.rows),
            strict=True,
        )
    ]
    old_splits = stored.splits
    split, source = guess_split(table, columns, cells, settings, old_splits, bool(given))
    splits = read_splits(table, split)
    labels = with_task(chosen, splits, settings, old_labels)
    findings = read_findings(table, labels, splits)
    classes = sorted({name for found in findings if found for name in found.present})
    is_training = [bool(found) and s != TEST for found, s in zip(findings, splits, strict=True)]
    return table, Roles(
        image_column=files.given[0].table.header[files.given[0].image] if given else "",
        tables=tuple({t.name: t.table.header[t.image] for t in tables} for tables in sets),
        folders=table.folders,
        labels=labels.model_copy(update={"classes": tuple(classes)}),
        split=split,
        split_source=source,
        fold=_fold([column for column in columns if column.name not in split], is_training),
    )


def _fold(columns: list[Field], is_training: list[bool]) -> str:
    """The column of the user's own folds, if it has one for most training images."""
    ranks = {c: rank for c in columns if (rank := usual_rank("fold", c.header)) is not None}
    for column in sorted(ranks, key=ranks.__getitem__):
        if is_most(value for value, is_in in zip(column.values, is_training, strict=True) if is_in):
            return column.name
    return ""


def _no_labels(files: Files, table: FieldTable, unlikely: list[Labels]) -> StackfoldError:
    if files.given and table.rows:
        return files.given[0].table.missing("label")
    if table.rows:
        problem = (
            "has images but no class folders, no labels in the file names and no table of them. "
            "Put each class's images in a folder of its own, or add a table of image and label"
        )
    elif files.images:
        problem = "holds no images that the include and exclude patterns keep"
    else:
        problem = "holds no images in a supported format"
    advice = ""
    if packed := [name for name, path in files.others.items() if path.suffix.lower() == ZIP]:
        advice = f" Unpack the zip files in it first: {some(packed, 3)}."
    elif unread := [name for name, path in files.others.items() if is_other_format(path)]:
        advice = f" These files in it are in formats that are not read: {some(unread, 3)}."
    if unlikely:
        advice += f" These readings seem unlikely, but can be asked for:{offer(unlikely)}"
    return StackfoldError(f"{files.settings.data} {problem}.{advice}")
