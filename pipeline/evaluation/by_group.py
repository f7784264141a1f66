"""Scores each patient or part as one case, where all of its images have one label."""

from collections.abc import Sequence

import numpy as np

from ..data.partition import fold_rows
from ..stacking.features import OutOfFold
from ..stacking.intervals import by_side
from ..stacking.pooling import Groups, Pooling
from ..stacking.records import MetaRecord
from ..stacking.stack import Predictions
from .results import GroupScores


def cross_pooled(record: MetaRecord, oof: OutOfFold, of_images: np.ndarray) -> Predictions:
    """Each group's answer, from a pooling that was calibrated on the other folds."""
    goal, groups, found = record.goal, Groups.named(oof.groups), []
    for fit, held in fold_rows(oof.folds):
        others = Groups.named(oof.take(fit).groups)
        pooling = Pooling.fit(
            goal, oof.labels[fit], of_images[fit], others, oof.classes, oof.n_folds
        )
        own = np.flatnonzero(np.isin(groups.first, held))
        probabilities = pooling.probabilities(goal.task, of_images, groups)[own]
        found.append((own, probabilities, pooling.rule.decide(probabilities)))
    places, probabilities, labels = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(places)
    return Predictions(probabilities[order], labels[order], goal.task)


def score_groups(
    record: MetaRecord,
    names: Sequence[str],
    truth: np.ndarray,
    units: np.ndarray,
    pooled: Predictions,
    positive: int | None,
) -> GroupScores | None:
    """`pooled` has a row for each group, and the other arguments one for each image."""
    goal, groups = record.goal, Groups.named(names)
    kept = groups.have_one_label(truth)
    if not kept.any() or groups.sizes.max() == 1:
        return None
    truth, units = truth[groups.first][kept], units[groups.first][kept]
    probabilities, predicted = pooled.probabilities[kept], pooled.labels[kept]
    sensitivity, specificity = by_side(truth, predicted, units, positive)
    return GroupScores.model_validate(
        {
            **goal.scores(record.rule, truth, probabilities, predicted),
            "n_groups": len(truth),
            "n_mixed": int((~kept).sum()),
            "interval": goal.interval(truth, predicted, units),
            "sensitivity": sensitivity,
            "specificity": specificity,
        }
    )
