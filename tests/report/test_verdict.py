"""What the terminal says of a stack's scores."""

import re

import numpy as np
import pytest
from simulation import INDEPENDENT, as_test_set, fitted, simulate

from stackfold.data.dataset import Grouping
from stackfold.evaluation.results import Scores
from stackfold.evaluation.scoring import score_test_set
from stackfold.report import text

RECALL = {"positive": "b", "recall": 0.99}


def said(oof, test, grouping=INDEPENDENT, learner="mean", **settings):
    scores = score_test_set(fitted(oof, learner=learner, **settings), test, grouping).scores
    return text.results(Scores.model_validate_json(scores.model_dump_json()))


def training_and_test(skills, shares=(0.7, 0.3), n_rows=600):
    return (simulate(seed, skills, shares, n_rows) for seed in (0, 1))


def test_a_plain_verdict():
    oof, new = training_and_test({"x": 1.5, "y": 1.5, "z": 0.3})
    words = said(oof, as_test_set(new), learner="tied")
    assert "on 600 images that it has not seen" in words
    assert "Taking 'b' as positive, sensitivity is" in words
    assert "really beats the plain mean" in words
    assert "taken as independent" in words
    assert not re.search("far below|Out of fold|relative|than guessing", words)


def test_few_groups_are_counted_and_the_out_of_fold_score_stands_beside():
    oof, new = training_and_test({"x": 1.5})
    grouping = Grouping.describe("found", (new.units % 4).tolist(), ["the column patient"])
    words = said(oof, as_test_set(new, new.units % 4), grouping)
    assert "600 images in 4 groups" in words
    assert "only 4 groups. Out of fold, on the training set (600 independent groups)" in words
    assert grouping.summary in words
    assert "--group" not in words


def test_images_with_a_relative_in_training_are_also_left_out():
    oof, new = training_and_test({"x": 0.0}, (0.5, 0.5))
    has_relative = new.units < 400
    new.features.members["x"][:] = np.eye(2)[np.where(has_relative, new.labels, 1 - new.labels)]
    words = said(oof, as_test_set(new, has_relative=has_relative))
    assert "accuracy is 66.7%" in words
    assert "On the other 200 images, accuracy is 0.0%" in words
    assert "Every image scored has a relative" in said(oof, as_test_set(new, None, new.units >= 0))


def test_a_test_set_unlike_the_training_set_is_pointed_out():
    oof, new = simulate(0, {"x": 2.5}), simulate(1, {"x": 1.0})
    assert "far below the out-of-fold score" in said(oof, as_test_set(new))


def test_a_recall_target_leads_and_is_stated_with_its_threshold():
    oof, new = training_and_test({"x": 2.0}, (0.95, 0.05), 4000)
    words, record = (
        said(oof, as_test_set(new), **RECALL),
        fitted(oof, learner="mean", **RECALL).record,
    )
    assert re.search(
        r"\n\nThe stack's recall of 'b' is [\d.]+% \(.*\), with false alarms on", words
    )
    assert "The target is a recall of 99%" in words
    assert f"from a probability of {record.rule.threshold:.3g}" in words
    assert re.search(r"always 'b' +100.0% +100.0%", words)
    assert "recall  false alarms" in text.meta_summary(record)


@pytest.mark.parametrize("goal", [{}, RECALL, {"metric": "balanced_accuracy"}])
@pytest.mark.parametrize("n_groups", [3, 600])
def test_only_a_stack_that_cannot_rank_is_likened_to_guessing(goal, n_groups):
    for skill, is_guessing in ((2.5, False), (0.01, True)):
        oof, new = training_and_test({"x": skill}, (0.96, 0.04))
        words = said(oof, as_test_set(new, new.units % n_groups), **goal)
        assert ("better than guessing" in words) == is_guessing


def test_a_recall_target_without_a_positive_image_to_score():
    oof, new = training_and_test({"x": 2.0})
    words = said(oof, as_test_set(new.take(np.flatnonzero(new.labels == 0))), **RECALL)
    assert "none are 'b'" in words


def test_a_missed_rare_class_gets_advice_until_a_rule_looks_after_it():
    oof, new = training_and_test({"x": 0.7}, (0.9, 0.1))
    assert "mostly missed: b" in said(oof, as_test_set(new))
    assert "mostly missed" not in said(oof, as_test_set(new), positive="b", recall=0.2)
