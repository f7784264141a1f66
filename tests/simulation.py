"""Simulated members, whose true quality is known."""

import numpy as np
from scipy.special import softmax

from stackfold.data.dataset import Grouping
from stackfold.evaluation.scoring import LabelledFeatures
from stackfold.settings.meta import MetaSettings
from stackfold.stacking.features import MetaFeatures, OutOfFold
from stackfold.stacking.fitting import fit_stack
from stackfold.stacking.records import Timings

INDEPENDENT = Grouping.describe("none", [], [])


def simulate(seed, skills, shares=(0.25,) * 4, n_rows=800, sharpness=1.0, n_folds=5):
    """Members with independent errors, each calibrated if `sharpness` is 1."""
    rng, n_classes = np.random.default_rng(seed), len(shares)
    labels, rows = rng.choice(n_classes, n_rows, p=shares), np.arange(n_rows)
    members = {}
    for name, skill in skills.items():
        signal = rng.normal(size=(n_rows, n_classes))
        signal[rows, labels] += skill
        members[name] = softmax(sharpness * (skill * signal + np.log(shares)), axis=1)
    classes = tuple("abcd"[:n_classes]) if n_classes <= 4 else tuple(map(str, range(n_classes)))
    return OutOfFold(MetaFeatures(members), labels, rows, rows % n_folds, classes, 0)


def fitted(oof, latencies=None, **settings):
    timings = Timings(members=latencies) if latencies else None
    return fit_stack(oof, MetaSettings(**settings), timings=timings).stack


def as_test_set(rows, units=None, has_relative=None):
    units = rows.units if units is None else units
    has_relative = np.zeros(len(units), bool) if has_relative is None else has_relative
    return LabelledFeatures(rows.labels, units, rows.features, has_relative)
