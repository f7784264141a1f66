"""Guesses at unlabelled images: a trained model's, or from class names and the labels so far."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .catalog import Opinion, as_labels
from .labels import Labels
from .pool import Reading
from .ranking import Round, labelling_order

# Each round looks at a random sample of a larger folder, so that its time does not grow.
_MOST_CANDIDATES = 4000
#: A score is shown from this many test labels on.
SCORE_LABELS = 50


class Guesses:
    """A trained model's, which stay as they are until it is trained again."""

    def __init__(self, labels: Labels, readings: Mapping[str, Reading]) -> None:
        self.labels, self.readings = labels, readings
        catalog = labels.images.catalog
        self._classes: Sequence[str] = catalog.classes
        self._rule = catalog.record.rule

    def probabilities(self, keys: Sequence[str]) -> np.ndarray:
        return np.array([self.readings[key].probabilities for key in keys])

    def opinion(self, key: str) -> Opinion:
        found = self.probabilities([key])
        (label,) = as_labels(self.labels.task, self._rule.decide(found), self._classes)
        return Opinion(label, self._classes, found[0], self.readings[key].unfamiliar)

    def ranked(self) -> list[str]:
        """Images to label one at a time, the most useful first."""
        if not (keys := self._candidates()):
            return []
        order = labelling_order(self.labels.task, self.probabilities(keys), self._embeddings(keys))
        return [keys[row] for row in order]

    def batch(
        self, size: int, guess: str | None, wrong: Mapping[str, set[str]], passed: set[str]
    ) -> tuple[str, list[str]]:
        """A guess, and the images to confirm it on. `wrong` has the guesses that were unticked."""
        if not (keys := [key for key in self._candidates(wrong) if key not in passed]):
            return "", []
        ruled_out = [wrong.get(key, set()) for key in keys]
        found = self.probabilities(keys), self._embeddings(keys)
        offer = Round(self.labels.task, self._rule, self._classes, *found, ruled_out)
        sizes = Counter(self.labels.on_side(is_tested=False).values())
        guess, rows = offer.batch(size, sizes, guess)
        return guess, [keys[row] for row in rows]

    def score(self) -> dict[str, Any]:
        return {}

    def _candidates(self, first: Mapping[str, object] = {}) -> list[str]:
        keys = self.labels.unlabelled(self.readings)
        np.random.default_rng(len(self.labels.made)).shuffle(keys)
        return sorted(keys, key=lambda key: key not in first)[:_MOST_CANDIDATES]

    def _embeddings(self, keys: Sequence[str]) -> np.ndarray:
        return np.array([self.readings[key].embedding for key in keys], np.float32)
