"""Guesses from class names, corrected by the labels so far. It is fitted anew after each batch.

It is a kernel ridge regression on what the names get wrong, like the head that training fits. That
head takes its scales from the labelled images, but these are no fair sample: after one batch, all
have the same class. So here every scale comes from the folder, and no parameter is searched.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from ..learners.class_names import Guess
from ..learners.gram import scale_for
from .ranking import squared_distances

# How far the names are trusted, and how fast the kernel falls off, for images of unit length.
_TRUST, _GAMMA = 0.7, 0.25
# The ridge penalty of a label, and that of an unticked image, of which less is known.
_PENALTY, _UNTICKED_PENALTY = 0.03, 0.3
# Lets many labels, but not one batch, make a class more common everywhere.
_BIAS = 0.002
_FLOOR = 1e-3


class Guesser:
    """All features are SigLIP 2's.

    Args:
        vectors: a row for each class's name.
        sample: the features of a fair sample of the folder.
        features: those of the labelled images, in the order of labelling, and then the unticked.
        possible: (images, classes): what each of those may be. With a label, that is one class.
    """

    def __init__(
        self, vectors: np.ndarray, sample: np.ndarray, features: np.ndarray, possible: np.ndarray
    ) -> None:
        self._names = Guess.of(vectors).centred(sample)
        self._mean = sample.mean(axis=0)
        self._scale = scale_for(sample.std(axis=0)) * np.float32(np.sqrt(sample.shape[1]))
        self._sample, self._points = self._scaled(sample), self._scaled(features)
        # The kernel is centred on the folder, so that a class gains only where it has labels.
        self._typical = _kernel(self._points, self._sample).mean(axis=1)
        self._overall = _kernel(self._sample, self._sample).mean()

        named = self._names.predict_proba(features)
        targets = _normalised((named + _FLOOR) * possible)
        penalties = np.where(possible.sum(axis=1) == 1, _PENALTY, _UNTICKED_PENALTY)
        self._factor = cholesky(self._similarity(features) + np.diag(penalties), lower=True)
        self._errors = solve_triangular(self._factor, targets - self._prior(features), lower=True)

    def probabilities(self, features: np.ndarray) -> np.ndarray:
        return self.by_size(features, [len(self._points)])[0]

    def by_size(self, features: np.ndarray, sizes: Sequence[int]) -> list[np.ndarray]:
        """The probabilities as they were after so many of the images.

        The corner of a Cholesky factor is the factor of the corner, so that takes no further fit.
        """
        prior, similarity, found = self._prior(features), self._similarity(features), []
        for n in sizes:
            dual = solve_triangular(self._factor[:n, :n].T, self._errors[:n])
            found.append(_normalised((prior + similarity[:, :n] @ dual).clip(_FLOOR)))
        return found

    def _prior(self, features: np.ndarray) -> np.ndarray:
        named = self._names.predict_proba(features)
        return _TRUST * named + (1 - _TRUST) / named.shape[1]

    def _similarity(self, features: np.ndarray) -> np.ndarray:
        rows = self._scaled(features)
        typical = _kernel(rows, self._sample).mean(axis=1, keepdims=True)
        return _kernel(rows, self._points) - typical - self._typical + self._overall + _BIAS

    def _scaled(self, features: np.ndarray) -> np.ndarray:
        return (features - self._mean) / self._scale


def _kernel(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    return np.exp(-_GAMMA * squared_distances(rows, others))


def _normalised(scores: np.ndarray) -> np.ndarray:
    return scores / scores.sum(axis=1, keepdims=True)
