"""Scores, as plain functions of true labels and predicted probabilities."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

# Caps the cost of one confident mistake, and keeps logarithms finite.
SMALLEST_PROBABILITY = 1e-7
SMOOTHING = 0.01


class Credit(NamedTuple):
    """A score as what each image earns of what it could, so that groups can be resampled.

    Both arrays are (images, parts). The score is the mean over the parts of earned / possible:
    accuracy has one part, and macro F1 has one for each label.
    """

    earned: np.ndarray
    possible: np.ndarray

    @classmethod
    def of_mean(cls, values: np.ndarray, weights: np.ndarray | None = None) -> Self:
        weights = np.ones(len(values)) if weights is None else weights
        return cls((weights * values)[:, None], weights[:, None])

    @property
    def value(self) -> float:
        return float(mean_ratio(self.earned.sum(axis=0), self.possible.sum(axis=0)))

    def by_unit(self, units: np.ndarray) -> np.ndarray:
        """(units, 2 x parts): each unit's earned, and then its possible."""
        distinct, units = np.unique(units, return_inverse=True)
        sums = np.zeros((len(distinct), 2 * self.earned.shape[1]))
        np.add.at(sums, units, np.hstack(self))
        return sums


def mean_ratio(earned: np.ndarray, possible: np.ndarray) -> np.ndarray:
    """Over the last axis, without the parts in which nothing was possible."""
    counts = possible > 1e-9
    ratios = np.divide(earned, possible, out=np.zeros(earned.shape), where=counts)
    return ratios.sum(axis=-1) / np.maximum(counts.sum(axis=-1), 1)


def mean_of(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None


def log_probabilities(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, SMALLEST_PROBABILITY))


def smoothed_log(probabilities: np.ndarray) -> np.ndarray:
    """Logarithms as evidence. A model that gives a class nothing has not ruled it out."""
    return np.log(probabilities + SMOOTHING / probabilities.shape[-1])


def log_loss(
    labels: np.ndarray, probabilities: np.ndarray, weights: np.ndarray | None = None
) -> float:
    on_truth = probabilities[np.arange(len(labels)), labels]
    return float(-np.average(log_probabilities(on_truth), weights=weights))


def balancing_weights(labels: np.ndarray) -> np.ndarray:
    """A weight for each row, with a mean of 1, under which all classes count equally."""
    weights = 1 / np.bincount(labels)[labels]
    return weights / weights.mean()


def confusion_matrix(labels: np.ndarray, predicted: np.ndarray, n_classes: int) -> np.ndarray:
    """Rows are true classes, and columns are predicted ones."""
    cells = np.bincount(labels * n_classes + predicted, minlength=n_classes**2)
    return cells.reshape(n_classes, n_classes)


def auc(labels: np.ndarray, probabilities: np.ndarray) -> float | None:
    """One-against-rest area under the ROC curve, averaged over the classes that occur."""
    present = np.unique(labels)
    if len(present) < 2:
        return None
    areas = []
    for label in present:
        # The Mann-Whitney form: the share of pairs that are in the right order, a tie as half.
        scores, is_positive = probabilities[:, label].copy(), labels == label
        positives, negatives = scores[is_positive], np.sort(scores[~is_positive])
        below = negatives.searchsorted(positives) + negatives.searchsorted(positives, "right")
        areas.append(below.mean() / (2 * len(negatives)))
    return float(np.mean(areas))


def average_precision(is_positive: np.ndarray, scores: np.ndarray) -> float | None:
    """The mean, over the positive images, of the precision when the threshold is at their score."""
    if not is_positive.any():
        return None
    _, steps = np.unique(-scores, return_inverse=True)
    found = np.bincount(steps, is_positive)
    return float(np.average(found.cumsum() / np.bincount(steps).cumsum(), weights=found))


def label_scores(labels: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    n_classes = max(labels.max(), predicted.max()) + 1
    hits, true, called = (
        np.bincount(values, minlength=n_classes)
        for values in (labels[labels == predicted], labels, predicted)
    )
    seen = true + called > 0
    return {
        "accuracy": float(hits.sum() / len(labels)),
        "balanced_accuracy": float((hits[true > 0] / true[true > 0]).mean()),
        "macro_f1": float((2 * hits[seen] / (true + called)[seen]).mean()),
    }
