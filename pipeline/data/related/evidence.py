"""Decides which fields are groups: those whose images share a label or a look beyond chance."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from .candidates import FEWEST_VALUES, MANY_VALUES
from .sets import Field, Labels, in_lumps, join, join_without_lumps, n_distinct

_N_SHUFFLES = 100
_N_PARTNERS = 3
_MOST_ASKED = 1000
#: In standard deviations of the shuffles. A field that has passed on its own needs less to show
#: that it says more than the finer fields do.
_CLEAR, _CLEAR_AGAIN = 5.0, 2.5
#: A few large groups cost a split much, so their number times their agreement must exceed this.
_WORTH_ITS_COST = 8
#: A field that leaves this share of the groups costs too little to need a second test.
_NEARLY_ALL = 0.8
#: How well a part that recurs in other folders must agree in look, to be a group in each.
_OWN_LOOK = 0.7
#: Between two fields that cross, a word or the pixels count as this much agreement in the labels.
_HEAD_START = 0.75
#: The order in which fields join.
_SURE, _BEFORE_PIXELS, _BY_SIZE = range(3)


class _Agreement(NamedTuple):
    #: In standard deviations.
    significance: float
    #: From 0 for chance to 1 for all that is possible.
    strength: float


@dataclass(frozen=True)
class Evidence:
    """What the tests may look at."""

    labels: Labels
    #: Rows in an order that depends on their content alone, with one for each picture.
    rows: np.ndarray
    #: (all rows, values): tiny colour thumbnails.
    looks: np.ndarray

    def choose(self, fields: Iterable[Field], pixels: Field) -> list[Field]:
        """The fields that are groups, and the pixels, in the order in which they should join."""
        chosen: list[tuple[int, Field]] = []
        groups = self._joined([])
        # A start of the path is tried last, for a part that means nothing without its folder.
        for field in sorted(
            fields, key=lambda f: (not f.is_named, bool(f.parents), -len(f.shared))
        ):
            has_many = len(field.shared) >= MANY_VALUES
            if field.is_named:
                is_sure = has_many or n_distinct(groups) == len(groups)
            elif label := self._adds_groups(field, groups):
                kept = [(r, f) for r, f in chosen if not self._displaces(field, label, f, pixels)]
                if not self._says_more(field, without := self._joined(f for _, f in kept)):
                    continue
                chosen, groups = kept, without
                is_sure = has_many and label.significance >= _CLEAR
            else:
                continue
            rank = _SURE if is_sure else _BEFORE_PIXELS if _holds_most(field, pixels) else _BY_SIZE
            chosen.append((rank, field))
            groups = join_without_lumps(groups, self.labels.usable(field))
        # A shared label is what leaks most. Among equals, the finer field goes first.
        ranked = sorted([(_BY_SIZE, pixels), *chosen], key=lambda e: (e[0], -len(e[1].shared)))
        return [field for _, field in ranked]

    def _joined(self, fields: Iterable[Field]) -> np.ndarray:
        alone = np.arange(len(self.looks))
        return reduce(join_without_lumps, map(self.labels.usable, fields), alone)

    def _adds_groups(self, field: Field, groups: np.ndarray) -> _Agreement | None:
        # With no labels to go by, a value for each class is taken for the class.
        is_class = not self.labels.class_sizes and len(field.sets) <= len(self.labels.classes)
        if is_class or n_distinct(join(groups, field.shared)) == n_distinct(groups):
            return None
        return self._test(field, self.rows, _CLEAR)

    def _says_more(self, field: Field, groups: np.ndarray) -> bool:
        """Whether a field that has passed on its own is a group beside the finer ones too."""
        n_left, n_groups = n_distinct(join(groups, field.shared)), n_distinct(groups)
        if n_groups == len(groups) or len(field.shared) < MANY_VALUES:
            return n_groups == len(groups)
        if n_left >= _NEARLY_ALL * n_groups:
            return True
        # A patient's age shares the patient's label too. One image of each group undoes that.
        first = np.sort(np.unique(groups[self.rows], return_index=True)[1])
        return bool(self._test(field, self.rows[first], _CLEAR_AGAIN))

    def _displaces(self, field: Field, label: _Agreement, rival: Field, pixels: Field) -> bool:
        """A clip and a frame's number cannot both stay whole, so the evidence is weighed."""
        if rival.is_named and len(rival.shared) >= MANY_VALUES:
            return False
        sets = self.labels.usable(field)
        if not sets or np.mean(in_lumps(self._joined([rival]), sets)) <= 0.5:
            return False
        has_pixels = _holds_most(field, pixels) and not _holds_most(rival, pixels)
        is_clear = label.significance >= _CLEAR and len(field.shared) >= MANY_VALUES
        values = join(self._joined([]), rival.shared)[self.rows]
        theirs = _agreement(_partners(values), *self._labels_and_parents(rival, self.rows))
        ours = label.strength * is_clear + _HEAD_START * has_pixels
        return ours > theirs.strength + _HEAD_START * rival.is_named

    def _labels_and_parents(self, field: Field, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        labels = [self.labels.labels[row] for row in rows]
        paths = [field.parents[row] if field.parents else "" for row in rows]
        return np.unique(labels, return_inverse=True)[1], np.unique(paths, return_inverse=True)[1]

    def _test(self, field: Field, rows: np.ndarray, clear: float) -> _Agreement | None:
        """If the field is a group, how well its images agree in their labels."""
        values = np.full(len(self.looks), -1)
        for number, members in enumerate(field.sets.values()):
            # A value that stands for whole classes would pass, and says nothing of subjects.
            if 3 * len(members) <= len(values) and not self.labels.is_whole_classes(members):
                values[members] = number
        # What a field costs a split depends on all of its values, also on the test set's.
        n_values = int((np.bincount(values[values >= 0]) > 1).sum())
        rows = rows[values[rows] >= 0]
        values = np.unique(values[rows], return_inverse=True)[1]
        sizes = np.bincount(values)
        if (sizes > 1).sum() < FEWEST_VALUES:
            return None

        labels, parents = self._labels_and_parents(field, rows)
        label = _agreement(_partners(values), labels, parents)

        means = np.zeros((parents.max() + 1, self.looks.shape[1]), self.looks.dtype)
        np.add.at(means, parents, self.looks[rows] / np.bincount(parents)[parents, None])
        asked = np.flatnonzero(sizes[values] > 1)[:_MOST_ASKED]
        possible = np.minimum(sizes[values[asked]] - 1, _N_PARTNERS).sum()
        pairs = _neighbours(self.looks[rows] - means[parents], asked)
        look = _agreement(pairs, values, labels, possible)

        has_many = n_values >= max(MANY_VALUES, sizes[sizes > 1].mean())
        is_worth = has_many or n_values * (label.strength + look.strength) > _WORTH_ITS_COST
        if field.parents and label.significance < clear:
            # cat/exposure1 looks like dog/exposure1, and cat/take1 only like itself.
            is_worth = look.strength >= _OWN_LOOK
        return label if is_worth and max(label.significance, look.significance) >= clear else None


def _holds_most(field: Field, pixels: Field) -> bool:
    """The versions of a picture mostly share a position, but need not share an exposure."""
    values = {row: value for value, rows in field.sets.items() for row in rows}
    n_held = sum(len({values.get(row) for row in rows}) == 1 for rows in pixels.shared)
    return 2 * n_held >= len(pixels.shared)


def _partners(values: np.ndarray) -> np.ndarray:
    """(2, pairs): each row with the next few that have its value."""
    order = np.argsort(values, kind="stable")
    pairs = np.hstack([[order[:-step], order[step:]] for step in range(1, _N_PARTNERS + 1)])
    return pairs[:, values[pairs[0]] == values[pairs[1]]]


def _neighbours(looks: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """(2, pairs): each asked row with those that look most like it."""
    from sklearn.neighbors import NearestNeighbors

    search = NearestNeighbors(n_neighbors=_N_PARTNERS + 1, algorithm="brute").fit(looks)
    nearest = search.kneighbors(looks[asked], return_distance=False)
    pairs = np.array([asked.repeat(_N_PARTNERS + 1), nearest.ravel()])
    return pairs[:, pairs[0] != pairs[1]]


def _agreement(
    pairs: np.ndarray, values: np.ndarray, strata: np.ndarray, possible: int | None = None
) -> _Agreement:
    """How often the pairs agree in `values`, against shuffles of those within each stratum."""
    rng, places = np.random.default_rng(0), np.argsort(strata, kind="stable")
    shuffled, by_chance = values.copy(), np.empty(_N_SHUFFLES)
    for n in range(_N_SHUFFLES):
        shuffled[places] = values[np.argsort(strata + rng.random(len(values)))]
        by_chance[n] = np.equal(*shuffled[pairs]).sum()
    excess = np.equal(*values[pairs]).sum() - by_chance.mean()
    room = (possible or pairs.shape[1]) - by_chance.mean()
    # The 1 keeps a single lucky pair from counting, where chance would give hardly any.
    return _Agreement(excess / np.sqrt(by_chance.var() + 1), max(0, excess / max(room, 1)))
