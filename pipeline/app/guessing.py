"""Guesses at unlabelled images: a trained model's, or from class names and the labels so far."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from ..members.text_tower import class_vectors
from ..stacking.intervals import interval
from ..tasks.rule import DecisionRule
from .catalog import Opinion, as_labels
from .guesser import Guesser
from .labels import Labels
from .pool import Reading
from .ranking import labelling_order, next_batch

#: A score is shown from this many test labels on.
SCORE_LABELS = 50

# Of more images than these, a round takes a sample, so that its time does not grow.
_MOST_CANDIDATES, _MOST_FITTED, _MOST_TYPICAL = 3000, 1500, 500
_CURVE_POINTS = 12


class Guesses:
    """A trained model's, which stay as they are until it is trained again.

    Args:
        labels: as they stand.
        readings: by the images' keys.
        unticked: the guesses that each image was said not to have.
    """

    def __init__(
        self,
        labels: Labels,
        readings: Mapping[str, Reading],
        unticked: Mapping[str, Collection[str]],
    ) -> None:
        self.labels, self.readings, self.unticked = labels, readings, unticked
        self._task, self._catalog = labels.task, labels.images.catalog

    @property
    def classes(self) -> Sequence[str]:
        return self._catalog.classes

    @property
    def rule(self) -> DecisionRule:
        return self._catalog.record.rule

    def probabilities(self, keys: Sequence[str]) -> np.ndarray:
        return np.array([self.readings[key].probabilities for key in keys])

    def score(self) -> dict[str, Any]:
        """Of the guesses, where they differ from the model's."""
        return {}

    def opinion(self, key: str) -> Opinion:
        found = self.probabilities([key])
        (label,) = as_labels(self._task, self.rule.decide(found), self.classes)
        return Opinion(label, self.classes, found[0], self.readings[key].unfamiliar)

    def ranked(self) -> list[str]:
        """Images to label one at a time, the most useful first."""
        if not (keys := self._candidates()):
            return []
        order = labelling_order(self._task, self.probabilities(keys), self._embeddings(keys))
        return [keys[row] for row in order]

    def batch(self, size: int, guess: str | None, passed: Collection[str]) -> tuple[str, list[str]]:
        """A guess, and the images to confirm it on, but for those that were `passed` over."""
        if not (keys := self._candidates(passed)):
            return "", []
        guess, rows = next_batch(
            self._task,
            self.rule,
            self.classes,
            self.probabilities(keys),
            [self.unticked.get(key, ()) for key in keys],
            Counter(self.labels.on_side(is_tested=False).values()),
            size,
            guess if guess in self.classes else None,
        )
        return guess, [keys[row] for row in rows]

    def _candidates(self, passed: Collection[str] = ()) -> list[str]:
        keys = [key for key in self.labels.unlabelled(self.readings) if key not in passed]
        np.random.default_rng(len(self.labels.made)).shuffle(keys)
        return sorted(keys, key=lambda key: key not in self.unticked)[:_MOST_CANDIDATES]

    def _embeddings(self, keys: Sequence[str]) -> np.ndarray:
        return np.array([self.readings[key].embedding for key in keys], np.float32)


class LearntGuesses(Guesses):
    """From the names of the classes and the training labels. Test labels only score them."""

    @property
    def classes(self) -> Sequence[str]:
        return self.labels.classes

    @property
    def rule(self) -> DecisionRule:
        return self._task.plain_rule

    def probabilities(self, keys: Sequence[str]) -> np.ndarray:
        return self._guesser.probabilities(self._embeddings(keys))

    def score(self) -> dict[str, Any]:
        """The test accuracy with its interval, and against the number of labels."""
        tested, items = self.labels.on_side(is_tested=True), self.labels.images.items
        if not (keys := [key for key in tested if key in self.readings]):
            return {}
        truth = self._task.encode([tested[key] for key in keys], self.classes)
        sizes = np.unique(np.linspace(0, len(self._fitted), _CURVE_POINTS).astype(int))
        found = self._guesser.by_size(self._embeddings(keys), sizes.tolist())
        hits = [each.argmax(axis=1) == truth for each in found]
        score = interval(hits[-1], np.array([items[key].group or key for key in keys]))
        n_labels = sizes * len(self._trained) / max(len(self._fitted), 1)
        curve = np.column_stack([n_labels.round(), np.mean(hits, axis=1)]).tolist()
        return {"score": score._asdict() | {"n_images": len(keys)}, "curve": curve}

    @cached_property
    def _trained(self) -> dict[str, str]:
        labels = self.labels.on_side(is_tested=False)
        return {key: label for key, label in labels.items() if key in self.readings}

    @cached_property
    def _fitted(self) -> list[str]:
        keys = list(self._trained)
        return [
            keys[row]
            for row in np.linspace(0, len(keys) - 1, min(len(keys), _MOST_FITTED), dtype=int)
        ]

    @cached_property
    def _guesser(self) -> Guesser:
        classes, further = np.array(self.classes), self.labels.images.further
        possible = {key: classes == self._trained[key] for key in self._fitted}
        for key in self.labels.unlabelled(self.unticked)[-_MOST_TYPICAL:]:
            if (left := ~np.isin(classes, [*self.unticked[key]])).any() and key in self.readings:
                possible[key] = left
        read = (key for key in further if key in self.readings)
        sample = self._embeddings([*islice(read, _MOST_TYPICAL)])
        return Guesser(
            class_vectors(self.labels.described),
            sample,
            self._embeddings([*possible]).reshape(-1, sample.shape[1]),
            np.array([*possible.values()]).reshape(-1, len(classes)),
        )
