"""Active learning: the order in which unlabelled images are best labelled."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from ..tasks import Task
from ..tasks.rule import DecisionRule
from .catalog import as_labels

# Only the most uncertain images are spread out, so that the cost does not grow with the folder.
_MOST_SPREAD = 500


def uncertainty(task: Task, probabilities: np.ndarray) -> np.ndarray:
    """1 minus the margin between the two likeliest answers. Of several labels, the most open."""
    questions = task.questions(task.plain_rule.decide(probabilities), probabilities)
    top_two = (np.sort(question.probabilities)[:, -2:] for question in questions)
    return np.max([1 - (two[:, 1] - two[:, 0]) for two in top_two], axis=0)


def labelling_order(task: Task, probabilities: np.ndarray, embeddings: np.ndarray) -> np.ndarray:
    """All rows, the most useful first: uncertain ones, each unlike those before it.

    An image's uncertainty is discounted once an earlier pick lies unusually near to it. So of ten
    shots of one puzzling thing, only one comes early.
    """
    doubt = uncertainty(task, probabilities)
    order = np.argsort(-doubt, kind="stable")
    rows = order[:_MOST_SPREAD]
    between = squared_distances(embeddings[rows], embeddings[rows])
    discounted = doubt[rows] * between / max(np.median(between) / 2, 1e-9)
    value, picks = doubt[rows], []
    for _ in rows:
        picks.append(pick := value.argmax())
        value = np.minimum(value, discounted[pick])
        value[pick] = -1
    return np.concatenate([rows[picks], order[_MOST_SPREAD:]])


def squared_distances(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    return (np.vecdot(rows, rows)[:, None] + np.vecdot(others, others) - 2 * rows @ others.T).clip(
        0
    )


class Round:
    """Chooses the next batch among unlabelled images.

    Args:
        task: what the probabilities mean.
        rule: from probabilities to labels.
        classes: their columns.
        probabilities: (images, classes).
        embeddings: (images, dimensions).
        ruled_out: for each image, the guesses under which it was unticked.
    """

    def __init__(
        self,
        task: Task,
        rule: DecisionRule,
        classes: Sequence[str],
        probabilities: np.ndarray,
        embeddings: np.ndarray,
        ruled_out: Sequence[Collection[str]],
    ) -> None:
        self._task, self._classes, self._ruled_out = task, classes, ruled_out
        self._embeddings, self._doubt = embeddings, uncertainty(task, probabilities)
        self._p = probabilities
        left = probabilities.copy()
        for row, labels in enumerate(ruled_out):
            if labels:
                left[row, np.isin(classes, task.classes_in(labels))] = 0
        self._answers = np.array(as_labels(task, rule.decide(left), classes))

    def batch(
        self, size: int, sizes: Mapping[str, int], guess: str | None
    ) -> tuple[str, list[int]]:
        is_open = np.array(
            [len(r) < 2 and a not in r for a, r in zip(self._answers, self._ruled_out, strict=True)]
        )
        if not is_open.any():
            return "", []
        guess = guess or max(
            set(self._answers[is_open]),
            key=lambda g: np.sort(self._doubt[is_open & (self._answers == g)])[-size:].sum(),
        )
        rows = np.flatnonzero(is_open & (self._answers == guess))
        return guess, rows[np.argsort(-self._doubt[rows])][:size][::-1].tolist()
