"""Whether the stack looks where the user's boxes are."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from ..data.marks import Box, marks_on
from ..errors import StackfoldError
from ..evaluation.results import PeaksInBoxes
from ..stacking.stack import Stack
from ..store.meta import MetaFiles
from .explain import BLEND, Evidence
from .predictor import Predictor

#: Each takes a pass through every member.
_MOST_IMAGES = 50


def peaks_in_boxes(files: MetaFiles, stack: Stack, answers: np.ndarray) -> PeaksInBoxes | None:
    """Of the boxed labels that were answered rightly. `answers` are those of the scored images.

    A training image is explained by the one fold that has not seen it.
    """
    dataset, task = files.dataset, stack.task
    boxes, out_of_fold = [m for m in files.inventory.marks if m.line.is_box], files.held_out()
    cases: dict[str, dict[int, list[Box]]] = defaultdict(lambda: defaultdict(list))
    for split, given in (
        (dataset.train, stack.record.rule.decide(out_of_fold)),
        (dataset.test, answers),
    ):
        for mark, (row, label) in marks_on(split, dataset, boxes).items():
            if task.column(given[row : row + 1], label)[0] == 1:
                cases[mark.digest][label].append(mark.box)
    if not cases:
        return None
    folds = {s.digest: [s.fold] for s in dataset.samples if s.fold is not None}
    paths, found = files.inventory.image_files(), list[tuple[bool, float]]()
    # The scores stand even if the members cannot be explained, or the images have moved.
    with suppress(StackfoldError):
        predictor = Predictor(files.run.model, stack)
        for digest in sorted(cases)[:_MOST_IMAGES]:
            evidence = Evidence(predictor, predictor.decode(paths[digest]))
            found += judge_peaks(evidence, cases[digest], folds.get(digest))
        share, by_chance = np.mean(found, axis=0).tolist()
        return PeaksInBoxes(share=share, by_chance=by_chance, n_labels=len(found))
    return None


def judge_peaks(
    evidence: Evidence, boxes: Mapping[int, Sequence[Box]], folds: Sequence[int] | None
) -> Iterator[tuple[bool, float]]:
    """For each label, whether its map peaks in one of its boxes, and how much those cover."""
    for label, of_label in boxes.items():
        heat = evidence.heat(label, folds)[BLEND]
        y, x = ((np.arange(side) + 0.5) / side for side in heat.shape)
        is_inside = np.zeros(heat.shape, bool)
        for left, top, right, bottom in of_label:
            is_inside |= np.outer((top <= y) & (y <= bottom), (left <= x) & (x <= right))
        yield bool(is_inside.flat[heat.argmax()]), float(is_inside.mean())
