"""The linear and kernel heads: against scikit-learn, on awkward rows, and in threads."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from learner_problems import accuracy, feature_problem, fit
from scipy.special import softmax
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel
from threadpoolctl import threadpool_limits

from stackfold import learners
from stackfold.errors import StackfoldError
from stackfold.learners import kernel_solver
from stackfold.learners.base import Problem
from stackfold.learners.calibration import fit_temperature
from stackfold.learners.gram import Standardised
from stackfold.learners.kernel_solver import KernelSolver
from stackfold.learners.threads import no_warnings, one_blas_thread
from stackfold.tasks import metrics

HEADS = ["logreg", "kernel_ridge", "logreg_kernel"]


def uneven(n_features, n_classes, balanced):
    """90 rows, of which the first class has most."""
    problem = feature_problem(400, n_features, n_classes)
    kept = np.flatnonzero((problem.labels == 0) | (np.arange(400) < 50))[:90]
    return replace(problem.take(kept), balanced=balanced)


@pytest.mark.parametrize("balanced", [False, True])
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("n_features", [5, 200])
@pytest.mark.parametrize("C", [1e-3, 0.05, 3])
def test_logreg_is_scikit_learns_on_standardised_features(C, n_features, n_classes, balanced):
    problem = uneven(n_features, n_classes, balanced)
    scaled = Standardised(problem).features.astype(float)
    reference = LogisticRegression(C=C, tol=1e-8, max_iter=2000)
    expected = reference.fit(scaled, problem.labels, problem.weights).predict_proba(scaled)
    found = fit("logreg", problem, C=[C]).predict_proba(problem.features)
    np.testing.assert_allclose(found, expected, atol=0.01)


@pytest.mark.parametrize("balanced", [False, True])
@pytest.mark.parametrize("n_landmarks", [90, 20])
def test_kernel_scores_are_those_of_a_fit_without_each_unit(n_landmarks, balanced, monkeypatch):
    monkeypatch.setattr(kernel_solver, "MAX_LANDMARKS", n_landmarks)
    problem = uneven(30, 3, balanced)
    solver = KernelSolver(problem, gamma=0.5)
    z = Standardised(problem).features.astype(float) / solver.width
    targets = np.eye(3)[problem.labels] - solver.prior
    weights = problem.weights if balanced else np.ones(90)

    def refitted(fit_rows, rows):
        if n_landmarks == 90:
            x, ridge = z, KernelRidge(alpha=0.3, kernel="rbf", gamma=1)
        else:
            root = np.linalg.cholesky(rbf_kernel(z[solver.landmarks], gamma=1))
            x = np.linalg.solve(root, rbf_kernel(z[solver.landmarks], z, gamma=1)).T
            ridge = Ridge(0.3, fit_intercept=False)
        ridge.fit(x[fit_rows], targets[fit_rows], weights[fit_rows])
        return ridge.predict(x[rows]) + solver.prior

    every_row, tolerance = np.arange(90), 1e-4 if n_landmarks == 90 else 5e-3
    blocks = [np.array([[0], [7]]), np.array([[1, 2, 3], [4, 9, 80]]), np.arange(20, 50)[None]]
    expected = [refitted(np.delete(every_row, unit), unit) for size in blocks for unit in size]
    np.testing.assert_allclose(solver.held_out(0.3, blocks), np.vstack(expected), atol=tolerance)
    model = learners.get("kernel_ridge").fit(problem, {"alpha": 0.3, "gamma": 0.5})
    found = model.logits(problem.features)
    rounding = 5e-4  # The model keeps its landmarks in float16.
    np.testing.assert_allclose(found, refitted(every_row, every_row), atol=tolerance + rounding)


@pytest.mark.parametrize("name", HEADS)
def test_copies_within_a_unit_do_not_make_a_head_confident_about_noise(name):
    rng = np.random.default_rng(0)
    units = rng.permutation(np.repeat(np.arange(60), rng.integers(2, 5, 60)))
    problem = Problem(rng.normal(size=(60, 80))[units], units % 2, units, 2, 0)
    new = rng.normal(size=(200, 80))
    assert fit(name, problem).predict_proba(new).max(axis=1).mean() < 0.62
    ungrouped = replace(problem, units=np.arange(len(units)))
    assert fit(name, ungrouped).predict_proba(new).max(axis=1).mean() > 0.75


@pytest.mark.parametrize("name", HEADS)
@pytest.mark.parametrize(("n_rows", "n_classes", "signal"), [(300, 3, 0.2), (960, 120, 0.45)])
def test_a_head_is_as_confident_as_it_is_right(name, n_rows, n_classes, signal):
    model = fit(name, feature_problem(n_rows, 60, n_classes, signal=signal))
    new = feature_problem(1200, 60, n_classes, seed=1, signal=signal)
    found = model.predict_proba(new.features)
    assert accuracy(new.labels, found) > 1 / n_classes + 0.2
    assert found.max(axis=1).mean() == pytest.approx(accuracy(new.labels, found), abs=0.1)


@pytest.mark.parametrize("name", HEADS)
@pytest.mark.parametrize(
    ("features", "labels", "units"),
    [
        (np.ones((6, 3)), [0, 0, 0, 0, 1, 1], range(6)),
        (np.ones((1, 3)), [1], [0]),
        (np.eye(2), [0, 1], [0, 1]),
        (np.eye(4), [0, 1, 0, 1], [0, 0, 0, 0]),
        (np.eye(4), [0, 0, 1, 1], [0, 0, 1, 1]),
        (np.arange(8)[:, None] * 1e4, [0, 0, 0, 0, 1, 1, 1, 1], range(8)),
        (np.eye(2)[[0, 0, 1, 1]], [0, 1, 0, 1], range(4)),
    ],
    ids=["constant", "one row", "two rows", "one unit", "a unit a class", "separable", "copies"],
)
def test_awkward_rows_give_probabilities(name, features, labels, units):
    problem = Problem(features, np.array(labels), np.array(units), 2, 0)
    with warnings.catch_warnings(action="error"):
        found = fit(name, problem).predict_proba(features)
    np.testing.assert_allclose(found.sum(axis=1), 1)
    assert metrics.log_loss(problem.labels, found) < 0.7


@pytest.mark.parametrize("name", HEADS)
def test_features_that_are_not_numbers_are_refused(name):
    problem = feature_problem(12, 3, 2)
    problem.features[3, 1] = np.nan
    with pytest.raises(StackfoldError, match="NaN"):
        fit(name, problem)


@pytest.mark.parametrize("grid", [{"C": [0]}, {"alpha": [-1, 1]}, {"gamma": []}])
def test_a_penalty_must_be_positive(grid):
    with pytest.raises(StackfoldError, match="above zero"):
        fit("logreg_kernel", feature_problem(12, 3, 2), **grid)


def test_the_search_and_the_fit_share_one_factorisation(monkeypatch):
    sizes, eigh = [], np.linalg.eigh
    monkeypatch.setattr(np.linalg, "eigh", lambda x: sizes.append(len(x)) or eigh(x))
    fit("logreg_kernel", feature_problem(150, 20, 3), alpha=[0.01, 0.1, 1, 10])
    assert [size for size in sizes if size > 20] == [150]


@pytest.mark.parametrize("name", ["logreg_kernel", "svm"])
def test_a_head_does_not_depend_on_what_else_runs(name):
    def arrays(seed):
        return fit(name, feature_problem(200, 300, 3, seed)).arrays()

    with threadpool_limits(2):
        alone = [arrays(seed) for seed in range(3)]
    with one_blas_thread(), ThreadPoolExecutor(3) as pool:
        np.testing.assert_equal(list(pool.map(arrays, range(3))), alone)


def test_warnings_are_silent_until_the_last_of_overlapping_fits_ends():
    before, first, second = list(warnings.filters), no_warnings(), no_warnings()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert warnings.filters[0][:3] == ("ignore", None, Warning)
    second.__exit__(None, None, None)
    assert warnings.filters == before


@pytest.mark.parametrize(("n_rows", "n_classes"), [(3000, 3), (2500, 1000)])
def test_the_temperature_that_distorted_scores_is_found(n_rows, n_classes):
    rng = np.random.default_rng(0)
    logits = 2.5 * rng.normal(size=(n_rows, n_classes))
    labels = rng.multinomial(1, softmax(logits, axis=1)).argmax(axis=1)
    assert fit_temperature(0.02 * logits, labels) == pytest.approx(0.02, rel=0.08)


def test_auc_counts_a_tie_as_half():
    rng = np.random.default_rng(0)
    labels, second = rng.integers(0, 2, 50), rng.integers(0, 5, 50) / 4
    found = metrics.auc(labels, np.c_[1 - second, second])
    assert found == pytest.approx(roc_auc_score(labels, second))
