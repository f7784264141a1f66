"""Each task's scores against scikit-learn's, and its targets, strata and decisions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn import metrics as reference

from stackfold.data.partition import assign_folds
from stackfold.errors import StackfoldError
from stackfold.evaluation.label_issues import find_label_issues
from stackfold.tasks import MULTILABEL, ORDINAL, SINGLE, UNKNOWN, multilabel


def tagged(n_rows=600, shares=(0.5, 0.2, 0.03), skill=2.5):
    """Targets, and calibrated probabilities."""
    rng = np.random.default_rng(0)
    targets = (rng.random((n_rows, len(shares))) < shares).astype(np.int8)
    signal = rng.normal(size=targets.shape) + skill * (targets - 0.5)
    return targets, expit(skill * signal + np.log(np.divide(shares, np.subtract(1, shares))))


def test_multilabel_scores_agree_with_scikit_learn():
    targets, p = tagged()
    called = MULTILABEL.plain_rule.decide(p)
    expected = {
        "accuracy": reference.accuracy_score(targets, called),
        "macro_f1": reference.f1_score(targets, called, average="macro"),
        "mean_average_precision": reference.average_precision_score(targets, p),
        "auc": reference.roc_auc_score(targets, p),
        "log_loss": reference.log_loss(targets.ravel(), p.ravel()),
    }
    found = MULTILABEL.scores(targets, p, called)
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_an_unknown_cell_counts_neither_way():
    targets, p = tagged()
    targets[::3, 1] = UNKNOWN
    other = np.where(targets == UNKNOWN, 1 - p, p)
    rule = MULTILABEL.tuned_rule(targets, p)
    assert MULTILABEL.tuned_rule(targets, other) == rule
    first, second = (MULTILABEL.scores(targets, x, rule.decide(x)) for x in (p, other))
    assert first == second
    issues = find_label_issues(targets, other, MULTILABEL)
    assert (issues.suggested[::3, 1] == UNKNOWN).all()


def test_thresholds_make_up_for_a_timid_model():
    targets, p = tagged()
    rule, timid = MULTILABEL.tuned_rule(targets, p / 3), MULTILABEL.plain_rule.decide(p / 3)
    assert MULTILABEL.credit(targets, timid).value == 0
    assert MULTILABEL.credit(targets, rule.decide(p / 3)).value > 0.7


def test_a_label_that_is_not_learnt_is_not_put_on_every_image():
    targets, p = tagged()
    p[:, 2] = np.random.default_rng(0).uniform(0.01, 0.05, len(p))
    assert not MULTILABEL.tuned_rule(targets, p).decide(p)[:, 2].any()


def test_a_label_that_no_image_has_is_left_out_for_every_model():
    targets, _ = tagged()
    targets[:, 2] = 0
    called = targets.copy()
    called[0, 2] = 1
    assert MULTILABEL.credit(targets, called).value == 1


def test_a_flipped_cell_is_suspected_and_put_back():
    targets, p = tagged(skill=4)
    wrong = targets.copy()
    wrong[:20, 1] ^= 1
    issues = find_label_issues(wrong, p, MULTILABEL)
    assert np.isin(range(20), issues.suspects).mean() >= 0.9
    assert (issues.suggested[:20] == targets[:20]).all(axis=1).mean() >= 0.9


@given(st.lists(st.lists(st.sampled_from([1, 0, -1]), min_size=3, max_size=3), min_size=1))
def test_targets_survive_as_text(cells):
    targets, classes = np.array(cells), ["a b", "c,d", "e?"]
    labels = MULTILABEL.decode(targets, classes)
    np.testing.assert_array_equal(MULTILABEL.encode(labels, classes), targets)
    assert all(multilabel.join(*multilabel.split(x)) == (x or multilabel.NONE) for x in labels)


@pytest.mark.parametrize("seed", range(5))
def test_every_fold_gets_its_share_of_every_label(seed):
    rng, shares = np.random.default_rng(seed), [0.5, 0.3, 0.3, 0.1, 0.05, 0.02]
    targets = (rng.random((500, 6)) < shares).astype(np.int8)
    folds = assign_folds(MULTILABEL.strata(targets), np.arange(500), 5, seed)
    sizes = np.array([targets[folds == fold].sum(axis=0) for fold in range(5)])
    assert np.ptp(sizes[:, -1]) <= 1
    assert (np.ptp(sizes, axis=0) <= 3 + 0.15 * sizes.mean(axis=0)).all()


def test_ordinal_scores_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    truth = rng.integers(5, size=300)
    called = (truth + rng.integers(-2, 2, 300)).clip(0, 4)
    found = ORDINAL.label_scores(truth, called)
    kappa = reference.cohen_kappa_score(truth, called, weights="quadratic")
    assert found["kappa"] == pytest.approx(kappa)
    assert found["mae"] == pytest.approx(reference.mean_absolute_error(truth, called))
    assert found["within_one"] == np.mean(abs(truth - called) < 2)


def test_a_grade_is_chosen_for_the_least_distance():
    p = np.random.default_rng(0).dirichlet(np.ones(5), 200)
    expected_distance = p @ abs(np.subtract.outer(range(5), range(5)))
    np.testing.assert_array_equal(ORDINAL.plain_rule.decide(p), expected_distance.argmin(axis=1))
    assert (ORDINAL.plain_rule.decide(p) != p.argmax(axis=1)).any()


@pytest.mark.parametrize(
    ("order", "given"),
    [
        (("-1", "0,5", "2", "10"), ()),
        (("stage-1", "stage-2", "stage-10"), ()),
        (("none", "Mild", "severe"), ("none, mild,unused,SEVERE",)),
        (("b, c", "a"), ("b, c", "a")),
    ],
)
def test_grades_find_their_order(order, given):
    assert ORDINAL.ordered(sorted(order), given) == order


@pytest.mark.parametrize(
    ("classes", "given"),
    [(["high", "low"], ()), (["A1", "B2"], ()), (["a", "b"], ("a",)), (["a", "b"], ("a,b,a",))],
)
def test_an_unclear_order_is_refused(classes, given):
    with pytest.raises(StackfoldError, match="--grades"):
        ORDINAL.ordered(classes, given)


@pytest.mark.parametrize(
    ("task", "cell", "label"),
    [
        (SINGLE, "RUST", "rust"),
        (SINGLE, "2.0", "2"),
        (SINGLE, "a; b", "a; b"),
        (MULTILABEL, "Rust; 2,new", "2|new|rust"),
        (MULTILABEL, "spot, dark | ?rust", "spot, dark|?rust"),
        (MULTILABEL, "['spot, dark', 'rust']", "rust|spot, dark"),
        (MULTILABEL, "None", "(none)"),
        (MULTILABEL, "?rust|?2|?spot, dark", ""),
        (MULTILABEL, "", ""),
    ],
)
def test_a_typed_label_takes_the_spelling_of_the_classes(task, cell, label):
    assert task.read(cell, ["rust", "2", "spot, dark"]) == label
