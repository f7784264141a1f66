"""Which answers to accept: the surest ones, as far as they are shown to be right often enough."""

import math
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from ..errors import StackfoldError
from .features import OutOfFold
from .intervals import count_groups, group_correlation, mean_group_size
from .trials import Trial

#: The chance that the sample flatters the accepted answers by more than the margin.
_RISK = 0.05
_SCALES = np.geomspace(1, 1000, 100)
_MOST_THRESHOLDS = 500


class Acceptance(BaseModel):
    """An answer is accepted if its confidence reaches the threshold, and its image is familiar."""

    model_config = ConfigDict(frozen=True)

    #: The share of the accepted answers that has to be right.
    target: float
    threshold: float
    #: Out of fold: the share that is accepted.
    share: float

    def refers(self, confidence: np.ndarray, unfamiliar: np.ndarray | None) -> np.ndarray:
        return (confidence < self.threshold) | (False if unfamiliar is None else unfamiliar)

    @classmethod
    def fit(cls, target: float, oof: OutOfFold, trial: Trial) -> Self:
        """The lowest threshold that the rows support. Raises `StackfoldError` if none does."""
        confidence = oof.task.confidence(trial.held_out, trial.predicted)
        is_wrong = ~oof.task.hits(oof.labels, trial.predicted)
        shares = np.linspace(0, 1, _MOST_THRESHOLDS)
        thresholds = np.unique(np.quantile(confidence, shares, method="lower"))
        # Only groups with errors can show how far they err together. One more is taken to do so.
        n_erring = count_groups(oof.units[is_wrong])
        measured = group_correlation(is_wrong - (1 - confidence), oof.units)
        correlation = (n_erring * measured + 1) / (n_erring + 1)
        sizes, errors = np.empty((2, len(thresholds)))
        for index, threshold in enumerate(thresholds):
            kept = confidence >= threshold
            sizes[index] = kept.sum() / (1 + (mean_group_size(oof.units[kept]) - 1) * correlation)
            errors[index] = sizes[index] * is_wrong[kept].mean()

        bounds = _least_accuracy(sizes * _SCALES[:, None], errors * _SCALES[:, None])
        if (passing := thresholds[bounds[0] >= target]).size:
            share = float((confidence >= passing[0]).mean())
            return cls(target=target, threshold=float(passing[0]), share=share)
        enough = _SCALES[(bounds >= target).any(axis=1)] * len(confidence)
        remedy = (
            f"That needs about {float(f'{enough[0]:.2g}'):,.0f} training images like them"
            if enough.size
            else "Even the surest answers are wrong too often, so more images would not show it"
        )
        raise StackfoldError(
            f"--accept {target:g} cannot be shown on {len(confidence):,} training images. "
            f"{remedy}. These support --accept {math.floor(bounds[0].max() * 1000) / 1000:g}."
        )


def images_to_accept(target: float) -> int:
    """The fewest that can show the target: all independent, and all right."""
    return math.ceil(math.log(_RISK) / math.log(target))


def _least_accuracy(sizes: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Clopper and Pearson's one-sided bound."""
    from scipy.special import betaincinv

    return np.nan_to_num(betaincinv(sizes - errors, errors + 1, _RISK))
