"""The 95% interval, against simulated test sets whose true score is known."""

import numpy as np
import pytest
from scipy import stats

from stackfold.stacking.decision import Goal
from stackfold.stacking.intervals import interval
from stackfold.tasks import MULTILABEL, ORDINAL


def groups(rng, n_groups, accuracy, correlation):
    """Hits in groups of very unequal size, which err together as much as `correlation` says."""
    spread = 1 / correlation - 1
    by_group = rng.beta(accuracy * spread, (1 - accuracy) * spread, n_groups)
    units = np.repeat(np.arange(n_groups), np.ceil(rng.lognormal(3, 1, n_groups)).astype(int))
    return rng.random(len(units)) < by_group[units], units


@pytest.mark.parametrize("n_groups", [3, 5, 12])
@pytest.mark.parametrize(("accuracy", "correlation"), [(0.8, 0.2), (0.65, 0.99), (0.96, 0.6)])
def test_it_holds_from_three_groups_up(n_groups, accuracy, correlation):
    rng = np.random.default_rng(0)
    found = [interval(*groups(rng, n_groups, accuracy, correlation)) for _ in range(100)]
    assert sum(low <= accuracy <= high for _, low, high in found) >= 95


@pytest.mark.parametrize("images_per_group", [1, 40])
@pytest.mark.parametrize("n_groups", [3, 5, 10, 60])
def test_it_holds_at_every_score_where_groups_are_all_right_or_all_wrong(
    n_groups, images_per_group
):
    units, right = np.arange(n_groups).repeat(images_per_group), np.arange(n_groups + 1)
    _, low, high = np.transpose([interval(units < number, units) for number in right])
    truth = np.linspace(0.001, 0.999, 999)[:, None]
    covered = (stats.binom.pmf(right, n_groups, truth) * (low <= truth) * (truth <= high)).sum(1)
    assert covered.min() > 0.925
    assert covered.mean() > 0.96


def test_balanced_accuracy_holds_with_a_very_rare_class():
    rng, classes, recalls = np.random.default_rng(0), np.repeat([0, 1], [400, 4]), (0.99, 0.6)
    found = [
        Goal(metric="balanced_accuracy").interval(classes, classes ^ wrong, np.arange(404))
        for wrong in rng.random((100, 404)) >= np.take(recalls, classes)
    ]
    assert sum(low <= np.mean(recalls) <= high for _, low, high in found) >= 95


@pytest.mark.parametrize(("hits", "images"), [(27, 30), (170, 200), (200, 200), (4000, 5000)])
def test_independent_images_get_about_wilsons_width(hits, images):
    wilson = stats.binomtest(hits, images).proportion_ci(method="wilson")
    value, low, high = interval(np.arange(images) < hits, np.arange(images))
    assert value == hits / images
    assert high - low < 1.1 * (wilson.high - wilson.low)


def test_a_few_copies_among_independent_images_cost_little():
    hits, units = np.arange(300) % 10 > 0, np.arange(300)
    alone, with_copies = (
        interval(hits, units),
        interval(hits, np.where(units < 30, units // 3, units)),
    )
    assert with_copies == pytest.approx(alone, abs=0.005)


def test_repeating_a_groups_images_proves_nothing_more():
    hits, repeated = np.arange(40) < 30, np.arange(40).repeat(25)
    assert interval(hits[repeated], repeated) == pytest.approx(interval(hits, np.arange(40)))


def graded(rng, units):
    truth = rng.choice(5, len(units), p=[0.2, 0.4, 0.2, 0.1, 0.1])
    noise = rng.normal(0, 0.6, len(units)) + rng.normal(0, 0.5, units.max() + 1)[units]
    return truth, (truth + noise).round().clip(0, 4).astype(int)


def tagged(rng, units):
    truth = rng.random((len(units), 3)) < [0.5, 0.2, 0.05]
    is_wrong = rng.random(truth.shape) < rng.beta(1, 15, units.max() + 1)[units, None]
    return truth.astype(np.int8), (truth ^ is_wrong).astype(np.int8)


@pytest.mark.parametrize(("n_groups", "size"), [(4, 30), (120, 1)])
@pytest.mark.parametrize(("task", "draw"), [(ORDINAL, graded), (MULTILABEL, tagged)])
def test_it_holds_for_kappa_and_macro_f1(task, draw, n_groups, size):
    rng, goal, units = np.random.default_rng(0), Goal(task=task), np.arange(n_groups).repeat(size)
    truth = goal.score(*draw(rng, np.arange(200_000)))
    found = [goal.interval(*draw(rng, units), units) for _ in range(60)]
    assert sum(low <= truth <= high for _, low, high in found) >= 55
    assert np.mean([high - low for _, low, high in found]) < (0.3 if size == 1 else 0.8)
