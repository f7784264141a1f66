"""The groups in which errors gather. They can show that a model has learnt the wrong thing."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.special import bdtrc

from ..stacking.pooling import Groups
from ..stacking.stack import Predictions
from .results import ErrorCluster
from .significance import SIGNIFICANCE

_MOST_LISTED = 10
_LEAST_EXCESS = 1.5
#: How many of the errors count as the most confident.
N_MOST_CONFIDENT = 10


def find_error_clusters(
    names: Sequence[str], truth: np.ndarray, predictions: Predictions, classes: Sequence[str]
) -> list[ErrorCluster] | None:
    """Groups with more errors than chance explains, the clearest first. `None` if ungrouped."""
    groups, task = Groups.named(names), predictions.task
    if not (n_tested := int((groups.sizes > 1).sum())):
        return None
    wrong = np.flatnonzero(~task.hits(truth, predictions.labels))
    surest = wrong[np.argsort(-predictions.confidence[wrong], kind="stable")[:N_MOST_CONFIDENT]]
    n_errors, n_sure = (
        np.bincount(groups.index[rows], minlength=len(groups.first)) for rows in (wrong, surest)
    )
    shares = groups.sizes / len(truth)
    listed = np.flatnonzero((n_errors > 1) & (n_errors >= _LEAST_EXCESS * shares * len(wrong)))
    # The chance that any group has as many, were the errors spread at random over the images.
    chance = bdtrc(n_errors[listed] - 1, len(wrong), shares[listed]) * n_tested

    def cluster(group: int, p_value: float) -> ErrorCluster:
        rows = wrong[groups.index[wrong] == group]
        pairs = zip(
            *(task.decode(x[rows], classes) for x in (truth, predictions.labels)), strict=True
        )
        (label, answer), _ = Counter(pairs).most_common(1)[0]
        return ErrorCluster(
            group=names[groups.first[group]],
            n_images=groups.sizes[group],
            n_errors=n_errors[group],
            share_of_images=shares[group],
            share_of_errors=n_errors[group] / len(wrong),
            n_most_confident=n_sure[group],
            p_value=p_value,
            label=label,
            answer=answer,
        )

    order = np.argsort(chance, kind="stable")[:_MOST_LISTED]
    return [cluster(listed[at], chance[at]) for at in order if chance[at] < SIGNIFICANCE]
