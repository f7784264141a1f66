"""The test for drift, on simulated measures."""

from collections import Counter

import numpy as np
import pytest

from stackfold.stacking.drift import MEASURES, find_shifts, fit_baselines


def images(rng, n_groups, size, shares=(0.5, 0.5)):
    """Measures that differ by class, by group and by image."""
    units = np.arange(n_groups).repeat(size)
    classes = rng.choice(2, len(units), p=shares)
    noise = rng.normal(size=(n_groups, len(MEASURES)))[units]
    noise += rng.normal(size=noise.shape)
    return 0.1 * noise + 0.3 * classes[:, None], np.eye(2)[classes], units


def alarms(training, batch, shares=(0.5, 0.5), darker=0.0):
    rng, found = np.random.default_rng(0), []
    for _ in range(300):
        baselines = fit_baselines(*images(rng, *training))
        measures, probabilities, _ = images(rng, *batch, shares)
        measures[:, 0] += np.log(1 - darker)
        found.append(find_shifts(baselines, measures.mean(axis=0), probabilities.sum(axis=0)))
    return found


@pytest.mark.parametrize(
    ("training", "batch", "shares"),
    [
        ((500, 1), (24, 1), (0.5, 0.5)),
        ((60, 1), (3000, 1), (0.5, 0.5)),
        ((10, 40), (6, 40), (0.5, 0.5)),
        ((100, 5), (40, 5), (1, 0)),
    ],
)
def test_under_one_batch_in_a_hundred_is_a_false_alarm(training, batch, shares):
    assert np.mean([bool(shifts) for shifts in alarms(training, batch, shares)]) < 0.01


def test_darker_images_are_found_and_named():
    found = alarms((500, 1), (100, 1), darker=0.1)
    assert np.mean([bool(shifts) for shifts in found]) > 0.95
    assert Counter(map(tuple, found)).most_common(1)[0][0] == ("10% darker",)
