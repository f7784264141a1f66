"""The one place that guesses. It gives a new run's fields their roles, or stops with the flags."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ....errors import StackfoldError, some
from ....settings.data import DataSettings
from ....utils.log import logger
from ...dataset import TEST
from ...roles import Roles
from ..field_table import FOLDERS, Cells, FieldTable
from ..formats import ZIP, is_other_format
from ..labels import read_findings
from ..listing import Files
from ..names import split_of_table, usual_rank
from ..reading import read_splits
from .folders import guess_folders
from .labels import choose_labels, propose_labels
from .proposals import Labels, of_levels
from .scoring import Score, is_most, offer
from .splits import SplitFinder
from .tables import find_tables
from .task import with_task

_DECIDING = {"labels_from", "split_from", "task", "image_column", "label_column"}


class Stored(NamedTuple):
    """What a run without saved roles has for each id. The roles that give the same are taken."""

    labels: Mapping[str, str]
    splits: Mapping[str, str]


def deciding_settings(settings: DataSettings) -> dict[str, Any]:
    """Other values ask for a new decision. Data that has only been moved keeps its name."""
    return settings.model_dump(include=_DECIDING) | {"data": Path(settings.data).name}


def guess_roles(files: Files, stored: Stored) -> tuple[FieldTable, Roles]:
    settings, (sets, faults) = files.settings, find_tables(files)
    table, given = files.joined(sets), files.given[0].name if files.given else ""
    old_labels, old_splits = (
        {n: by_id[row.id] for n, row in enumerate(table.rows) if row.id in by_id}
        for by_id in stored
    )
    table, strict = _with_folders(table, settings, {} if given else old_labels)
    proposals = propose_labels(table, settings, given)
    _report_faults(faults, proposals, settings, is_new=not old_labels)
    if not (chosen := choose_labels(table, proposals, settings, old_labels, given)):
        raise _no_labels(files, table, proposals)
    if strict and chosen.field in table.levels:
        _refuse_doubtful_folder(chosen, strict, settings)

    labels = chosen.roles
    # Of one-hot columns, the one called 'train' is a class.
    taken = {
        *labels.names,
        *(n for p in proposals if p.score == Score.LIKELY for n in p.roles.ticks),
    }
    free = [c for c in table.columns.values() if c.name not in taken and given in ("", c.table)]
    listed = chosen.field.cells | chosen.values if labels.ticks else chosen.values
    split, source = SplitFinder(table, free, listed, settings, bool(given)).guess(old_splits)
    splits = read_splits(table, split)
    labels = with_task(table, labels, splits, settings, old_labels)
    findings = read_findings(table, labels, splits)
    classes = sorted({name for found in findings.values() for name in found.present})
    training = [n for n in findings if splits.get(n) != TEST]
    folds = [c for c in free if usual_rank("fold", c.header) is not None and c.name not in split]
    return table, Roles(
        image_column=files.given[0].table.header[files.given[0].image] if given else "",
        tables=tuple({t.name: t.table.header[t.image] for t in tables} for tables in sets),
        folders=table.folders,
        labels=labels.model_copy(update={"classes": tuple(classes)}),
        split=split,
        split_source=source,
        fold=next((c.name for c in folds if is_most(map(c.cells.get, training))), ""),
    )


def _report_faults(
    faults: dict[str, StackfoldError], proposals: list[Labels], settings: DataSettings, is_new: bool
) -> None:
    """A table that cannot be read stops a new run if it may hold the labels or the split."""
    is_sure = any(proposal.score == Score.LIKELY for proposal in proposals)
    for name, fault in faults.items():
        if name == settings.labels_from or (is_new and (split_of_table(name) or not is_sure)):
            raise StackfoldError(f'{fault} If it is no part of the data, pass --exclude "{name}".')
        logger.warning(f"{name} is not used. {fault}")


def _with_folders(
    table: FieldTable, settings: DataSettings, stored: Cells
) -> tuple[FieldTable, FieldTable | None]:
    """The table with its folders sorted and, where one may be no class, also with that left out."""
    named = (settings.labels_from or "").partition(f"{FOLDERS}:")[2]
    known = {named, *stored.values()} - {""}
    usual, strict = (
        table.with_folders(guess_folders(table.image_folders, known, s)) for s in (False, True)
    )
    if any(known & level.sizes.keys() for level in strict.levels):
        return strict, None
    return usual, None if known or usual.folders == strict.folders else strict


def _refuse_doubtful_folder(chosen: Labels, strict: FieldTable, settings: DataSettings) -> None:
    rival = max(of_levels(strict), key=lambda proposal: proposal.score, default=None)
    if rival and (doubtful := chosen.field.sizes.keys() - rival.field.sizes.keys()):
        chosen = replace(chosen, flags=f'--labels-from "{FOLDERS}:{min(doubtful)}"')
        if rival.score >= Score.POSSIBLE:
            raise StackfoldError(
                f"The labels of {settings.data} can be read in several ways. Choose one:"
                f"{offer([rival, chosen])}"
            )


def _no_labels(files: Files, table: FieldTable, unlikely: list[Labels]) -> StackfoldError:
    if empty := [proposal.roles.source for proposal in unlikely if not proposal.values]:
        return StackfoldError(f"There are no labels in {empty[0]}.")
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
