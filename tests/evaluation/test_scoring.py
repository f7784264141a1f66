"""Scores, comparisons and label issues, on simulated members."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax
from simulation import INDEPENDENT, as_test_set, fitted, simulate

from stackfold.evaluation import significance
from stackfold.evaluation.diagnosis import diagnose
from stackfold.evaluation.label_issues import find_label_issues
from stackfold.evaluation.results import Scores
from stackfold.evaluation.scoring import score_by_cross_validation, score_test_set
from stackfold.settings.meta import MetaSettings
from stackfold.stacking.features import MetaFeatures, OutOfFold
from stackfold.tasks.metrics import Credit

OLD_METRICS = Path(__file__).parents[1] / "fixtures/format1/run/metrics.json"


def cross_validated(oof, latencies=None, **settings):
    stack = fitted(oof, latencies, **settings)
    return score_by_cross_validation(stack, oof, MetaSettings(**settings), INDEPENDENT).scores


def test_metrics_keep_every_key_and_shape_of_the_first_version():
    def assert_within(old, new):
        assert type(old) is type(new)
        if isinstance(old, list):
            assert len(old) == len(new)
        for key in old if isinstance(old, dict) else ():
            assert_within(old[key], new[key])

    old = json.loads(OLD_METRICS.read_text(encoding="utf-8"))
    oof = simulate(0, dict.fromkeys(old["members"], 1.5), (1 / 3,) * 3, 90)
    stack = fitted(
        replace(oof, classes=tuple(old["classes"])), learner="mean", combine=["tiny", "knn"]
    )
    scores = score_test_set(stack, as_test_set(oof), INDEPENDENT).scores
    new = scores.model_dump(mode="json")
    assert_within(old, new)
    assert "positive" not in new["verdict"]
    assert Scores.model_validate(new) == scores
    assert Scores.model_validate(old).stack.accuracy == old["stack"]["accuracy"]


@pytest.mark.parametrize("goal", [{}, {"positive": "b", "recall": 0.9}])
def test_two_folds_score_like_three(goal):
    two, three = (
        cross_validated(simulate(0, {"a": 2.5}, (0.5, 0.5), 400, n_folds=n), **goal).stack
        for n in (2, 3)
    )
    assert two.log_loss == pytest.approx(three.log_loss, abs=0.02)
    assert two.accuracy == pytest.approx(three.accuracy, abs=0.02)


def test_cross_validation_keeps_to_the_latency_limit():
    oof, latencies = simulate(0, {"slow": 3.0, "quick": 1.0}), {"slow": 90.0, "quick": 5.0}
    scores = cross_validated(oof, latencies, learner="mean", max_latency=10)
    assert scores.stack == scores.members["quick"]


@pytest.mark.parametrize("has_test", [True, False])
@pytest.mark.parametrize(
    "goal", [{"metric": "balanced_accuracy"}, {"positive": "b", "recall": 0.9}]
)
def test_the_same_model_scores_the_same_in_every_row(goal, has_test):
    oof, new = (simulate(seed, {"a": 1.0}, (0.85, 0.1, 0.05)) for seed in (0, 1))
    for rows in (oof, new):
        rows.features.members["twin"] = rows.features.members["a"]
    stack = fitted(oof, learner="mean", **goal)
    scores = score_test_set(stack, as_test_set(new), INDEPENDENT).scores
    scores = scores if has_test else cross_validated(oof, learner="mean", **goal)
    assert scores.stack == scores.mean == scores.members["a"] == scores.members["twin"]
    assert scores.stack.accuracy < 0.8  # The likeliest class would get 86%.
    assert scores.verdict.against_best_member.gain == scores.verdict.against_mean.gain == 0
    assert stack.record.leaderboard[0]["accuracy"] < 0.8


def test_a_bundles_mean_has_a_threshold_of_its_own():
    oof, new = (simulate(s, {"a": 2.0, "b": 0.2}, (0.8, 0.2), 2000) for s in (0, 1))
    stack = fitted(oof, learner="mean", combine=["a"], positive="b", recall=0.9)
    new = replace(new, features=MetaFeatures({"a": new.features.members["a"]}))
    scores = score_test_set(stack, as_test_set(new), INDEPENDENT).scores
    assert scores.mean == scores.stack


def test_repeating_a_groups_images_makes_no_gap_more_significant():
    gains, repeated = np.r_[np.ones(6), -np.ones(2), np.zeros(32)], np.arange(40).repeat(25)

    def paired_p_value(gains, units):
        return significance.paired_p_value(Credit.of_mean(gains), Credit.of_mean(0 * gains), units)

    p_value = paired_p_value(gains, np.arange(40))
    assert p_value == pytest.approx(stats.binomtest(6, 8).pvalue, abs=0.03)
    assert paired_p_value(gains[repeated], repeated) == p_value
    assert paired_p_value(gains[repeated], np.arange(1000)) < 0.001


def test_diagnostics_tell_a_useful_member_from_a_slow_useless_one():
    oof = simulate(0, {"quick": 1.2, "good": 2.0, "useless": 0.0})
    stack = fitted(oof, learner="mean")
    evaluation = score_test_set(stack, as_test_set(oof), INDEPENDENT)
    found = diagnose(
        stack,
        oof,
        evaluation,
        {"quick": 5.0, "good": 20.0, "useless": 40.0},
    )
    assert found.contributions["good"].score > 0.1
    assert found.contributions["useless"] == pytest.approx((0, 0), abs=0.01)
    assert [s.members for s in found.latencies.frontier[:3]] == [
        ("quick",),
        ("good",),
        ("quick", "good"),
    ]
    assert found.latencies.chosen.latency == 65
    assert [row.reached.value for row in found.coverage] == pytest.approx(
        [0.8, 0.9, 0.95], abs=0.03
    )


def test_flipped_labels_rank_high_and_a_rare_hard_class_does_not():
    rng, sizes, skill = np.random.default_rng(0), [480, 480, 40], np.array([3.0, 3.0, 0.7])
    labels = np.arange(3).repeat(sizes)
    signal = rng.normal(size=(1000, 3)) + np.diag(skill)[labels]
    found = softmax(skill * signal - skill**2 / 2 + np.log(sizes), axis=1)
    flipped = rng.choice(960, 50, replace=False)
    labels[flipped] = 1 - labels[flipped]
    issues = find_label_issues(labels, found)
    assert np.isin(flipped, issues.suspects).mean() > 0.85
    assert (issues.suggested[flipped] == 1 - labels[flipped]).mean() > 0.9
    assert (labels[issues.ranking[:40]] == 2).sum() <= 4
    header, first, *rest = issues.table(range(1000), "xyz")
    assert header == ("id", "label", "suggested_label", "suspicion", "suspect")
    assert (first[0] in flipped, len(rest)) == (True, 999)


def test_a_rival_does_not_win_by_missing_the_recall_target():
    oof, new = (simulate(seed, {"x": 1.5, "y": 2.5}, (0.95, 0.05), 3000) for seed in (0, 1))
    new.features.members["y"][:] = (1, 0)
    stack = fitted(oof, learner="mean", combine=["x"], positive="b", recall=0.9)
    scores = score_test_set(stack, as_test_set(new), INDEPENDENT).scores
    assert scores.members["y"].accuracy > scores.stack.accuracy
    assert scores.verdict.against_best_member.name == "y"
    assert scores.verdict.against_best_member.gain > 0.2


@pytest.mark.parametrize("goal", [{}, {"metric": "macro_f1", "positive": "b", "recall": 0.6}])
@pytest.mark.parametrize("folds", [(0, 1, 1, 1), (0, 0, 1, 1), (0, 1, 0, 1)])
def test_the_smallest_runs_are_scored(folds, goal):
    labels = np.array([0, 0, 1, 1])
    members = MetaFeatures({"x": 0.1 + 0.8 * np.eye(2)[labels], "y": 0.3 + 0.4 * np.eye(2)[labels]})
    oof = OutOfFold(members, labels, np.array(folds), np.array(folds), ("a", "b"), 0)
    scores = cross_validated(oof, **goal)
    assert scores.verdict.n_groups == 2
    assert np.isfinite(scores.stack.log_loss)


def test_cross_validation_counts_the_images_with_a_relative_in_another_fold():
    oof = simulate(0, {"x": 1.5}, n_rows=100)
    assert cross_validated(oof, learner="mean").verdict.without_relatives is None
    crossing = replace(oof, units=np.maximum(oof.units, 9))
    assert cross_validated(crossing, learner="mean").verdict.without_relatives.n_images == 90


def test_a_class_of_few_images_is_not_advised_away():
    """Two of eight defects are of a kind that no other shows, so the model takes them for good."""
    labels = np.repeat([0, 1], [200, 8])
    defective = np.where(labels == 1, 0.99, 0.01)
    defective[-2:], defective[0] = 0.01, 0.99
    issues = find_label_issues(labels, np.column_stack([1 - defective, defective]))
    assert issues.suspects.tolist() == [0]
