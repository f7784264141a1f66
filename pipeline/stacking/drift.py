"""Whether a batch of images differs from the training images, which takes no labels.

Each measure of an image is compared with what is usual for its likeliest class, so a batch may hold
the classes in any proportion. Networks are trained to overlook light and colour, so those are
measured in the pixels.
"""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict

from ..learners.ops import NUMPY
from .familiarity import Familiarity
from .features import MetaFeatures

#: The share of the batches of images like the training ones that is said to drift all the same.
FALSE_ALARMS = 0.01
#: The mean of fewer images is too far from normal to be tested.
FEWEST_IMAGES = 20

#: Each measure, with the words for less and for more of it. All are logarithms.
MEASURES = {
    "brightness": ("darker", "brighter"),
    "contrast": ("lower in contrast", "higher in contrast"),
    "red": ("less red", "redder"),
    "blue": ("less blue", "bluer"),
    "distance": ("", "further from the nearest training image"),
}
# Decoding at another size can move a measure this far.
_NEGLIGIBLE = 0.01
# Keeps the noise of a nearly black picture out of the logarithms. In grey levels.
_FLOOR = 4


def appearance(pixels: np.ndarray) -> np.ndarray:
    """The first four measures of 8-bit RGB pixels. They hardly depend on the size."""
    coarse = np.asarray(Image.fromarray(pixels).resize((8, 8), Image.Resampling.BOX), float)
    grey, (red, green, blue) = coarse.mean(axis=2), np.log(coarse.mean(axis=(0, 1)) + _FLOOR)
    brightness, spread = np.log(np.array([grey.mean(), grey.std()]) + _FLOOR)
    return np.array([brightness, spread - brightness, red - green, blue - green], np.float32)


def measures_of(features: MetaFeatures, familiarity: Familiarity | None) -> np.ndarray:
    """(images, measures), with NaN for what is not known."""
    measures = np.full((len(features), len(MEASURES)), np.nan)
    if features.appearance is not None:
        measures[:, :-1] = features.appearance
    if familiarity and features.distances.keys() >= familiarity.weights.keys():
        # Distances are squared, and the usual one is 1. A copy of a training image has none.
        measures[:, -1] = np.log(familiarity.score(NUMPY, features.distances).clip(0.01)) / 2
    return measures


class Shift(NamedTuple):
    measure: str
    #: The batch's usual value over that of the training images.
    ratio: float

    def __str__(self) -> str:
        return f"{abs(self.ratio - 1):.0%} {MEASURES[self.measure][self.ratio > 1]}"


class Baseline(BaseModel):
    """One measure among the training images."""

    model_config = ConfigDict(frozen=True)

    #: For each class: the usual value, and the number of images that it rests on.
    means: tuple[float, ...]
    sizes: tuple[int, ...]
    #: Of an image about its class's mean.
    variance: float
    #: How many images are worth one independent image, since groups look alike.
    design_effect: float
    #: The standard errors from which a shift counts.
    critical: float

    @classmethod
    def fit(
        cls, values: np.ndarray, classes: np.ndarray, units: np.ndarray, n_classes: int
    ) -> Self | None:
        """NaN marks an image that was not measured. `None` if too few were."""
        from scipy.special import stdtrit

        values, classes, units = (a[np.isfinite(values)] for a in (values, classes, units))
        if len(values) < FEWEST_IMAGES or not np.ptp(units):
            return None
        # Each class has one more image, at the mean of all.
        sizes = np.bincount(classes, minlength=n_classes) + 1
        means = (np.bincount(classes, values, n_classes) + values.mean()) / sizes
        left_out = (values - means[classes]) * sizes[classes] / (sizes[classes] - 1)
        n_groups = max(len(units) ** 2 / (np.bincount(units) ** 2).sum(), 2)
        together = (np.bincount(units, left_out) ** 2).sum() * n_groups / (n_groups - 1)
        return cls(
            means=means.round(5).tolist(),
            sizes=sizes.tolist(),
            variance=(left_out**2).mean(),
            design_effect=max(together / ((left_out**2).sum() + 1e-12), 1),
            critical=stdtrit(n_groups - 1, 1 - FALSE_ALARMS / len(MEASURES) / 2),
        )

    def shift(self, mean: float, counts: np.ndarray) -> float:
        """How far a batch's mean is from the expected one, or 0 if chance explains that."""
        n_images, shares = counts.sum(), counts / counts.sum()
        of_batch = min(self.design_effect / n_images, 1)
        of_training = self.design_effect * (shares**2 / self.sizes).sum()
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
) -> list[Shift]:
    """From a batch's mean of each measure, and how many of its images have each likeliest class."""
    by_name = dict(zip(MEASURES, means, strict=True))
    gaps = {name: baseline.shift(by_name[name], counts) for name, baseline in baselines.items()}
    return [
        Shift(name, float(np.exp(gap)))
        for name, gap in gaps.items()
        if gap and MEASURES[name][gap > 0]
    ]
