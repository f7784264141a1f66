"""Scores, as plain functions of true labels and predicted probabilities."""

from typing import Any

import numpy as np

# Caps the cost of one confident mistake, and keeps logarithms finite.
SMALLEST_PROBABILITY = 1e-7
SMOOTHING = 0.01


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


def accuracy(labels: np.ndarray, probabilities: np.ndarray) -> float:
    return float((probabilities.argmax(axis=1) == labels).mean())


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


def _label_scores(labels: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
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


def score(
    labels: np.ndarray, probabilities: np.ndarray, predicted: np.ndarray | None = None
) -> dict[str, float | None]:
    """All scores. `predicted` stands in for the likeliest class, where a rule decides."""
    return {
        **_label_scores(labels, probabilities.argmax(axis=1) if predicted is None else predicted),
        "auc": auc(labels, probabilities),
        "log_loss": log_loss(labels, probabilities),
    }


def merit(
    metric: str, labels: np.ndarray, probabilities: np.ndarray, predicted: np.ndarray
) -> float:
    """One score, with its sign turned so that more is better."""
    if metric == "log_loss":
        return -log_loss(labels, probabilities)
    if metric == "auc":
        return auc(labels, probabilities) or 0.5
    return _label_scores(labels, predicted)[metric]


def per_class(matrix: np.ndarray, classes: tuple[str, ...]) -> dict[str, dict[str, Any]]:
    """Precision and recall by class. Either is `None` where it would divide by zero."""
    return {
        name: {
            "precision": float(hits / predicted) if predicted else None,
            "recall": float(hits / true) if true else None,
            "support": int(true),
        }
        for name, hits, true, predicted in zip(
            classes, matrix.diagonal(), matrix.sum(axis=1), matrix.sum(axis=0), strict=True
        )
    }
