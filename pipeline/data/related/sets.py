"""Sets of related images, and how they join into groups without making one lump of the data."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

Key = TypeVar("Key", bound=Hashable)

#: The share of all images that one set may hold, and that a chain of several sets may.
LARGEST_SET, _LARGEST_CHAIN = 1 / 3, 1 / 10
_MOST = 0.75
#: A class with fewer images than this may well come from one subject.
_SMALL_CLASS = 10


@dataclass(frozen=True)
class Field:
    """The rows that share each value of a field. Versions of one picture count as a field too."""

    name: str
    sets: dict[str, list[int]]
    is_column: bool = False
    #: Whether a word, such as 'patient' or 'clip', says what the values stand for.
    is_named: bool = False
    #: For a start of the path: each row's path before its last step.
    parents: Sequence[str] = ()

    @property
    def shown(self) -> str:
        return f"the column '{self.name}'" if self.is_column else self.name

    @cached_property
    def shared(self) -> list[list[int]]:
        return [rows for rows in self.sets.values() if len(rows) > 1]


@dataclass(frozen=True)
class Labels:
    """Each row's class, or "" where its label must have no say in the groups."""

    labels: Sequence[str]
    classes: Collection[str] = ()
    #: Rows that are only scored can have a subject's groups at any size.
    are_split: bool = True

    @cached_property
    def class_sizes(self) -> Counter[str]:
        return Counter(filter(None, self.labels))

    def filled_by(self, rows: Sequence[int]) -> dict[str, int]:
        """The classes that lie mostly within these rows, with their number of rows there."""
        held = Counter(self.labels[row] for row in rows)
        return {c: n for c, n in held.items() if c and n > max(1, _MOST * self.class_sizes[c])}

    def is_whole_classes(self, rows: Sequence[int]) -> bool:
        n_labelled = sum(bool(self.labels[row]) for row in rows)
        return sum(self.filled_by(rows).values()) > _MOST * n_labelled

    def is_one_class(self, rows: Sequence[int]) -> bool:
        held = Counter(filter(None, (self.labels[row] for row in rows)))
        return max(held.values(), default=0) > _MOST * held.total()

    def is_too_broad(self, rows: Sequence[int]) -> bool:
        if len(rows) > LARGEST_SET * len(self.labels):
            return True
        return any(self.class_sizes[label] >= _SMALL_CLASS for label in self.filled_by(rows))

    def usable(self, field: Field) -> list[list[int]]:
        """The sets that can be kept whole, and still leave most classes to be validated."""
        sets = field.shared
        if field.is_named and not self.are_split:
            return sets
        if 2 * sum(sum(self.filled_by(rows).values()) for rows in sets) > self.class_sizes.total():
            return [rows for rows in sets if not self.filled_by(rows)]
        if field.is_column or field.is_named:  # A patient may well hold a rare class.
            return [rows for rows in sets if len(rows) <= LARGEST_SET * len(self.labels)]
        return [rows for rows in sets if not self.is_too_broad(rows)]


def rows_by_key(keys: Iterable[Key]) -> dict[Key, list[int]]:
    found = defaultdict(list)
    for row, key in enumerate(keys):
        found[key].append(row)
    return dict(found)


def n_distinct(numbers: np.ndarray) -> int:
    return len(np.unique(numbers))


def join(groups: np.ndarray, sets: Iterable[Sequence[int]]) -> np.ndarray:
    """Each row's group once every set lies within one."""
    pairs = np.array([(rows[0], row) for rows in sets for row in rows[1:]], int).reshape(-1, 2)
    first, second = groups[pairs.T]
    graph = coo_array((np.ones(len(pairs)), (first, second)), shape=(groups.max() + 1,) * 2)
    return connected_components(graph, directed=False)[1][groups]


def in_lumps(groups: np.ndarray, sets: Sequence[Sequence[int]]) -> list[bool]:
    """Whether each set would help to chain many groups into one that is far larger."""
    joined = join(groups, sets)
    largest_piece = np.zeros(joined.max() + 1, int)
    np.maximum.at(largest_piece, joined, np.bincount(groups)[groups])
    chains = [joined[rows[0]] for rows in sets]
    np.maximum.at(largest_piece, chains, [len(rows) for rows in sets])
    limit = np.clip(1.5 * largest_piece, _LARGEST_CHAIN * len(groups), LARGEST_SET * len(groups))
    is_lump = np.bincount(joined) > np.maximum(limit, largest_piece)
    return [bool(is_lump[chain]) for chain in chains]


def join_without_lumps(groups: np.ndarray, sets: Sequence[Sequence[int]]) -> np.ndarray:
    lumps = in_lumps(groups, sets) if sets else []
    return join(groups, (rows for rows, is_lump in zip(sets, lumps, strict=True) if not is_lump))
