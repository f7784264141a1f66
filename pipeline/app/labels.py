"""Each image's label as it stands, and the changes that the page makes."""

import threading
import uuid
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, cached_property, partial
from pathlib import Path

from ..data.dataset import TEST, TRAIN, Row
from ..data.identity import Line, id_key
from ..data.sources.names import tidy
from ..errors import StackfoldError, some
from ..store.run import Run
from .catalog import Catalog, Item, key_of
from .labelling import COLUMNS, Labelling
from .sheet import Cells, Sheet, Undo

#: An image's label, and its line in corrections.csv if it has one.
Seen = tuple[str, str | None]


class Images:
    """The run's images and the folder's. Training, or a look at the folder, makes a new one."""

    def __init__(self, catalog: Catalog, further: Sequence[Item] = ()) -> None:
        self.catalog = catalog
        #: By their keys: the folder's, and all.
        self.further = {item.key: item for item in further}
        self.items = self.further | catalog.items
        #: The key and the label that each line of corrections.csv is known to stand for.
        self.meant: dict[Line, tuple[str, str]] = {}

    def corrected(self, lines: Sequence[Line]) -> dict[str, tuple[Line, str]]:
        """The line that is in force for each image that has one, with its label, by its key."""
        known = {self.meant[n][0]: (n, self.meant[n][1]) for n in lines if n in self.meant}
        if len(known) == len(lines):  # So a choice need not go through every image of the run.
            return known
        keys, history = list(self.items), self.catalog.history
        rows = [Row(i.id, Path(i.path), i.in_data, digest=i.digest) for i in self.items.values()]
        chosen = history.in_force(history.follow(lines, rows), rows, self.catalog.task)
        self.meant |= {line: (keys[at], label) for at, (line, label) in chosen.items()}
        return {keys[at]: choice for at, choice in chosen.items()}


class Labels:
    """The labels at one moment.

    Args:
        images: what they are of.
        corrections: the lines of corrections.csv.
        table: those of labels.csv, if the run's data is made on the page.
        named: the classes of such a run.
    """

    def __init__(
        self,
        images: Images,
        corrections: Sequence[Line],
        table: Sequence[Line] | None,
        named: Mapping[str, str] | None,
    ) -> None:
        self.images, self.task = images, images.catalog.task
        self.sources = images, corrections, table, named
        known = [*(named or images.catalog.classes)]
        spelled = cache(lambda label: self.task.read(label, known))
        #: By the images' keys: each one's line in corrections.csv, and the label that it gives.
        self.lines, self.chosen = dict[str, Line](), dict[str, str]()
        for key, (line, label) in images.corrected(corrections).items():
            self.lines[key], self.chosen[key] = line, spelled(label)
        #: By the images' keys: each one's line in labels.csv.
        self.rows = {key_of(line.name): line for line in table or ()}
        self._given = None
        if table is not None:
            given = {key: spelled(line.text) for key, line in self.rows.items() if line.text}
            self._given = {key: label for key, label in given.items() if key in images.items}
        #: The labels that were made on the page, in the order in which their images got one.
        self.made = (self._given or {}) | self.chosen
        used = self.task.classes_in(filter(None, self.made.values()))
        self.classes = list(dict.fromkeys([*known, *used]))
        self.described = {name: (named or {}).get(name, "") for name in self.classes}

    def in_data(self, key: str) -> str:
        return self.images.items[key].in_data if self._given is None else self._given.get(key, "")

    def of(self, key: str) -> str:
        """Empty if the image has none, or is left out."""
        return self.chosen[key] if key in self.chosen else self.in_data(key)

    def on_side(self, is_tested: bool) -> dict[str, str]:
        """The labels of the test set, or those of training, the ones made on the page first."""
        items = self.images.items
        keys = self.made if self._given is not None else self.made | self.images.catalog.items
        found = {key: self.of(key) for key in keys if (items[key].split == TEST) == is_tested}
        return {key: label for key, label in found.items() if label}

    def unlabelled(self, keys: Iterable[str], is_tested: bool = False) -> list[str]:
        """Those among `keys` that are yet to be labelled, for training or for the test set."""
        waiting = self._waiting[is_tested]
        return [key for key in keys if key in waiting]

    @cached_property
    def _waiting(self) -> dict[bool, set[str]]:
        found: dict[bool, set[str]] = {False: set(), True: set()}
        for key, item in self.images.items.items():
            if key not in self.made and not self.in_data(key):
                found[item.split == TEST].add(key)
        return found

    @cached_property
    def n_pending(self) -> int:
        """How many differ from those that the model was trained with."""
        catalog, items = self.images.catalog, self.images.items
        keys = self.made.keys() | (catalog.corrected if self._given is None else catalog.items)
        return sum(self.of(key) != items[key].trained and not items[key].refusal for key in keys)


class Editor:
    """Saves choices. It is safe to share between threads.

    In a run that started without labels, an image's label goes into that run's data, labels.csv,
    until training has read it. Every other choice goes into corrections.csv.
    """

    def __init__(self, run: Run, labelling: Labelling | None) -> None:
        self._labelling, self._corrections = labelling, Sheet(run.corrections)
        self._table = Sheet(labelling.table, COLUMNS) if labelling else None
        self._labels: Labels | None = None
        self._steps: dict[str, Sequence[Undo]] = {}
        self.lock = threading.RLock()

    def labels(self, images: Images) -> Labels:
        """It is the same object until something changes."""
        with self.lock:
            table = self._table.lines() if self._table else None
            named = self._labelling.classes() if self._labelling else None
            sources = images, self._corrections.lines(), table, named
            if self._labels is None or self._labels.sources != sources:
                self._labels = Labels(*sources)
            return self._labels

    def choose(
        self, images: Images, seen: Mapping[str, Seen], label: str | None, added: Sequence[str]
    ) -> str:
        """Give images a label, and return the step by which to undo that.

        Args:
            images: all that the page may show.
            seen: how each image stood when the user looked at it, by its key.
            label: the empty one leaves them out, and `None` goes back to the data's.
            added: the new classes that the user has asked for.
        """
        with self.lock:
            labels = self.labels(images)
            label = label and labels.task.read(tidy(label), labels.classes)
            _check_classes(labels, seen, label or "", added)
            rows: dict[Line, Cells] = {}
            lines: dict[Line, Cells] = {}
            for key, before in seen.items():
                item, now = images.items[key], (labels.of(key), labels.chosen.get(key))
                if now != before and now[0] != label:
                    state = f"is {now[0]}" if now[0] else "has no label"
                    raise StackfoldError(f"{item.id} was changed elsewhere, and now {state}.")
                line = labels.lines.get(key) or Line(tidy(item.id), label or "")
                cells = {"image": item.id, "label": label or ""}
                is_new = not (labels.in_data(key) and key in images.catalog.items)
                if self._table and label and is_new:
                    split = TEST if item.split == TEST else TRAIN
                    row = labels.rows.get(key) or Line(item.id, "")
                    rows[row] = cells | {"split": split, "group": item.group}
                elif label is not None:
                    lines[line] = cells
                    images.meant[Line(tidy(item.id), label)] = key, label
                if key in labels.lines:
                    lines.setdefault(line, None)
            return self.step(*self._edit(rows, lines))

    def name_class(self, images: Images, old: str | None, name: str, merges: bool) -> str:
        """Add a class, or rename `old`. Only with `merges` may the name be another class's."""
        if not (self._labelling and self._table):
            raise StackfoldError("This run's classes are those of its data, so change them there.")
        with self.lock:
            labels, before = self.labels(images), self._labelling.classes()
            others = [known for known in labels.classes if known != old]
            name = labels.task.read(tidy(name), others)
            if old not in (None, *labels.classes) or merges != (name in others):
                raise StackfoldError("The classes were changed elsewhere.")
            if not name or ":" in name or len({*others, name}) < 2:
                raise StackfoldError("A run needs two classes, whose names have no colon.")
            # A description that was written for one name need not suit another.
            kept = (name if known == old else known for known in [*labels.classes, name])
            after = {known: before.get(known, "") for known in kept}

            def renamed(sheet: Sheet) -> dict[Line, Cells]:
                spelled = partial(labels.task.read, classes=labels.classes)
                return {n: {"label": name} for n in sheet.lines() if spelled(n.text) == old}

            undos = self._edit(renamed(self._table), renamed(self._corrections))
            (labelling := self._labelling).write_classes(after)
            return self.step(*undos, lambda: labelling.write_classes(before))

    def follow(self, images: Images, moved: Mapping[str, str]) -> None:
        """Give the lines of files that have moved their new paths."""
        known = images.catalog.items
        # Training reads a name that it knows as the picture that had it, and follows that itself.
        unfollowed = {
            old: new
            for old, new in moved.items()
            if key_of(old) not in known or (new and key_of(new) not in known)
        }
        with self.lock:
            if self._table:
                _move(self._table, moved)
            _move(self._corrections, unfollowed)

    def step(self, *undos: Undo) -> str:
        self._steps[name := uuid.uuid4().hex] = undos
        return name

    def undo(self, step: str) -> None:
        with self.lock:
            if step not in self._steps:
                raise StackfoldError("That choice can no longer be undone.")
            for undo in self._steps.pop(step):
                undo()

    def _edit(self, rows: Mapping[Line, Cells], lines: Mapping[Line, Cells]) -> list[Undo]:
        """Both files change, or neither."""
        undos = [self._table.edit(rows)] if self._table else []
        try:
            return [*undos, self._corrections.edit(lines)]
        except (StackfoldError, OSError):
            for undo in undos:
                undo()
            raise


def _move(sheet: Sheet, moved: Mapping[str, str]) -> None:
    """Of the lines for several copies, the one copy that is left gets one."""
    lines = {id_key(line.name): line for line in sheet.lines()}
    leaving = {lines.pop(id_key(old)): new for old, new in moved.items() if id_key(old) in lines}
    heirs = {new: line for line, new in leaving.items() if new and id_key(new) not in lines}
    sheet.edit(dict.fromkeys(leaving) | {line: {"image": new} for new, line in heirs.items()})


def _check_classes(labels: Labels, keys: Iterable[str], label: str, added: Sequence[str]) -> None:
    """Refuse a class that nobody asked for, and one that training would."""
    task, items = labels.task, labels.images.items
    names = task.classes_in(filter(None, [label]))
    new, asked = set(names) - set(labels.classes), set(map(tidy, added)) - set(labels.classes)
    if unread := asked - new:
        raise StackfoldError(
            f"'{some(unread)}' would not be read as one new name. Write it without , ; | or ?."
        )
    if new - asked:
        raise StackfoldError(f"There is no class '{some(new - asked)}' any more.")
    if new and task.is_ordered:
        raise StackfoldError(
            f"'{some(new)}' is not one of this run's grades. Add it to the data, and to --grades."
        )
    if new and any(items[key].split == TEST for key in keys):
        raise StackfoldError(
            f"A test image cannot start the class '{some(new)}', which the model could not learn "
            "from it. Give the class to a training image first."
        )
