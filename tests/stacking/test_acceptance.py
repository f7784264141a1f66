"""`--accept`, against simulated members whose errors on new images are known."""

import re
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from simulation import INDEPENDENT, as_test_set, fitted, simulate

from stackfold.errors import StackfoldError
from stackfold.evaluation.scoring import score_by_cross_validation, score_test_set
from stackfold.settings.meta import MetaSettings


def in_groups(seed, n_groups, size):
    """The images of a group are all alike, and so all right or all wrong."""
    return simulate(seed, {"a": 2.0}, n_rows=n_groups).take(np.arange(n_groups).repeat(size))


@pytest.mark.parametrize(("n_groups", "size"), [(600, 1), (200, 10)])
def test_accepted_answers_are_right_as_often_as_asked(n_groups, size):
    new, accuracies, shares = simulate(99, {"a": 2.0}, n_rows=10_000), [], []
    for seed in range(20):
        with suppress(StackfoldError):
            stack = fitted(in_groups(seed, n_groups, size), learner="mean", accept=0.93)
            found = stack.predict(new.features)
            accuracies.append((found.labels == new.labels)[~found.refer].mean())
            shares.append(1 - found.refer.mean())
    assert len(shares) >= 15
    assert np.mean(shares) > 0.4
    assert np.mean(np.array(accuracies) < 0.93) <= 0.1


def test_a_refusal_says_what_would_do():
    with pytest.raises(StackfoldError, match="at least 299 training images, and there are 100"):
        fitted(in_groups(0, 100, 1), accept=0.99)
    with pytest.raises(StackfoldError, match="needs about") as refusal:
        fitted(few_groups := in_groups(0, 30, 20), learner="mean", accept=0.99)
    supported = float(re.search(r"support --accept (0\.\d+)", str(refusal.value))[1])
    assert fitted(few_groups, learner="mean", accept=supported).record.acceptance.share > 0
    guessed = simulate(0, {"a": 1.0}, sharpness=0)
    with pytest.raises(StackfoldError, match="wrong too often"):
        fitted(guessed, learner="mean", accept=0.9)


def test_an_unfamiliar_image_is_referred_however_sure_the_answer():
    oof = simulate(0, {"a": 6.0})
    distances = np.random.default_rng(0).random(800)
    oof = replace(oof, features=replace(oof.features, distances={"a": distances}))
    stack = fitted(oof, learner="mean", accept=0.9)
    assert stack.predict(oof.features).refer.mean() < 0.02
    assert stack.predict(replace(oof.features, distances={"a": distances + 2})).refer.all()


def test_the_scores_count_pass_check_and_reject():
    oof, new = (simulate(seed, {"a": 2.0}, (0.8, 0.2), 2000) for seed in (0, 1))
    settings = {"learner": "mean", "positive": "b", "recall": 0.95, "accept": 0.98}
    stack = fitted(oof, **settings)
    for evaluation in (
        score_test_set(stack, as_test_set(new), INDEPENDENT),
        score_by_cross_validation(stack, oof, MetaSettings(**settings), INDEPENDENT),
    ):
        accepted = evaluation.scores.accepted
        bad, good = accepted.of_positives, accepted.of_others
        assert accepted.n_right == good.passed + bad.rejected
        assert 2000 - accepted.n_accepted == good.checked + bad.checked > 0
        assert accepted.accuracy.value > 0.975
        assert bad.passed < 0.07 * 400
