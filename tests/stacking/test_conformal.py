"""Prediction sets and recall thresholds, against simulated folds that disagree."""

import numpy as np
import pytest
from scipy.special import softmax
from simulation import fitted

from stackfold.errors import StackfoldError
from stackfold.stacking.features import MetaFeatures, OutOfFold


def folds_that_disagree(rng, sizes, skills, disagreement):
    """Labels, and five overconfident models' (folds, images, classes) probabilities."""
    labels = rng.permutation(np.arange(len(sizes)).repeat(sizes))
    shared = rng.normal(size=(len(labels), len(sizes)))
    own = rng.normal(size=(5, *shared.shape))
    logits = np.sqrt(1 - disagreement) * shared + np.sqrt(disagreement) * own
    logits[:, np.arange(len(labels)), labels] += np.take(skills, labels)
    return labels, softmax(4 * logits + np.log(sizes), axis=2)


def stack_and_new_images(seed, sizes, skills, disagreement, **settings):
    rng = np.random.default_rng(seed)
    labels, by_fold = folds_that_disagree(rng, sizes, skills, disagreement)
    rows, classes = np.arange(len(labels)), tuple(map(str, range(len(sizes))))
    held_out = MetaFeatures({"a": by_fold[rows % 5, rows]})
    stack = fitted(OutOfFold(held_out, labels, rows, rows % 5, classes, 0), **settings)
    truth, by_fold = folds_that_disagree(rng, sizes, skills, disagreement)
    return stack, MetaFeatures({"a": by_fold.mean(axis=0)}, by_fold={"a": by_fold}), truth


def covered(*problem, learner="mean"):
    """For new images: their labels, whether the 90% set holds it, and the set's size."""
    stack, new, truth = stack_and_new_images(*problem, learner=learner)
    sets = stack.prediction_sets(new, 0.9)
    return truth, sets[np.arange(len(truth)), truth], sets.sum(axis=1)


@pytest.mark.parametrize("learner", ["mean", "tied"])
@pytest.mark.parametrize("disagreement", [0.0, 0.2, 0.6])
def test_sets_reach_their_target_however_much_the_folds_disagree(learner, disagreement):
    _, hits, sizes = covered(0, [1500] * 3, [3.0] * 3, disagreement, learner=learner)
    assert 0.88 < hits.mean() < 0.99
    assert sizes.mean() < 1.1


@pytest.mark.parametrize("n_rare", [5, 12, 60])
def test_they_cover_a_rare_hard_class_too(n_rare):
    trials = [covered(seed, [300, 200, n_rare], [2.5, 2.5, 1.5], 0.2) for seed in range(40)]
    labels, hits, _ = np.hstack(trials)
    by_class = np.bincount(labels, hits) / np.bincount(labels)
    assert by_class.min() > 0.9 - 2 * np.sqrt(0.9 * 0.1 / (40 * n_rare))
    assert by_class.max() < 0.98


def test_very_many_small_classes_share_their_scores():
    _, hits, sizes = covered(0, [4] * 300, [4.5] * 300, 0.2)
    assert 0.88 < hits.mean() < 0.97
    assert sizes.mean() < 2


@pytest.mark.parametrize("recall", [0.8, 0.9, 0.98])
@pytest.mark.parametrize("disagreement", [0.0, 0.2, 0.6])
def test_a_recall_target_holds_however_much_the_folds_disagree(recall, disagreement):
    goal = {"learner": "mean", "positive": "1", "recall": recall}
    stack, new, truth = stack_and_new_images(0, [3000] * 2, [3.0] * 2, disagreement, **goal)
    flagged = stack.predict(new).labels == 1
    assert flagged[truth == 1].mean() > recall - 0.015
    assert flagged[truth == 0].mean() < 0.03


@pytest.mark.parametrize("sizes", [[200, 30, 1], [200, 25, 12, 3, 1], [15] * 6])
def test_sets_grow_with_the_coverage(sizes):
    skills = [3.0 if size > 1 else -9.0 for size in sizes]  # A lone image's class is never learnt.
    stack, new, _ = stack_and_new_images(0, sizes, skills, 0.2, learner="mean")
    sets = stack.prediction_sets_for(new, np.linspace(0.5, 0.99, 50))
    assert not (sets[:-1] & ~sets[1:]).any()
    assert stack.prediction_sets(new, 0.9).sum(axis=1).mean() < 1.5


def test_a_target_that_needs_more_images_is_refused_with_their_number():
    problem = 0, [300, 8], [3.0] * 2, 0.2
    with pytest.raises(StackfoldError, match=r"needs 99 training images of '1'.*recall 0\.888"):
        stack_and_new_images(*problem, positive="1", recall=0.99)
    stack, new, _ = stack_and_new_images(*problem, learner="mean", positive="1", recall=0.888)
    with pytest.raises(StackfoldError, match=r"needs 99 training images of '1'.*support 0\.888"):
        stack.prediction_sets(new, 0.99)
    assert stack.prediction_sets(new, 0.888).any()
