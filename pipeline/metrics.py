"""Scores, as plain functions of true labels and predicted probabilities."""

from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

# Caps the cost of one confident mistake, and keeps logarithms finite.
SMALLEST_PROBABILITY = 1e-7


def log_probabilities(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, SMALLEST_PROBABILITY))


def log_loss(labels: np.ndarray, probabilities: np.ndarray) -> float:
    return float(-log_probabilities(probabilities[np.arange(len(labels)), labels]).mean())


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
    return float(np.mean([roc_auc_score(labels == c, probabilities[:, c]) for c in present]))


def score(labels: np.ndarray, probabilities: np.ndarray) -> dict[str, float | None]:
    matrix = confusion_matrix(labels, probabilities.argmax(axis=1), probabilities.shape[1])
    hits, true, predicted = matrix.diagonal(), matrix.sum(axis=1), matrix.sum(axis=0)
    seen = true + predicted > 0
    return {
        "accuracy": float(hits.sum() / len(labels)),
        "balanced_accuracy": float((hits[true > 0] / true[true > 0]).mean()),
        "macro_f1": float((2 * hits[seen] / (true + predicted)[seen]).mean()),
        "auc": auc(labels, probabilities),
        "log_loss": log_loss(labels, probabilities),
    }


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
