"""A reading is one way to take a folder's labels. This module chooses among them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

from ...errors import StackfoldError, count, some
from ...tasks import MULTILABEL, SINGLE, Task
from ...tasks.multilabel import NONE
from ..dataset import TEST, TRAIN, VALIDATION, Row

FOLDERS = "folders"
NAMES = "names"


class Fit(IntEnum):
    """How well the files bear a reading out."""

    #: Possible, but taken only when the user asks for it.
    POOR = 0
    #: A single class, which can be scored but not trained on.
    TRIVIAL = 1
    FAIR = 2
    GOOD = 3


@dataclass(frozen=True)
class Reading:
    #: The value of --labels-from that picks it.
    key: str
    #: Where the labels are, to follow "from".
    source: str
    fit: Fit
    rows: list[Row]
    #: Why it cannot be used as it is. This is raised only if no other reading fits better.
    problem: StackfoldError | None = None
    #: Where the split is, to follow "from".
    split_source: str = "the folders"
    #: Only a table can give an image several labels.
    is_from_table: bool = False
    #: Whether the folders' names explain why it labels only some of the images.
    is_set_apart: bool = False

    @property
    def is_from_folders(self) -> bool:
        return self.key.startswith(f"{FOLDERS}:")

    @cached_property
    def labels(self) -> dict[str, str]:
        return {row.id: row.label for row in self.rows if row.label and not row.skipped}

    @cached_property
    def classes(self) -> list[str]:
        return list(self.task.classes_in(self.labels.values()))

    @property
    def task(self) -> Task:
        return MULTILABEL if any(row.is_multilabel for row in self.rows) else SINGLE

    def __str__(self) -> str:
        if self.problem and not self.labels:
            return self.source
        classes = f"{count(len(self.classes), 'class', 'classes')} ({some(self.classes, 4)})"
        return f"{count(len(self.labels), 'image')} in {classes} from {self.source}"

    def agrees_with(self, other: "Reading") -> bool:
        """Whether both sort the same images into the same classes, under whatever names."""
        if self.is_from_folders and other.is_from_folders:
            return self.labels == other.labels
        shared = self.labels.keys() & other.labels.keys()
        pairs = {(self.labels[name], other.labels[name]) for name in shared}
        is_one_to_one = len(pairs) == len(dict(pairs)) == len({theirs for _, theirs in pairs})
        return is_one_to_one and 2 * len(shared) > min(len(self.labels), len(other.labels))

    def summary(self) -> str:
        """One line that says how the data was read."""
        line = f"Read {self}"
        if self.task == MULTILABEL:
            n_without = sum(label == NONE for label in self.labels.values())
            line += f", as multi-label data ({count(n_without, 'image')} with no label present)"
        splits = Counter(row.split for row in self.rows if row.label and not row.skipped)
        if sizes := [f"{splits[s]:,} {s}" for s in (TRAIN, VALIDATION, TEST) if splits[s]]:
            line += f"; split from {self.split_source} ({', '.join(sizes)})"
        if skipped := Counter(row.skipped for row in self.rows if row.skipped):
            line += f"; left out {some((f'{n:,} ({why})' for why, n in skipped.items()), 3)}"
        return f"{line}."


def choose(readings: Sequence[Reading], wanted: str | None, where: str) -> Reading | None:
    """The reading that the user wants, or the only one that fits best. None if none fits.

    Of readings that agree, the first counts.
    """
    candidates = [r for r in readings if not wanted or wanted in (r.key, r.key.partition(":")[0])]
    if wanted and not candidates:
        raise StackfoldError(
            f"{where} cannot be read with --labels-from {wanted}.{offer(readings)}"
        )
    fits = [_fit_among(reading, candidates) for reading in candidates]
    top = max([*fits, Fit.POOR if wanted else Fit.TRIVIAL])
    best: list[Reading] = []
    for reading, fit in zip(candidates, fits, strict=True):
        if fit == top and not any(map(reading.agrees_with, best)):
            best.append(reading)
    if problem := next((reading.problem for reading in best if reading.problem), None):
        sound = [reading for reading in best if not reading.problem and top > Fit.TRIVIAL]
        raise StackfoldError(f"{problem}{offer(sound, ' Or read it in another way:')}")
    if len(best) > 1:
        raise StackfoldError(f"{where} can be read in {len(best)} ways.{offer(best)}")
    return best[0] if best else None


def offer(readings: Sequence[Reading], heading: str = " Choose one:") -> str:
    """The end of a message: each reading, with the option that picks it."""
    lines = [f'\n  --labels-from "{reading.key}": {reading}' for reading in readings[:8]]
    return heading + "".join(lines) if lines else ""


def _fit_among(reading: Reading, readings: Sequence[Reading]) -> Fit:
    """A reading fits less well if another reader labels over twice as many images."""
    is_small = not reading.is_set_apart and any(
        len(other.labels) > 2 * len(reading.labels) > 0
        and other.fit >= Fit.FAIR
        and not (reading.is_from_folders and other.is_from_folders)
        for other in readings
    )
    return Fit(max(reading.fit - is_small, Fit.POOR))


def completed(chosen: Reading, others: Sequence[Reading]) -> Reading:
    """With the labels that a table gives to a split which the folders leave unlabelled."""
    for other in others:
        shared = other.labels.keys() & chosen.labels.keys()
        if shared and not chosen.agrees_with(other):
            continue
        # Where both label an image, they show what the table's numbers stand for.
        names = {other.labels[name]: chosen.labels[name] for name in shared}
        names = names or {name: name for name in chosen.classes}
        added = {
            row.id: other.labels[row.id]
            for row in chosen.rows
            if row.split and not row.label and row.id in other.labels
        }
        if added and set(added.values()) <= names.keys():
            rows = [
                replace(row, label=names[added[row.id]]) if row.id in added else row
                for row in chosen.rows
            ]
            chosen = replace(chosen, rows=rows, source=f"{chosen.source} and {other.source}")
    return chosen
