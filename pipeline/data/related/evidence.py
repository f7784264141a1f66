"""Decides which fields are groups: those whose images share a label or a look beyond chance."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .candidates import FEWEST_VALUES, MANY_VALUES
from .sets import Field, Labels, join, join_without_lumps, n_distinct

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
        groups = np.arange(len(self.looks))
        chosen = [(_BY_SIZE, -len(pixels.shared), pixels)]
        # A start of the path is tried last, for a part that means nothing without its folder.
        for field in sorted(
            fields, key=lambda f: (not f.is_named, bool(f.parents), -len(f.shared))
        ):
            has_many, is_first = len(field.shared) >= MANY_VALUES, n_distinct(groups) == len(groups)
            if field.is_named:
                is_sure = has_many or is_first
            elif (has_many or is_first) and (label := self._adds_groups(field, groups)):
                is_sure = has_many and label.significance >= _CLEAR
            else:
                continue
            rank = _SURE if is_sure else _BEFORE_PIXELS if _holds_most(field, pixels) else _BY_SIZE
            chosen.append((rank, -len(field.shared), field))
            groups = join_without_lumps(groups, self.labels.usable(field))
        # A shared label is what leaks most. Among equals, the finer field goes first.
        return [field for *_, field in sorted(chosen, key=lambda entry: entry[:2])]

    def _adds_groups(self, field: Field, groups: np.ndarray) -> _Agreement | None:
        n_left, n_groups = n_distinct(join(groups, field.shared)), n_distinct(groups)
        # With no labels to go by, a value for each class is taken for the class.
        is_class = not self.labels.class_sizes and len(field.sets) <= len(self.labels.classes)
        if n_left == n_groups or is_class or not (label := self._test(field, self.rows, _CLEAR)):
            return None
        if n_groups == len(groups) or n_left >= _NEARLY_ALL * n_groups:
            return label
        # A patient's age shares the patient's label too. One image of each group undoes that.
        first = np.sort(np.unique(groups[self.rows], return_index=True)[1])
        return label if self._test(field, self.rows[first], _CLEAR_AGAIN) else None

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

        labels = np.unique([self.labels.labels[row] for row in rows], return_inverse=True)[1]
        paths = [field.parents[row] if field.parents else "" for row in rows]
        parents = np.unique(paths, return_inverse=True)[1]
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
