"""Whether a batch of images differs from the training images, which takes no labels.

Each measure of an image is compared with what is usual for its likeliest class, so a batch may hold
the classes in any proportion. Networks are trained to overlook light and colour, so those are
measured in the pixels.
"""

from collections.abc import Mapping
from typing import Self

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict

from ..learners.ops import NUMPY
from .familiarity import Familiarity
from .features import MetaFeatures
from .intervals import group_correlation, mean_group_size

#: The mean of fewer images is too far from normal to be tested.
FEWEST_IMAGES = 20

#: Each measure, with the words for less and for more of it. All are logarithms.
MEASURES = {
    "brightness": ("darker", "brighter"),
    "highlights": ("darker in the highlights", "brighter in the highlights"),
    "contrast": ("lower in contrast", "higher in contrast"),
    "red": ("less red", "redder"),
    "blue": ("less blue", "bluer"),
    "distance": ("", "further from the nearest training image"),
}
# For all tests together. Real measures have heavy tails, so about 1% of batches raise an alarm.
_LEVEL = 0.001
_NEGLIGIBLE = 0.01
# Keeps the noise of a nearly black picture out of the logarithms. In grey levels.
_FLOOR = 4


def appearance(pixels: np.ndarray) -> np.ndarray:
    """All measures but the last, of 8-bit RGB pixels."""
    coarse = np.asarray(Image.fromarray(pixels).resize((32, 32), Image.Resampling.BOX), float)
    grey, (red, green, blue) = coarse.mean(axis=2), np.log(coarse.mean(axis=(0, 1)) + _FLOOR)
    mean, most, spread = np.log(np.array([grey.mean(), coarse.max(), grey.std()]) + _FLOOR)
    return np.array([mean, most, spread - mean, red - green, blue - green], np.float32)


def measures_of(features: MetaFeatures, member: str, familiarity: Familiarity | None) -> np.ndarray:
    """(images, measures) in the pixels that `member` takes, with NaN for what is not known."""
    measures = np.full((len(features), len(MEASURES)), np.nan)
    measures[:, :-1] = features.appearance.get(member, np.nan)
    if familiarity and features.distances.keys() >= familiarity.weights.keys():
        # Distances are squared, and the usual one is 1. A copy of a training image has none.
        measures[:, -1] = np.log(familiarity.score(NUMPY, features.distances).clip(0.01)) / 2
    return measures


class Baseline(BaseModel):
    """One measure among the training images."""

    model_config = ConfigDict(frozen=True)

    #: For each class: the usual value, and the number of images that it rests on.
    means: tuple[float, ...]
    sizes: tuple[int, ...]
    #: Of an image about its class's mean.
    variance: float
    #: How alike the images of a group are, and the size of the average image's group: among all
    #: training images, and among those that were measured.
    correlation: float
    group_size: float
    measured_group_size: float
    #: The standard errors from which a shift counts.
    critical: float

    @classmethod
    def fit(
        cls, values: np.ndarray, classes: np.ndarray, units: np.ndarray, n_classes: int
    ) -> Self | None:
        """NaN marks an image that was not measured. `None` if too few were."""
        from scipy.special import stdtrit

        group_size = mean_group_size(units)
        values, classes, units = (a[np.isfinite(values)] for a in (values, classes, units))
        if len(values) < FEWEST_IMAGES or not np.ptp(units):
            return None
        # Each class has one more image, at the mean of all.
        sizes = np.bincount(classes, minlength=n_classes) + 1
        means = (np.bincount(classes, values, n_classes) + values.mean()) / sizes
        left_out = (values - means[classes]) * sizes[classes] / (sizes[classes] - 1)
        n_groups = max(len(units) / mean_group_size(units), 2)
        return cls(
            means=means.round(5).tolist(),
            sizes=sizes.tolist(),
            variance=(left_out**2).mean(),
            correlation=group_correlation(left_out, units),
            group_size=group_size,
            measured_group_size=mean_group_size(units),
            critical=stdtrit(n_groups - 1, 1 - _LEVEL / len(MEASURES) / 2),
        )

    def shift(self, mean: float, counts: np.ndarray) -> float:
        """How far a batch's mean is from the expected one, or 0 if chance explains that."""
        n_images, shares = counts.sum(), counts / counts.sum()
        of_batch = (1 + (min(self.group_size, n_images) - 1) * self.correlation) / n_images
        of_training = (shares**2 / self.sizes).sum()
        of_training *= 1 + (self.measured_group_size - 1) * self.correlation
        error = np.sqrt(self.variance * (of_batch + of_training))
        gap = float(mean - shares @ self.means)
        return gap if abs(gap) > max(self.critical * error, _NEGLIGIBLE) else 0.0


def fit_baselines(
    measures: np.ndarray, probabilities: np.ndarray, units: np.ndarray
) -> dict[str, Baseline]:
    """From the training images' (images, measures), and their out-of-fold probabilities."""
    classes, n_classes = probabilities.argmax(axis=1), probabilities.shape[1]
    fitted = (Baseline.fit(values, classes, units, n_classes) for values in measures.T)
    return {name: baseline for name, baseline in zip(MEASURES, fitted, strict=True) if baseline}


def find_shifts(
    baselines: Mapping[str, Baseline], means: np.ndarray, counts: np.ndarray
) -> list[str]:
    """From a batch's mean of each measure, and how many of its images have each likeliest class."""
    by_name = dict(zip(MEASURES, means, strict=True))
    gaps = {name: baseline.shift(by_name[name], counts) for name, baseline in baselines.items()}
    return [
        f"{abs(np.expm1(gap)):.0%} {words}"
        for name, gap in gaps.items()
        if gap and (words := MEASURES[name][gap > 0])
    ]
