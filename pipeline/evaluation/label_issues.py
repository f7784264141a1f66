"""Training labels that are likely to be wrong."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_SUSPECT = 0.3


@dataclass(frozen=True)
class LabelIssues:
    """Each array has an entry for every training image."""

    labels: np.ndarray
    #: The likeliest other class.
    suggested: np.ndarray
    #: From 0 to 1.
    suspicion: np.ndarray

    @property
    def ranking(self) -> np.ndarray:
        """All rows, the most suspect first."""
        return np.argsort(-self.suspicion, kind="stable")

    @property
    def suspects(self) -> np.ndarray:
        """The rows that are worth a look, the most suspect first."""
        return self.ranking[: np.count_nonzero(self.suspicion > _SUSPECT)]

    def table(self, ids: Sequence[str], classes: Sequence[str]) -> list[tuple[object, ...]]:
        """The rows of label_issues.csv, with its header."""
        suspicion = self.suspicion.round(4).tolist()
        rows = (
            (ids[row], classes[self.labels[row]], classes[self.suggested[row]], suspicion[row])
            for row in self.ranking
        )
        return [("id", "label", "suggested_label", "suspicion"), *rows]


def find_label_issues(labels: np.ndarray, held_out: np.ndarray) -> LabelIssues:
    """Judge each label by (images, classes) probabilities from models that never saw the image.

    Example:
        >>> issues = find_label_issues(oof.labels, fit_stack(oof, MetaSettings()).held_out)
        >>> issues.suspects[:10]
    """
    rows = np.arange(len(labels))
    given, others = held_out[rows, labels], held_out.astype(np.float64)
    others[rows, labels] = -1
    usual = (np.bincount(labels, given) / np.maximum(np.bincount(labels), 1))[labels] + 1e-9
    # A low probability means little in a class that is seldom recognised anyway.
    doubt = np.sqrt(usual) * (1 - given / np.maximum(usual, given)) + 0.01 * (1 - given)
    return LabelIssues(labels, others.argmax(axis=1), np.minimum(doubt * others.max(axis=1), 1))
