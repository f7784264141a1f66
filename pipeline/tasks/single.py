"""Each image has one class."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np

from . import metrics
from .base import Question, Scores, Task
from .metrics import Credit


class SingleLabel(Task):
    """A target is the index of the image's class."""

    name: ClassVar[str] = "single"
    link = "softmax"
    shown: ClassVar[tuple[str, ...]] = (
        "accuracy",
        "balanced_accuracy",
        "macro_f1",
        "auc",
        "log_loss",
    )

    def encode(self, labels: Sequence[str], classes: Sequence[str]) -> np.ndarray:
        index = {name: position for position, name in enumerate(classes)}
        return np.array([index[label] for label in labels], dtype=np.int64)

    def decode(self, targets: np.ndarray, classes: Sequence[str]) -> list[str]:
        return [classes[target] for target in targets.tolist()]

    def column(self, targets: np.ndarray, index: int) -> np.ndarray:
        return (targets == index).astype(np.int8)

    def class_sizes(self, targets: np.ndarray, n_classes: int) -> np.ndarray:
        return np.bincount(targets, minlength=n_classes)

    def questions(self, targets: np.ndarray, probabilities: np.ndarray) -> Iterator[Question]:
        yield Question(np.arange(len(targets)), targets, probabilities)

    def logits(self, probabilities: np.ndarray) -> np.ndarray:
        return metrics.log_probabilities(probabilities)

    def weights(self, targets: np.ndarray, balanced: bool) -> np.ndarray:
        return metrics.balancing_weights(targets) if balanced else np.ones(len(targets))

    def credit(self, targets: np.ndarray, predicted: np.ndarray) -> Credit:
        return Credit.of_mean(targets == predicted)

    def label_scores(self, targets: np.ndarray, predicted: np.ndarray) -> Scores:
        return dict(metrics.label_scores(targets, predicted))
