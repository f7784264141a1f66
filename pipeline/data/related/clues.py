"""A clue is one sign that images belong together. This joins clues into units, within bounds."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

Key = TypeVar("Key", bound=Hashable)

#: The share of all images that one group may hold, and that a chain of several groups may.
_LARGEST_GROUP = 1 / 3
_LARGEST_CHAIN = 1 / 10
#: A group with more than this share of a class is just the class under another name.
_MOST_OF_A_CLASS = 0.75
#: A class with fewer images than this may well come from one subject.
_SMALL_CLASS = 10


class Group(NamedTuple):
    name: str
    rows: list[int]


@dataclass(frozen=True)
class Clue:
    #: Completes "tied by ...".
    evidence: str
    groups: Sequence[Group]
    #: The header, if the groups are the values of a table's column.
    column: str = ""
    #: Whether a header or a name says what the groups are, as 'patient' and 'clip' do.
    names_subjects: bool = False
    #: What would be a group, if it did not hold so much of the data or of a class.
    too_large: Sequence[Group] = ()


class Bounds:
    """How large a guessed group may grow before it spoils the split.

    `labels` has each row's class, or "" where the label must have no say in the groups.
    Rows that are not to be split may have a column's or a named subject's groups at any size.
    """

    def __init__(self, labels: Sequence[str], is_to_be_split: bool = True) -> None:
        self.labels = labels
        self.class_sizes = Counter(filter(None, labels))
        self.largest_group = _LARGEST_GROUP * len(labels)
        self._largest_subject = self.largest_group if is_to_be_split else len(labels)
        self.largest_chain = _LARGEST_CHAIN * len(labels)

    def largest_in(self, clue: Clue) -> float:
        return self._largest_subject if clue.column or clue.names_subjects else self.largest_group

    def is_too_broad(self, rows: Sequence[int]) -> bool:
        return len(rows) > self.largest_group or self.fills_a_class(rows)

    def fills_a_class(self, rows: Sequence[int]) -> bool:
        filled = self._classes_filled_by(rows)
        return any(self.class_sizes[label] >= _SMALL_CLASS for label in filled)

    def restates_the_classes(self, groups: Sequence[Group]) -> bool:
        """Whether most classes lie within one group, so that they could not be validated."""
        filled = {label for group in groups for label in self._classes_filled_by(group.rows)}
        return 2 * sum(self.class_sizes[label] for label in filled) > self.class_sizes.total()

    def _classes_filled_by(self, rows: Sequence[int]) -> list[str]:
        held = Counter(self.labels[row] for row in rows)
        return [
            label
            for label, size in held.items()
            if label and size > max(1, _MOST_OF_A_CLASS * self.class_sizes[label])
        ]


def rows_by_key(keys: Iterable[Key]) -> dict[Key, list[int]]:
    found = defaultdict(list)
    for row, key in enumerate(keys):
        found[key].append(row)
    return dict(found)


def join(units: np.ndarray, groups: Iterable[Sequence[int]]) -> np.ndarray:
    """The units that result when each group's rows are tied, directly or through other rows."""
    pairs = np.array([(rows[0], row) for rows in groups for row in rows[1:]], int).reshape(-1, 2)
    first, second = units[pairs.T]
    graph = coo_array((np.ones(len(pairs)), (first, second)), shape=(units.max() + 1,) * 2)
    return connected_components(graph, directed=False)[1][units]


def follow(units: np.ndarray, clue: Clue, bounds: Bounds) -> np.ndarray:
    """Join the clue's groups to the units, except where they would chain into a lump."""
    largest = bounds.largest_in(clue)
    groups = [group.rows for group in clue.groups if 1 < len(group.rows) <= largest]
    joined = join(units, groups)
    largest_piece = np.zeros(joined.max() + 1, int)
    np.maximum.at(largest_piece, joined, np.bincount(units)[units])
    for rows in groups:
        largest_piece[joined[rows[0]]] = max(largest_piece[joined[rows[0]]], len(rows))

    def is_lump(rows: list[int], piece: int) -> bool:
        if len(rows) == piece:
            return False
        return len(rows) > max(bounds.largest_chain, 1.5 * piece) or (
            # A patient may well hold a rare class, and a column is too sure a sign to give up.
            len(rows) > largest if clue.column else bounds.is_too_broad(rows)
        )

    chains = rows_by_key(joined.tolist())
    lumps = {chain for chain, rows in chains.items() if is_lump(rows, largest_piece[chain])}
    return join(units, (rows for rows in groups if joined[rows[0]] not in lumps))
