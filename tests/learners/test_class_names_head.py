import numpy as np
import pytest

from stackfold import learners
from stackfold.learners import class_names
from stackfold.learners.base import Problem
from stackfold.learners.class_names import Guess, fit_with_names
from stackfold.learners.kernel_solver import KernelSolver

N_CLASSES, WIDTH = 6, 64
VECTORS = np.eye(N_CLASSES, WIDTH)


def images(per_class, seed=0):
    """Embeddings that lie a little towards their class's vector, and then other features."""
    labels, rng = np.repeat(np.arange(N_CLASSES), per_class), np.random.default_rng(seed)
    features = rng.normal(size=(len(labels), WIDTH + 8))
    features[:, :WIDTH] += 3.5 * VECTORS[labels]
    features[:, WIDTH - 1] += 60
    return Problem(features.astype(np.float32), labels, np.arange(len(labels)), N_CLASSES, 0)


def accuracy(model):
    test = images(100, seed=1)
    return (model.predict_proba(test.features).argmax(axis=1) == test.labels).mean()


def plain(problem):
    learner = learners.get("logreg_kernel")
    return learner.fit(problem, learner.search(problem))


@pytest.mark.parametrize("per_class", [1, 4])
def test_true_names_lift_a_few_images(per_class):
    problem = images(per_class)
    model = class_names.restore(fit_with_names(problem, VECTORS).arrays())
    assert accuracy(model) > max(0.9, accuracy(plain(problem)) + 0.1)


def test_wrong_names_drop_out():
    problem = images(8)
    model = class_names.restore(fit_with_names(problem, np.roll(VECTORS, 1, axis=0)).arrays())
    np.testing.assert_array_equal(
        model.predict_proba(problem.features), plain(problem).predict_proba(problem.features)
    )


def test_labels_correct_two_names_that_are_swapped():
    swapped = VECTORS[[1, 0, 2, 3, 4, 5]]
    assert accuracy(Guess.of(swapped)) < 0.7
    assert accuracy(fit_with_names(images(30), swapped)) > 0.85


@pytest.mark.parametrize("n_rows", [1, 2, 8])
def test_classes_without_a_label_are_still_known_by_name(n_rows):
    problem = images(4).take(np.arange(n_rows) * 4 % 15)
    assert accuracy(fit_with_names(problem, VECTORS)) > 0.7


def test_a_corrected_solver_holds_out_as_a_refit_would():
    problem = images(3)
    guess = np.random.default_rng(0).random((len(problem.labels), N_CLASSES))
    solver = KernelSolver(problem, 0.5).correcting(guess)
    kernel = (solver._vectors * solver._values) @ solver._vectors.T
    errors = np.eye(N_CLASSES)[problem.labels] - guess - solver.prior
    refit = kernel[0, 1:] @ np.linalg.solve(kernel[1:, 1:] + 0.3 * np.eye(17), errors[1:])
    held_out = solver.held_out(0.3, [np.array([[0]])])
    np.testing.assert_allclose(held_out[0], refit + solver.prior, atol=1e-4)
