"""A run as the review page sees it: its images, and what the model says of them."""

import secrets
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from ..data.corrections import History
from ..data.dataset import TEST, TRAIN
from ..data.identity import id_key
from ..data.images.decode import Decoding
from ..data.marks import Mark
from ..errors import StackfoldError
from ..evaluation.label_issues import find_label_issues
from ..inference.predictor import Predictor
from ..settings.data import IN_MEMORY
from ..stacking.records import MetaRecord
from ..store.inventory import Inventory
from ..store.meta import MetaFiles
from ..store.run import Run
from ..store.transaction import Stamps, stamps
from ..tasks import SINGLE, Task
from ..tasks.multilabel import NONE
from ..tasks.names import score_name, score_text
from ..utils.hashing import content_digest
from .sheet import UNWRITABLE_NAME, is_writable

#: In place of a split, for an image of the folder that is to be labelled.
UNLABELLED = "unlabelled"

# With it, a tab that is left over from another server cannot label this one's images.
_SALT = secrets.token_hex(8)
_OUTCOMES = ("found", "missed", "false alarm", "absent")


@dataclass(frozen=True, slots=True)
class Item:
    """An image that the page may show."""

    id: str
    path: str
    split: str
    #: Its label in the data, and the one that the model was trained or scored with. Each is empty
    #: if there is none.
    in_data: str = ""
    trained: str = ""
    group: str = ""
    digest: str = ""
    #: Its position among the training images.
    row: int | None = None
    #: Why training cannot take it, if it is a new image.
    refusal: str = ""

    @property
    def key(self) -> str:
        """The page's only name for it."""
        return key_of(self.id)


def key_of(name: str) -> str:
    return content_digest(f"{_SALT}{id_key(name)}".encode(errors="surrogatepass"))[:16]


class Opinion(NamedTuple):
    """What the model makes of an image that it was not trained on."""

    #: The label to offer. For a suspect, that is the likeliest other one.
    suggestion: str
    classes: Sequence[str]
    probabilities: np.ndarray
    unfamiliar: bool | None = None


def model_stamps(run: Run) -> Stamps:
    """They change whenever the run is trained."""
    return stamps(run.path, ["inventory.json", "metrics.json", "model/meta.json"])


class Catalog:
    """It is read once, so the run's files may change meanwhile. Before training, it is empty."""

    def __init__(self, run: Run, is_trained: bool = True) -> None:
        self._run, self.is_trained, self.stamps = run, is_trained, model_stamps(run)
        self.is_from_python = run.config().data.data == IN_MEMORY
        self.task: Task = SINGLE
        self.classes: tuple[str, ...] = ()
        self.decoding, self.history = Decoding(), History()
        self.version: int | None = None
        self.score: str | None = None
        #: Why the answer need not be the likeliest class.
        self.rule_note = ""
        self.items: dict[str, Item] = {}
        #: The keys of all training images, the most suspect first, and of those worth a look.
        self.ranking: list[str] = []
        self.suspects: list[str] = []
        #: The member in whose features images are compared. A run of format 1 has none.
        self.member: str | None = None
        #: The digest of the image on which each line of marks.csv was placed.
        self.marked: dict[Mark, str] = {}
        self._refusals: dict[str, str] = {}
        self._predictor: Predictor | None = None
        self._lock = threading.Lock()
        if is_trained:
            self._read(run)
        self.corrected = {key for key, item in self.items.items() if item.in_data != item.trained}
        self.has_test_set = not is_trained or any(i.split == TEST for i in self.items.values())

    def _read(self, run: Run) -> None:
        self.inventory = inventory = run.data.read()
        files = MetaFiles(run, inventory)
        files.refuse_outdated_stack()
        self.task, self.classes = inventory.task, inventory.classes
        self.decoding, self.record = inventory.decoding, run.model.record().stack
        self.rule_note = _rule_note(self.record)
        self.version = max((version.number for version in run.versions.all()), default=None)
        metrics, name = run.results.metrics(), self.task.headline
        if metrics and (value := metrics["stack"].get(name)) is not None:
            self.score = f"{score_name(name)} {score_text(name, value)}"
        self.items = {item.key: item for item in _items(inventory)}
        self.history = inventory.history()
        self.marked = {mark.line: mark.digest for mark in inventory.marks}
        self._training_keys = [key for key, item in self.items.items() if item.row is not None]
        left_out = {change.id for change in inventory.corrections if not change.after}
        self._refusals = {id_key(n): why for n, why in inventory.excluded if n not in left_out}

        self._targets, self._held_out = files.dataset.train.labels, files.held_out()
        self._predicted = self.record.rule.decide(self._held_out)
        self._issues = find_label_issues(self._targets, self._held_out, self.task)
        self._is_suspect = self._issues.is_suspect
        self.ranking = self._keys(self._issues.ranking)
        self.suspects = self._keys(self._issues.suspects)

        for name in sorted(self.record.inputs, key=lambda name: -self.record.importance[name]):
            if files.members[name] and (neighbours := run.model.member(name).neighbours()):
                self.member, self._points = name, neighbours.points.astype(np.float32)
                self._squares = np.vecdot(self._points, self._points)
                break

    def predictor(self) -> Predictor:
        """Loaded on first use. Going through the suspects needs none."""
        with self._lock:
            if self._predictor is None:
                if model_stamps(self._run) != self.stamps:
                    raise StackfoldError("The run has been trained again. Reload the page.")
                self._predictor = Predictor(self._run.model, device="cpu")
            return self._predictor

    def further(self, path: str, split: str, group: str, refusal: str) -> Item:
        """A file of the folder, under the id that the next training will give it."""
        refusal = refusal or self._refusals.get(id_key(path), "")
        refusal = refusal if is_writable(path) else UNWRITABLE_NAME
        return Item(path, path, TEST if split == TEST else UNLABELLED, group=group, refusal=refusal)

    def opinion(self, row: int) -> Opinion:
        """Out of fold."""
        answers = self._issues.suggested if self._is_suspect[row] else self._predicted
        (label,) = as_labels(self.task, answers[row : row + 1], self.classes)
        return Opinion(label, self.classes, self._held_out[row])

    def embedding(self, row: int) -> np.ndarray | None:
        return self._points[row] if self.member else None

    def nearest(self, embedding: np.ndarray, number: int) -> list[str]:
        """The keys of the most similar training images."""
        distances = self._squares - 2 * (self._points @ embedding.astype(np.float32))
        return self._keys(np.argsort(distances)[:number])

    def confusion(self) -> dict[str, Any]:
        """Of the training images, out of fold. Several labels each get a row of four outcomes."""
        has_several = self.task.has_several
        cells = [
            {
                "row": row,
                "column": column,
                "count": len(rows),
                "is_right": column in _OUTCOMES[::3] if has_several else row == column,
            }
            for (row, column), rows in self._cells.items()
            if len(rows)
        ]
        columns = _OUTCOMES if has_several else self.classes
        return {"rows": self.classes, "columns": columns, "cells": cells}

    def in_cell(self, row: str, column: str) -> list[str]:
        return self._keys(self._cells.get((row, column), ()))

    @cached_property
    def _cells(self) -> dict[tuple[str, str], Any]:
        """Each cell's training rows, the most suspect first."""
        if not self.is_trained:
            return {}
        rows = self._issues.ranking
        truth, called = self._targets[rows], self._predicted[rows]
        if self.task.has_several:
            return {
                (name, outcome): rows[(truth[:, index] == has) & (called[:, index] == said)]
                for index, name in enumerate(self.classes)
                for outcome, has, said in zip(_OUTCOMES, (1, 1, 0, 0), (1, 0, 1, 0), strict=True)
            }
        cells = defaultdict(list)
        for row, label, answer in np.column_stack([rows, truth, called]).tolist():
            cells[self.classes[label], self.classes[answer]].append(row)
        return dict(cells)

    def _keys(self, rows: np.ndarray | Sequence[int]) -> list[str]:
        return [self._training_keys[row] for row in rows]


def as_labels(task: Task, targets: np.ndarray, classes: Sequence[str]) -> list[str]:
    """As corrections.csv takes them, in which the empty text would leave an image out."""
    return [label or NONE for label in task.decode(targets, classes)]


def _rule_note(record: MetaRecord) -> str:
    rule, goal = record.rule, record.goal
    if rule.positive is not None:
        return (
            f"The answer is {goal.positive} from {100 * rule.threshold:.2g}% on, so that "
            f"{100 * (goal.recall or 0):g}% of that class is found."
        )
    if rule.thresholds is not None:
        return "Each label has a threshold of its own."
    if rule.least_distance:
        return "The answer is the grade that is likely to be nearest to the truth."
    return "Small classes get extra weight in the answer." if rule.weights else ""


def _items(inventory: Inventory) -> Iterator[Item]:
    """The samples, and then those that corrections left out, so that they can be put back."""
    trained, positions = {sample.id: sample.label for sample in inventory.samples}, count()
    for row in inventory.rows():
        label = trained.get(row.id, "")
        at = next(positions) if label and row.split == TRAIN else None
        yield Item(row.id, str(row.path), row.split, row.label, label, row.group, row.digest, at)
