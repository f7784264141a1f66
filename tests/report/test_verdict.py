"""What the terminal says of a stack's scores."""

import re
from pathlib import Path

import numpy as np
import pytest
from simulation import INDEPENDENT, as_test_set, fitted, simulate

from stackfold.data.dataset import Grouping
from stackfold.evaluation.results import Scores
from stackfold.evaluation.scoring import score_test_set
from stackfold.report import text
from stackfold.report.verdict import wording

RECALL = {"positive": "b", "recall": 0.99}


def scored(oof, test, grouping=INDEPENDENT, learner="mean", **settings):
    scores = score_test_set(fitted(oof, learner=learner, **settings), test, grouping).scores
    return Scores.model_validate_json(scores.model_dump_json())


def said(*arguments, **settings):
    """In the terminal, and then in the report's details."""
    scores = scored(*arguments, **settings)
    return "\n".join([text.results(scores), *wording(scores).details])


def training_and_test(skills, shares=(0.7, 0.3), n_rows=600):
    return (simulate(seed, skills, shares, n_rows) for seed in (0, 1))


def test_a_plain_verdict():
    oof, new = training_and_test({"x": 1.5, "y": 1.5, "z": 0.3})
    words = said(oof, as_test_set(new), learner="tied")
    assert "on 600 images that it has not seen" in words
    assert "Taking 'b' as positive, sensitivity is" in words
    assert "really beats the plain mean" in words
    assert "You can trust this score" in words
    assert not re.search("far below|Out of fold|relative|than guessing", words)


def test_few_groups_are_counted_and_the_out_of_fold_score_stands_beside():
    oof, new = training_and_test({"x": 1.5})
    grouping = Grouping.describe("found", (new.units % 4).tolist(), ["the column patient"])
    words = said(oof, as_test_set(new, new.units % 4), grouping)
    assert "600 images in 4 groups" in words
    assert "only 4 groups. Out of fold, on the training set (600 independent groups)" in words
    assert grouping.summary in words
    assert "Take this score as rough" in words


def test_images_with_a_relative_in_training_are_also_left_out():
    oof, new = training_and_test({"x": 0.0}, (0.5, 0.5))
    has_relative = new.units < 400
    new.features.members["x"][:] = np.eye(2)[np.where(has_relative, new.labels, 1 - new.labels)]
    words = said(oof, as_test_set(new, has_relative=has_relative))
    assert "accuracy is 66.7%" in words
    assert "On the other 200 images, accuracy is 0.0%" in words
    assert "Every image scored has a relative" in said(oof, as_test_set(new, None, new.units >= 0))


def test_an_advised_command_names_its_run_since_it_would_otherwise_train_the_demo():
    oof, new = training_and_test({"x": 1.5})
    words = text.results(scored(oof, as_test_set(new, None, new.units >= 0)), Path("my runs/a"))
    assert "stackfold run --split-from none --resplit --run 'my runs/a'" in words


def test_a_test_set_unlike_the_training_set_is_pointed_out():
    oof, new = simulate(0, {"x": 2.5}), simulate(1, {"x": 1.0})
    assert "is far below the out-of-fold score" in said(oof, as_test_set(new))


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


@pytest.mark.parametrize("goal", [{}, RECALL | {"recall": 0.9}, {"metric": "balanced_accuracy"}])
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


def test_the_verdict_is_a_score_then_trust_then_at_most_three_steps():
    oof, new = simulate(0, {"x": 2.5}, (0.9, 0.1)), simulate(1, {"x": 0.5}, (0.9, 0.1))
    scores = scored(oof, as_test_set(new, new.units % 8, new.units % 8 < 4))
    verdict = scores.verdict.model_copy(update={"n_suspects": 4})
    said = wording(scores.model_copy(update={"verdict": verdict, "unfamiliar": 0.5}))
    score, trust, _, *steps = said.text().splitlines()
    assert score.startswith("The stack's accuracy is")
    assert trust.startswith("This score may be too high. 400 of the images have a relative")
    assert "has not seen" not in score
    assert len(steps) == 3
    assert any("only 8 groups" in detail for detail in said.details)


def one_member_is_advised(n_rows, spoil=0.0, **settings):
    """Two members that agree, until `spoil` of the first one's answers are turned round."""
    oof, new = training_and_test({"x": 3.0, "y": 3.0}, n_rows=n_rows)
    for rows in (oof, new):
        rows.features.members["y"][:] = rows.features.members["x"]
    spoilt = np.flatnonzero(new.labels == 1)[: round(spoil * n_rows)]
    new.features.members["x"][spoilt] = (0.51, 0.49) if not settings else (1, 0)
    return "--combine x" in said(oof, as_test_set(new), **settings)


def test_one_member_is_advised_only_where_it_is_shown_to_be_as_good():
    assert one_member_is_advised(2000)
    assert not one_member_is_advised(100)  # Too few images to show a difference.
    assert not one_member_is_advised(200, spoil=0.02)  # Two points worse, but not clearly.


def test_a_member_with_less_recall_is_never_advised():
    assert one_member_is_advised(4000, **RECALL)
    assert not one_member_is_advised(4000, spoil=0.0005, **RECALL)


def test_one_clip_for_each_class_gets_no_score():
    oof, new = training_and_test({"x": 9.0})
    facts = {"has_true_score": False, "parted": ("clip0", "clip1"), "parted_by": "folder level 2"}
    words = said(oof, as_test_set(new), INDEPENDENT.model_copy(update=facts))
    assert "cannot be told from the clips" in words
    assert "at least three clips" in words
    assert "%" not in words
