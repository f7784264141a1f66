"""Choosing, calibrating and thresholding the second level."""

import subprocess
import sys
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from simulation import fitted, simulate

from stackfold import learners
from stackfold.errors import StackfoldError
from stackfold.learners.base import Problem
from stackfold.stacking.features import MetaFeatures
from stackfold.stacking.records import MetaRecord
from stackfold.stacking.stack import Stack
from stackfold.tasks import SINGLE
from stackfold.tasks.metrics import log_loss


def test_auto_leaves_the_mean_only_when_it_is_clearly_beaten():
    assert fitted(simulate(0, {"a": 1.5})).record.learner == "mean"
    record = fitted(simulate(0, {"a": 1.5, "b": 1.5, "c": 1.0})).record
    assert record.learner == "tied"
    losses = [entry["log_loss"] for entry in record.leaderboard]
    assert (len(losses), losses) == (5, sorted(losses))


def test_auto_calibrates_an_overconfident_member():
    stack = fitted(simulate(0, {"a": 1.5}, sharpness=3), metric="accuracy")
    new, ideal = (simulate(1, {"a": 1.5}, sharpness=sharpness) for sharpness in (3, 1))
    best = log_loss(ideal.labels, ideal.features.members["a"])
    assert stack.record.temperature > 2
    assert log_loss(new.labels, stack.predict(new.features).probabilities) < 1.03 * best


@pytest.mark.parametrize("n_lone", [20, 14])
def test_rows_whose_class_the_members_never_saw_do_not_mislead_auto(n_lone):
    labels, shares = np.repeat(np.arange(20), [1] * n_lone + [4] * (20 - n_lone)), (0.05,) * 20
    oof, new = (simulate(0, {"a": 2.0, "b": 2.0}, shares, n) for n in (len(labels), 800))
    for found in oof.features.members.values():
        found[oof.units, labels], found[oof.units, oof.labels] = (
            found[oof.units, oof.labels],
            found[oof.units, labels],
        )
        found[range(n_lone), range(n_lone)] = 0
        found /= found.sum(axis=1, keepdims=True)
    answers = fitted(replace(oof, labels=labels)).predict(new.features)
    assert np.mean(answers.labels == new.labels) > 0.65
    assert answers.confidence.mean() > 0.4


def test_useless_and_repeated_members_change_nothing():
    oof = simulate(0, {"a": 1.5, "b": 1.0})
    alone = fitted(oof).record
    noise = np.random.default_rng(1).dirichlet(np.ones(4), 800)
    oof.features.members.update(twin=oof.features.members["a"], noise=noise, flat=noise * 0 + 0.25)
    among_them = fitted(oof).record
    assert (among_them.inputs, among_them.leaderboard) == (alone.inputs, alone.leaderboard)


def test_a_member_without_weight_is_needed_for_neither_labels_nor_sets():
    oof = simulate(0, {"good": 2.0})
    oof.features.members["wrong"] = np.roll(oof.features.members["good"], 1, axis=1)
    stack, new = fitted(oof, learner="weighted"), simulate(1, {"good": 2.0})
    assert stack.record.inputs == ("good",)
    assert stack.prediction_sets(new.features, 0.9)[new.units, new.labels].mean() > 0.87


@pytest.mark.parametrize("metric", ["balanced_accuracy", "macro_f1"])
def test_a_tuned_rule_finds_rare_classes(metric):
    oof, new = (simulate(seed, {"a": 1.0}, (0.9, 0.05, 0.05), 3000) for seed in (0, 1))
    plain, tuned = (
        fitted(oof, learner="tied", metric=m).predict(new.features) for m in ("log_loss", metric)
    )
    before, after = (
        SINGLE.scores(new.labels, a.probabilities, a.labels)[metric] for a in (plain, tuned)
    )
    assert after > before + 0.04


@pytest.mark.parametrize("shares", [(0.9, 0.1), (0.6, 0.1, 0.3)])
def test_a_recall_target_holds_on_new_images(shares):
    oof, new = (simulate(seed, {"a": 1.5}, shares, 6000) for seed in (0, 1))
    labels = fitted(oof, learner="tied", positive="b", recall=0.95).predict(new.features).labels
    assert (labels[new.labels == 1] == 1).mean() == pytest.approx(0.95, abs=0.025)


@pytest.mark.parametrize("n_units", [300, 1])
def test_a_single_fold_is_split_anew(n_units):
    oof = simulate(0, {"a": 2.0}, (0.5, 0.5), 300, sharpness=3, n_folds=1)
    record = fitted(replace(oof, units=oof.units % n_units), positive="b", recall=0.9).record
    assert record.leaderboard[0]["log_loss"] < 0.3
    assert record.leaderboard[0]["recall"] >= 0.9
    assert record.leaderboard[0]["false_alarms"] < 0.15


@pytest.mark.parametrize("learner", ["tied", "logreg", "xgboost", "knn"])
def test_a_restored_stack_answers_the_same(learner):
    oof, new = (simulate(seed, {"a": 1.5, "b": 1.0}, n_rows=120) for seed in (0, 1))
    stack = fitted(oof, learner=learner, metric="macro_f1")
    record = MetaRecord.model_validate_json(stack.record.model_dump_json())
    again = Stack.restore(record, stack.arrays())
    assert record == stack.record
    np.testing.assert_equal(vars(again.predict(new.features)), vars(stack.predict(new.features)))
    np.testing.assert_equal(*(s.prediction_sets(new.features, 0.9) for s in (stack, again)))


def test_predicting_imports_neither_scipy_nor_scikit_learn():
    stack = fitted(simulate(0, {"a": 1.5}, n_rows=100), learner="logreg")
    Path("record.json").write_text(stack.record.model_dump_json())
    np.savez("arrays.npz", **stack.arrays())
    program = """
import sys
import numpy as np
from stackfold.stacking.stack import MetaFeatures, MetaRecord, Stack
record = MetaRecord.model_validate_json(open("record.json").read())
stack = Stack.restore(record, np.load("arrays.npz"))
stack.prediction_sets(MetaFeatures({"a": np.eye(4)}), 0.9)
print(*{"scipy", "sklearn"} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""


def test_blocks_of_features_join_with_their_folds():
    by_fold = np.random.default_rng(0).random((3, 10, 2))
    whole = MetaFeatures({"a": by_fold.mean(axis=0)}, np.ones((10, 5)), {"a": by_fold})
    again = MetaFeatures.joined([whole.take(np.arange(4)), whole.take(np.arange(4, 10))])
    np.testing.assert_equal(vars(again), vars(whole))


SKILLS = {"slow": 1.9, "middling": 1.5, "quick": 1.4, "poor": 0.5, "imported": 3.0}
LATENCIES = {"slow": 50.0, "middling": 25.0, "quick": 20.0, "poor": 8.0}


class TestLatencyLimit:
    @pytest.mark.parametrize(
        ("learner", "limit"), [("tied", 10), ("tied", 52), ("mean", 30), ("mean", 72)]
    )
    def test_no_subset_that_answers_in_time_is_better(self, learner, limit):
        oof = simulate(0, SKILLS, n_rows=400)
        allowed = [
            subset
            for size in (1, 2, 3)
            for subset in combinations(LATENCIES, size)
            if sum(map(LATENCIES.get, subset)) <= limit
        ]
        best = min(
            fitted(oof, learner=learner, combine=subset).record.leaderboard[0]["log_loss"]
            for subset in allowed
        )
        record = fitted(oof, LATENCIES, learner=learner, max_latency=limit).record
        assert record.inputs in allowed
        assert record.leaderboard[0]["log_loss"] == pytest.approx(best)

    def test_an_impossible_limit_names_the_quickest(self):
        oof = simulate(0, SKILLS, n_rows=100)
        with pytest.raises(StackfoldError, match=r"quickest is poor, at 8\.0 ms"):
            fitted(oof, LATENCIES, max_latency=5)
        with pytest.raises(StackfoldError, match="quickest is slow"):
            fitted(oof, LATENCIES, max_latency=30, combine=["slow"])
        with pytest.raises(StackfoldError, match="imported ones have no model"):
            fitted(oof, LATENCIES, max_latency=30, combine=["imported"])

    def test_zero_turns_it_off(self):
        record = fitted(simulate(0, SKILLS), LATENCIES, learner="mean", max_latency=0).record
        assert (record.inputs, record.latency) == (tuple(SKILLS), None)


def test_the_ensembles_survive_a_very_rare_class():
    rng, labels = np.random.default_rng(0), np.r_[np.zeros(100, int), np.ones(4, int)]
    problem = Problem(rng.normal(labels[:, None], 1, (104, 4)), labels, np.arange(104), 2, 0)
    for name in ("bagging", "balanced_bagging", "adaboost"):
        learner = learners.get(name)
        found = learner.fit(problem, learner.search(problem)).predict_proba(problem.features)
        assert found[labels == 1, 1].mean() > found[labels == 0, 1].mean()
