"""Active learning: the order in which unlabelled images are best labelled."""

import numpy as np

from ..tasks import Task

# Only the most uncertain images are spread out, so that the cost does not grow with the folder.
_MOST_SPREAD = 2000


def uncertainty(task: Task, probabilities: np.ndarray) -> np.ndarray:
    """1 minus the margin between the two likeliest answers. Of several labels, the most open."""
    questions = task.questions(task.plain_rule.decide(probabilities), probabilities)
    top_two = (np.sort(question.probabilities)[:, -2:] for question in questions)
    return np.max([1 - (two[:, 1] - two[:, 0]) for two in top_two], axis=0)


def labelling_order(
    task: Task,
    probabilities: np.ndarray,
    embeddings: np.ndarray | None = None,
    distances: np.ndarray | None = None,
) -> np.ndarray:
    """All rows, the most useful first: uncertain ones, each unlike those before it.

    An image's uncertainty is discounted once an earlier pick lies nearer to it than any training
    image does. So of ten shots of one puzzling thing, only one comes early.

    Args:
        task: what the probabilities mean.
        probabilities: (images, classes).
        embeddings: (images, dimensions). Without them, uncertainty alone decides.
        distances: the squared distance of each embedding to the nearest training image's.
    """
    doubt = uncertainty(task, probabilities)
    order = np.argsort(-doubt, kind="stable")
    if embeddings is None or distances is None:
        return order
    rows = order[:_MOST_SPREAD]
    points = embeddings[rows].astype(np.float32)
    squares = np.vecdot(points, points)
    between = (squares[:, None] + squares - 2 * points @ points.T).clip(0)
    discounted = doubt[rows] * between / np.maximum(distances[rows], 1e-9)
    value, picks = doubt[rows], []
    for _ in rows:
        picks.append(pick := value.argmax())
        value = np.minimum(value, discounted[pick])
        value[pick] = -1
    return np.concatenate([rows[picks], order[_MOST_SPREAD:]])
