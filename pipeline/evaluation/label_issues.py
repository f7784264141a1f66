"""Training labels that are likely to be wrong."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..tasks import SINGLE, Task
from ..tasks.base import as_matrix

_SUSPECT = 0.3
#: With this many images, a class is taken as half known.
_HALF_KNOWN = 50


@dataclass(frozen=True)
class LabelIssues:
    """Each array has an entry for every training image."""

    task: Task
    labels: np.ndarray
    #: The likeliest other class or, of several labels, the same with the doubtful ones changed.
    suggested: np.ndarray
    #: From 0 to 1.
    suspicion: np.ndarray

    @property
    def ranking(self) -> np.ndarray:
        """All rows, the most suspect first."""
        return np.argsort(-self.suspicion, kind="stable")

    @property
    def is_suspect(self) -> np.ndarray:
        """Whether each row is worth a look."""
        return self.suspicion > _SUSPECT

    @property
    def suspects(self) -> np.ndarray:
        """Those rows, the most suspect first."""
        return self.ranking[: np.count_nonzero(self.is_suspect)]

    def table(self, ids: Sequence[str], classes: Sequence[str]) -> list[tuple[object, ...]]:
        """The rows of label_issues.csv, with its header."""
        given, suggested = (self.task.decode(x, classes) for x in (self.labels, self.suggested))
        marks = np.where(self.is_suspect, "true", "false").tolist()
        rows = [*zip(ids, given, suggested, self.suspicion.round(4).tolist(), marks, strict=True)]
        header = ("id", "label", "suggested_label", "suspicion", "suspect")
        return [header, *(rows[row] for row in self.ranking)]


def find_label_issues(labels: np.ndarray, held_out: np.ndarray, task: Task = SINGLE) -> LabelIssues:
    """Judge each label by (images, classes) probabilities from models that never saw the image.

    Example:
        >>> issues = find_label_issues(oof.labels, fit_stack(oof, MetaSettings()).held_out)
        >>> issues.suspects[:10]
    """
    given = as_matrix(labels)
    others, suspicion = given.copy(), np.zeros(given.shape)
    for index, (rows, answers, probabilities) in enumerate(task.questions(labels, held_out)):
        others[rows, index], suspicion[rows, index] = _judge(answers, probabilities)
    worst = suspicion.max(axis=1, keepdims=True)
    suggested = np.where((suspicion > _SUSPECT) | (suspicion == worst), others, given)
    return LabelIssues(task, labels, suggested.reshape(labels.shape), worst.ravel())


def _judge(answers: np.ndarray, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The likeliest other answer, and the suspicion."""
    rows = np.arange(len(answers))
    given, others = probabilities[rows, answers], probabilities.astype(np.float64)
    others[rows, answers] = -1
    usual = (np.bincount(answers, given) / np.maximum(np.bincount(answers), 1))[answers] + 1e-9
    # A low probability means little in a class that is seldom recognised anyway.
    doubt = np.sqrt(usual) * (1 - given / np.maximum(usual, given)) + 0.01 * (1 - given)
    # A few images do not show all that a class looks like, so one unlike the rest may still belong
    # to it. The model then answers with a class that it knows better, which proves little.
    sizes, rival = np.bincount(answers, minlength=others.shape[1]) + 1, others.argmax(axis=1)
    known = sizes / (sizes + _HALF_KNOWN)
    doubt *= np.minimum(known[answers] / known[rival], 1)
    return rival, np.minimum(doubt * others.max(axis=1), 1)
