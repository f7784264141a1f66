"""Lays the labels of a run's corrections.csv over those of its data."""

import glob
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from ..errors import StackfoldError, count, some
from ..settings.data import DataSettings
from ..tasks import Task
from ..utils.log import logger
from .dataset import TEST, TRAIN, VALIDATION, Correction, Row
from .fields import is_folder_level, path_fields
from .identity import (
    Followed,
    Line,
    Mention,
    Picture,
    Recognise,
    follow,
    id_key,
    match,
    mentions,
    renamed_classes,
    with_new_names,
)
from .sources import DigestOf, group_in_name, with_digest
from .sources.names import filtered_out, squeezed, tidy


@dataclass(frozen=True)
class History:
    """What a run remembers of its pictures and classes. A new run remembers nothing."""

    pictures: Sequence[Picture] = ()
    mentions: Sequence[Mention] = ()
    #: The present name of each class that the data once had under another.
    renamed: dict[str, str] = field(default_factory=dict)
    recognise: Recognise | None = None

    def updated(self, rows: Sequence[Row], task: Task) -> "History":
        """With the classes that have been renamed in `rows` since."""
        classes = set(task.classes_in(row.label for row in rows if row.label))
        new = {}
        if set(task.classes_in(p.label for p in self.pictures if p.label)) - classes:
            found = zip(match(self.pictures, rows), rows, strict=True)
            pairs = ((self.pictures[at].label, row.label) for at, row in found if at >= 0)
            new = renamed_classes(filter(all, pairs), task)
        renamed = {old: new.get(name, name) for old, name in self.renamed.items()} | new
        return replace(self, renamed={old: renamed[old] for old in renamed if old not in classes})

    def follow(self, lines: Sequence[Line], rows: Sequence[Row]) -> list[Followed]:
        return follow(lines, self.mentions, self.pictures, rows, self.recognise)

    def in_force(
        self, followed: Iterable[Followed], rows: Sequence[Row], task: Task
    ) -> dict[int, tuple[Line, str]]:
        """By row, the line that decides its label, and that label in the data's spelling."""
        classes = task.classes_in(row.label for row in rows if row.label)
        spellings = {*classes, *self.renamed}
        unchanged = {(line, picture.digest) for line, picture in self.mentions}
        labels: dict[str, str] = {}
        chosen: dict[int, tuple[Line, str]] = {}
        ranks: dict[int, tuple[bool, bool]] = {}
        for line, picture, at in followed:
            if picture is None or at is None:
                continue
            if line.text not in labels:
                typed = task.read(line.text, spellings)
                labels[line.text] = with_new_names(typed, self.renamed, task)
            label = labels[line.text]
            # A line that only confirmed a label gives way to the user's later change of the data.
            if label and rows[at].label != label == with_new_names(
                picture.label, self.renamed, task
            ):
                continue
            # Of two names for one picture, the newer line counts, and then the one with its id.
            rank = (line, picture.digest) not in unchanged, id_key(line.name) == id_key(picture.id)
            if at in chosen and (rival := chosen[at][0]).name == line.name and rival != line:
                raise StackfoldError(
                    f"corrections.csv gives {line.name} both '{rival.text}' and '{line.text}'. "
                    "Keep one line."
                )
            if rank >= ranks.get(at, rank):
                chosen[at], ranks[at] = (line, label), rank
        return chosen


class Corrected(NamedTuple):
    rows: list[Row]
    changes: list[Correction]
    mentions: tuple[Mention, ...]
    renamed: dict[str, str]


def apply_corrections(
    listed: Sequence[Row],
    lines: Sequence[Line],
    columns: Mapping[str, Mapping[str, str]],
    history: History,
    settings: DataSettings,
    task: Task,
    digest_of: DigestOf,
) -> Corrected:
    """Each line has an id, or the absolute path of a further image, and a label.

    `columns` has the lines' other cells by id, which may give a further image's group.
    """
    history = history.updated(listed, task)
    if not lines:
        return Corrected(list(listed), [], (), history.renamed)
    # An image that has no label in the data must be known by its content too.
    rows = [
        row
        if row.digest or row.label or filtered_out(settings, row.id)
        else replace(row, digest=with_digest(Row(row.id, row.path), digest_of).digest)
        for row in listed
    ]
    rows += _further_rows(lines, history, rows, settings, digest_of)
    followed = history.follow(lines, rows)
    _check_absent(followed)
    chosen = history.in_force(followed, rows, task)
    # The rows of a competition's unlabelled test set are no test set once some have labels.
    scored = {row.split for row in rows if row.label} & {TEST, VALIDATION}

    found = Corrected([], [], mentions(followed), history.renamed)
    for at, row in enumerate(rows):
        label = chosen[at][1] if at in chosen else row.label
        if label != row.label:
            found.changes.append(Correction(row.id, row.label, label))
        if at >= len(listed) and not label:
            continue
        if at >= len(listed):
            row = _with_columns(row, columns.get(chosen[at][0].name, {}), settings)
        if at in chosen and not label:
            row = replace(row, label="", skipped=row.skipped or "left out in corrections.csv")
        elif label and not row.label:
            split = row.split if row.split in scored else TRAIN
            skipped = filtered_out(settings, row.id) if at < len(listed) else ""
            row = replace(row, label=label, split=split, skipped=skipped, is_added=True)
        elif label != row.label:
            row = replace(row, label=label)
        found.rows.append(row)
    if found.changes:
        classes = task.classes_in(row.label for row in listed if row.label)
        new = set(task.classes_in(c.after for c in found.changes if c.after)) - set(classes)
        news = f" New classes: {some(sorted(new))}." if new else ""
        logger.info(f"corrections.csv {describe(found.changes)}.{news}")
    return found


def _further_rows(
    lines: Sequence[Line],
    history: History,
    rows: Sequence[Row],
    settings: DataSettings,
    digest_of: DigestOf,
) -> list[Row]:
    """The files outside the data that the lines name, and those that they may have become."""
    wanted = {line.name: "" for line in lines if line.text}
    for line, picture in history.mentions:
        if line.name in wanted:
            wanted[line.name] = wanted[picture.id] = picture.digest
    wanted = {name: digest for name, digest in wanted.items() if Path(name).is_absolute()}
    if not wanted:
        return []
    seen = {id_key(str(row.path.absolute())) for row in rows}
    depth = sum(map(is_folder_level, rows[0].fields))
    pattern = settings.group_pattern and re.compile(tidy(settings.group_pattern))

    def read(paths: Iterable[Path]) -> Iterator[Row]:
        for path in paths:
            if (key := id_key(str(path))) not in seen and path.is_file():
                seen.add(key)
                fields = path_fields(path.parts[-1 - depth : -1], path.stem)
                row = Row(str(path), path, fields=fields, is_multilabel=rows[0].is_multilabel)
                row = replace(row, group=group_in_name(pattern, row)) if pattern else row
                yield with_digest(row, digest_of)

    # A table's cells have their accents composed, and a file's name need not.
    forms = (unicodedata.normalize(form, name) for name in wanted for form in ("NFC", "NFD"))
    further = list(read(map(Path, forms)))
    lost = set(wanted.values()) - {"", *(row.digest for row in (*rows, *further))}
    nearby = _nearby(Path(name) for name, digest in wanted.items() if digest in lost)
    return further + [row for row in read(nearby) if row.digest in lost]


def _with_columns(row: Row, cells: Mapping[str, str], settings: DataSettings) -> Row:
    header = squeezed(settings.group_column or "")
    group = next((cells[name] for name in cells if header and squeezed(name) == header), "")
    return replace(row, group=row.group or group, fields={**row.fields, **cells})


def _nearby(lost: Iterable[Path]) -> Iterator[Path]:
    """Where files may be after they, or one of their folders, were renamed."""
    patterns = set()
    for path in lost:
        if above := next(filter(Path.is_dir, path.parents), None):
            rest = path.relative_to(above).parts[1:]
            pattern = "/".join(["*", *map(glob.escape, rest)]) if rest else f"*{path.suffix}"
            patterns.add((above, pattern))
    for above, pattern in sorted(patterns):
        yield from sorted(above.glob(pattern))


def describe(changes: Sequence[Correction]) -> str:
    """Completes 'corrections.csv ...'."""
    numbers = {
        "relabels": sum(bool(change.before and change.after) for change in changes),
        "adds": sum(bool(change.after and not change.before) for change in changes),
        "leaves out": sum(not change.after for change in changes),
    }
    return ", ".join(f"{verb} {count(n, 'image')}" for verb, n in numbers.items() if n)


def _check_absent(followed: Sequence[Followed]) -> None:
    """An id that was never known is a slip. A file may simply have been deleted since."""
    absent = [found for found in followed if found.row is None]
    if unknown := [
        f.line.name for f in absent if not (f.picture or Path(f.line.name).is_absolute())
    ]:
        raise StackfoldError(
            f"corrections.csv names {count(len(unknown), 'image')} that the data does not have: "
            f"{some(unknown)}. Use the ids of samples.csv, or the absolute path of a new image."
        )
    names = [found.line.name for found in absent if found.line.text]
    added = (f.line for f in absent if not (f.picture and f.picture.label))
    paths = (Path(line.name) for line in added if line.text)
    if gone := sorted({p.parent for p in paths if p.is_absolute() and not p.parent.is_dir()}):
        raise StackfoldError(
            f"corrections.csv labels images in {some(gone)}, which is not there any more. Put it "
            "back, give those lines the new path, or delete them."
        )
    if names:
        logger.warning(
            f"corrections.csv names {count(len(names), 'image')} that cannot be found any more, so "
            f"those lines are not used: {some(names)}."
        )
