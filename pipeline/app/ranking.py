"""Active learning: the order in which unlabelled images are best labelled."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from ..tasks import Task
from ..tasks.rule import DecisionRule
from .catalog import as_labels

# Only the most uncertain images are spread out, so that the cost does not grow with the folder.
_MOST_SPREAD = 500
# An image that fits this many guesses no better is left for labelling on its own.
_MOST_TRIES = 3
# What an image is worth without any doubt. Training needs labels of the easy classes too.
_SURE = 0.3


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


def next_batch(
    task: Task,
    rule: DecisionRule,
    classes: Sequence[str],
    probabilities: np.ndarray,
    unticked: Sequence[Collection[str]],
    sizes: Counter[str],
    size: int,
    guess: str | None = None,
) -> tuple[str, np.ndarray]:
    """A guess, and the rows to confirm it on, the likeliest first.

    They are the most uncertain images with that guess. An unticked image comes back under its next
    best one. The guess is the one whose rows hold the most doubt, for the labels that it has.

    Args:
        task: what the probabilities mean.
        rule: from probabilities to labels.
        classes: their columns.
        probabilities: (images, classes).
        unticked: for each image, the guesses that it was said not to have.
        sizes: how many images have each label so far.
        size: the most rows to give.
        guess: the user's own choice, which gets the images that are likeliest to have it.
    """

    def chance_of(label: str) -> np.ndarray:
        return task.confidence(probabilities, task.encode([label] * len(probabilities), classes))

    if guess:
        rows = np.flatnonzero([guess not in labels for labels in unticked])
        return guess, rows[np.argsort(-chance_of(guess)[rows])[:size]]

    left, doubt = probabilities.copy(), uncertainty(task, probabilities)
    for row in np.flatnonzero(list(map(len, unticked))).tolist():
        left[row, np.isin(classes, task.classes_in(unticked[row]))], doubt[row] = 0, 1
    by_guess, answers = defaultdict(list), as_labels(task, rule.decide(left), classes)
    for row in np.argsort(-doubt, kind="stable"):
        if answers[row] not in unticked[row] and len(unticked[row]) < _MOST_TRIES:
            by_guess[answers[row]].append(row)
    if not by_guess:
        return "", np.empty(0, int)
    worth = {label: (doubt[rows[:size]] + _SURE).sum() for label, rows in by_guess.items()}
    guess = max(worth, key=lambda label: worth[label] / np.sqrt(sizes[label] + 1))
    rows = np.array(by_guess[guess][:size])
    return guess, rows[np.argsort(-chance_of(guess)[rows])]
