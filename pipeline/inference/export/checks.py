"""Holds an export against the model that it was made from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from ...data.dataset import Split
from ...data.images.decode import ImageSource
from ...errors import StackfoldError, count
from ...stacking.stack import Predictions, Stack
from ...store.meta import MetaFiles
from ...store.run import Run
from ...tasks.names import score_name, score_text
from ...utils.hashing import is_unchanged
from ...utils.log import progress_bar

#: For an export that computes as the run does: the images, and the largest difference allowed.
CHECK_IMAGES, TOLERANCE = 8, 0.005
#: Any other is scored, on at most so many images.
SCORED_IMAGES = 1000
_BATCH = 16


@dataclass(frozen=True)
class Reference:
    """Images, with the model's own answers and, if they are test images, the truth."""

    images: Sequence[ImageSource]
    expected: Predictions
    truth: np.ndarray | None = None
    #: Whether the export computes as the run does, and so must give these very answers.
    is_exact: bool = False

    @classmethod
    def of_test_set(cls, run: Run, stack: Stack) -> Self | None:
        """`None` if the run has no test images, or they have moved."""
        files = MetaFiles(run, run.data.read())
        test = files.dataset.test
        if not (found := _still_there(run, test, SCORED_IMAGES)):
            return None
        rows = np.array(list(found))
        expected = stack.predict(files.test_features(stack).take(rows))
        return cls(list(found.values()), expected, test.labels[rows])


@dataclass(frozen=True)
class Agreement:
    is_exact: bool
    n_images: int
    #: The largest in any probability.
    difference: float
    equal_labels: float
    #: The headline score's name, the export's and the run's, if the images' labels are known.
    scores: tuple[str, float, float] | None

    def sentence(self) -> str:
        images = count(self.n_images, "test image" if self.scores else "image")
        within = f"its probabilities are within {max(self.difference, 1e-7):.1g} of the stack's"
        if self.is_exact:
            return f"On {images}, {within}."
        scored = ""
        if self.scores:
            score, *values = self.scores
            ours, theirs = (score_text(score, value) for value in values)
            scored = f"its {score_name(score)} is {ours}, where the run's is {theirs}; "
        return (
            f"It does not compute quite as the run does. On {images}, {scored}"
            f"{self.equal_labels:.1%} of its labels equal the run's, and {within}."
        )


def training_images(run: Run, most: int) -> list[Path]:
    return list(_still_there(run, run.data.read().dataset().train, most).values())


def compare(
    probabilities_of: Callable[[Sequence[ImageSource]], np.ndarray],
    reference: Reference,
    stack: Stack,
) -> Agreement:
    images, expected, truth, parts = reference.images, reference.expected, reference.truth, []
    with progress_bar("Checking the export", len(images), "images") as bar:
        for start in range(0, len(images), _BATCH):
            parts.append(probabilities_of(images[start : start + _BATCH]))
            bar.update(len(parts[-1]))
    found = np.concatenate(parts)
    difference = float(np.abs(found - expected.probabilities).max())
    if not difference <= (TOLERANCE if reference.is_exact else 1):  # It may be NaN.
        raise StackfoldError(
            f"The export's probabilities are up to {difference:.2g} from the run's, so nothing was "
            "written. Use --format bundle."
        )
    labels, goal, scores = stack.record.rule.decide(found), stack.record.goal, None
    if truth is not None:
        scores = goal.headline, goal.score(truth, labels), goal.score(truth, expected.labels)
    equal = float(stack.task.hits(expected.labels, labels).mean())
    return Agreement(reference.is_exact, len(images), difference, equal, scores)


def _still_there(run: Run, split: Split, most: int) -> dict[int, Path]:
    """An even sample of the split's files, by their row."""
    files = run.data.read().image_files()
    rows = np.linspace(0, len(split) - 1, min(most, len(split))).astype(int).tolist()
    digests = {row: split.digests[row] for row in rows}
    return {row: files[d] for row, d in digests.items() if is_unchanged(files[d], d)}
