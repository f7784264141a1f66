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


class _Agreement(NamedTuple):
    #: In standard deviations.
    significance: float = 0.0
    #: From 0 for chance to 1 for all that is possible.
    strength: float = 0.0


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
        chosen = [(False, -len(pixels.shared), pixels)]
        # A start of the path is tried last, for a part that means nothing without its folder.
        for field in sorted(
            fields, key=lambda f: (not f.is_named, bool(f.parents), -len(f.shared))
        ):
            n_left = n_distinct(join(groups, field.shared))
            if n_left == n_distinct(groups):
                continue
            is_sure = field.is_named and (len(field.shared) >= MANY_VALUES or not chosen[1:])
            if not field.is_named:
                if len(field.shared) < MANY_VALUES and chosen[1:]:
                    continue
                # With no labels to go by, a value for each class is taken for the class.
                if not self.labels.class_sizes and len(field.sets) <= len(self.labels.classes):
                    continue
                is_group, label = self._is_group(field, self.rows, _CLEAR)
                if is_group and chosen[1:] and n_left < _NEARLY_ALL * n_distinct(groups):
                    # A patient's age shares the patient's label too. One image each undoes that.
                    first = np.sort(np.unique(groups[self.rows], return_index=True)[1])
                    is_group, _ = self._is_group(field, self.rows[first], _CLEAR_AGAIN)
                if not is_group:
                    continue
                is_sure = label.significance >= _CLEAR and len(field.shared) >= MANY_VALUES
            chosen.append((is_sure, -len(field.shared), field))
            groups = join_without_lumps(groups, self.labels.usable(field))
        # A shared label is what leaks most. Among equals, the finer field goes first.
        return [field for *_, field in sorted(chosen, key=lambda c: (not c[0], c[1]))]

    def _is_group(self, field: Field, rows: np.ndarray, clear: float) -> tuple[bool, _Agreement]:
        values = np.full(len(self.looks), -1)
        for number, members in enumerate(field.sets.values()):
            # A value that stands for whole classes would pass, and says nothing of subjects.
            if 3 * len(members) <= len(values) and not self.labels.is_whole_classes(members):
                values[members] = number
        rows = rows[values[rows] >= 0]
        values = np.unique(values[rows], return_inverse=True)[1]
        sizes = np.bincount(values)
        if (n_values := int((sizes > 1).sum())) < FEWEST_VALUES:
            return False, _Agreement()

        labels = np.unique([self.labels.labels[row] for row in rows], return_inverse=True)[1]
        parents = [field.parents[row] if field.parents else "" for row in rows]
        label = _agreement(_partners(values), labels, np.unique(parents, return_inverse=True)[1])
        asked = np.flatnonzero(sizes[values] > 1)[:_MOST_ASKED]
        possible = np.minimum(sizes[values[asked]] - 1, _N_PARTNERS).sum()
        look = _agreement(_neighbours(self.looks[rows], asked), values, labels, possible)

        has_many = n_values >= max(MANY_VALUES, sizes[sizes > 1].mean())
        is_worth = has_many or n_values * (label.strength + look.strength) > _WORTH_ITS_COST
        return is_worth and max(label.significance, look.significance) >= clear, label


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
