"""A trained run as the review page sees it: its images, and what the model says of them."""

import secrets
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..data.corrections import id_key
from ..data.dataset import TEST, TRAIN
from ..evaluation.label_issues import find_label_issues
from ..settings.data import IN_MEMORY
from ..store.inventory import Inventory
from ..store.meta import MetaFiles
from ..store.run import Run
from ..tasks import MULTILABEL
from ..tasks.multilabel import NONE
from ..utils.hashing import fingerprint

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
    #: The ids under which corrections.csv had it before a rename.
    former: tuple[str, ...] = ()
    #: Whether `path` may be that of an identical file, since a run keeps one path per content.
    is_copy: bool = False
    #: Why training turned it down, if it is a new image that was given a label.
    refusal: str = ""

    @property
    def key(self) -> str:
        """The page's only name for it."""
        return fingerprint([_SALT, self.id])[:16]

    @property
    def names(self) -> list[str]:
        """Those by which a line of corrections.csv can mean it. The first that has one counts."""
        own, path, *former = map(id_key, (self.id, self.path, *self.former))
        is_own_path = not self.is_copy or path.endswith(f"/{own}")
        return [own, path, *former] if is_own_path else [own, *former]


class Opinion(NamedTuple):
    """What the model makes of an image that it was not trained on."""

    #: The label to offer. For a suspect, that is the likeliest other one.
    suggestion: str
    probabilities: np.ndarray
    unfamiliar: bool | None = None


class Catalog:
    """It is read once, so the run's files may change meanwhile."""

    def __init__(self, run: Run) -> None:
        self.inventory = inventory = run.data.read()
        files = MetaFiles(run, inventory)
        files.refuse_outdated_stack()
        self.task, self.classes = inventory.task, inventory.classes
        self.record, self.metrics = run.model.record().stack, run.results.metrics()
        self.version = max((version.number for version in run.versions.all()), default=None)
        self.items = {item.key: item for item in _with_all_names(inventory)}
        self.training_keys = [key for key, item in self.items.items() if item.row is not None]
        self.corrected = {key for key, item in self.items.items() if item.in_data != item.trained}
        self.has_test_set = any(item.split == TEST for item in self.items.values())
        self.is_from_python = run.config().data.data == IN_MEMORY
        self._added = {id_key(c.id): c.after for c in inventory.corrections if not c.before}
        self._refusals = {id_key(name): reason for name, reason in inventory.excluded}

        self._targets, self._held_out = files.dataset.train.labels, files.held_out()
        self._predicted = self.record.rule.decide(self._held_out)
        self._issues = find_label_issues(self._targets, self._held_out, self.task)
        self._is_suspect = self._issues.is_suspect
        #: The keys of all training images, the most suspect first, and of those worth a look.
        self.ranking = self._keys(self._issues.ranking)
        self.suspects = self._keys(self._issues.suspects)

        #: The member in whose features images are compared. Version 0.1.0 saved none.
        self.member: str | None = None
        self._points = np.empty((0, 0), np.float32)
        for name in sorted(self.record.inputs, key=lambda name: -self.record.importance[name]):
            if files.members[name] and (neighbours := run.model.member(name).neighbours()):
                self.member, self._points = name, neighbours.points.astype(np.float32)
                break
        self._squares = np.vecdot(self._points, self._points)

    def unlabelled(self, path: Path) -> Item:
        """A file of the folder, under the id that corrections.csv and the next run will give it."""
        name = str(path.absolute())
        label = self._added.get(id_key(name), "")
        refusal = label and self._refusals.get(id_key(name), "")
        return Item(name, name, UNLABELLED, trained=label, refusal=refusal)

    def text(self, targets: np.ndarray) -> str:
        """One image's label, as corrections.csv takes it."""
        return self.task.decode(targets[None], self.classes)[0] or NONE

    def opinion(self, row: int) -> Opinion:
        """Out of fold."""
        answers = self._issues.suggested if self._is_suspect[row] else self._predicted
        return Opinion(self.text(answers[row]), self._held_out[row])

    def embedding(self, row: int) -> np.ndarray | None:
        return self._points[row] if self.member else None

    def nearest(self, embedding: np.ndarray, number: int) -> list[str]:
        """The keys of the most similar training images."""
        distances = self._squares - 2 * (self._points @ embedding.astype(np.float32))
        return self._keys(np.argsort(distances)[:number])

    def confusion(self) -> dict[str, Any]:
        """Of the training images, out of fold. Several labels each get a row of four outcomes."""
        is_multilabel = self.task == MULTILABEL
        cells = [
            {
                "row": row,
                "column": column,
                "count": len(rows),
                "is_right": column in (0, 3) if is_multilabel else row == column,
            }
            for (row, column), rows in self._cells.items()
            if len(rows)
        ]
        columns = _OUTCOMES if is_multilabel else self.classes
        return {"rows": self.classes, "columns": columns, "cells": cells}

    def in_cell(self, row: int, column: int) -> list[str]:
        return self._keys(self._cells.get((row, column), ()))

    @cached_property
    def _cells(self) -> dict[tuple[int, int], Any]:
        """Each cell's training rows, the most suspect first."""
        rows = self._issues.ranking
        truth, called = self._targets[rows], self._predicted[rows]
        if self.task == MULTILABEL:
            return {
                (index, column): rows[(truth[:, index] == has) & (called[:, index] == said)]
                for index in range(len(self.classes))
                for column, (has, said) in enumerate([(1, 1), (1, 0), (0, 1), (0, 0)])
            }
        cells = defaultdict(list)
        for row, label, answer in np.column_stack([rows, truth, called]).tolist():
            cells[label, answer].append(row)
        return dict(cells)

    def _keys(self, rows: np.ndarray | Sequence[int]) -> list[str]:
        return [self.training_keys[row] for row in rows]


def _with_all_names(inventory: Inventory) -> list[Item]:
    items, former = list(_items(inventory)), defaultdict(list)
    n_files = Counter(item.digest for item in items)
    items = [replace(i, is_copy=True) if n_files[i.digest] > 1 else i for i in items]
    if inventory.corrected_digests:
        in_use = {name for item in items for name in item.names}
        for name, digest in inventory.corrected_digests.items():
            if id_key(name) not in in_use:
                former[digest].append(name)
    return [replace(i, former=tuple(former[i.digest])) if i.digest in former else i for i in items]


def _items(inventory: Inventory) -> Iterator[Item]:
    """The samples, and then those that corrections left out, so that they can be put back."""
    before = {change.id: change.before for change in inventory.corrections}
    n_training = 0
    for s in inventory.samples:
        row = n_training if s.split == TRAIN else None
        n_training += s.split == TRAIN
        path, in_data = inventory.paths[s.digest], before.get(s.id, s.label)
        yield Item(s.id, path, s.split, in_data, s.label, s.group, s.digest, row)
    left_out = {change.id for change in inventory.corrections if not change.after}
    for place in inventory.placements.images:
        if place.id in left_out and place.digest in inventory.paths:
            split, path = TEST if place.fold is None else TRAIN, inventory.paths[place.digest]
            yield Item(place.id, path, split, before[place.id], digest=place.digest)
