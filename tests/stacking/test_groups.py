"""One answer for each patient or part, and the groups in which errors gather."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import CLASSES, HEAD, metrics, picture, read_table, save, write_table
from scipy.special import expit
from simulation import INDEPENDENT, as_test_set, fitted

from stackfold.evaluation.scoring import score_by_cross_validation, score_test_set
from stackfold.report.verdict import wording
from stackfold.settings.meta import MetaSettings
from stackfold.stacking.features import MetaFeatures, OutOfFold
from stackfold.stacking.pooling import Groups


def patients(seed, shared, n_groups=300, size=6):
    """Calibrated images, whose errors have the share `shared` in common within a group."""
    rng, units = np.random.default_rng(seed), np.arange(n_groups).repeat(size)
    labels = rng.integers(2, size=n_groups)[units]
    noise = shared**0.5 * rng.normal(size=n_groups)[units]
    noise += (1 - shared) ** 0.5 * rng.normal(size=len(units))
    p = expit(labels - 0.5 + noise)
    features, names = MetaFeatures({"m": np.c_[1 - p, p]}), [f"p{unit}" for unit in units]
    return OutOfFold(features, labels, units, units % 5, ("a", "b"), 0, groups=names)


def scores_on(stack, new):
    return score_test_set(stack, replace(as_test_set(new), groups=new.groups), INDEPENDENT).scores


@pytest.mark.parametrize("shared", [0.0, 0.3, 1.0])
def test_a_groups_probability_is_calibrated_however_alike_its_images_are(shared):
    stack, new = fitted(patients(0, shared), learner="mean"), patients(1, shared, 2000)
    pooled = stack.pool(stack.predict(new.features).probabilities, None, Groups.named(new.groups))
    scores = scores_on(stack, new)
    assert pooled.confidence.mean() == pytest.approx(scores.by_group.accuracy, abs=0.04)
    assert scores.by_group.n_groups == 2000
    assert scores.by_group.interval.low < scores.by_group.accuracy < scores.by_group.interval.high
    assert (scores.by_group.accuracy > scores.stack.accuracy + 0.05) == (shared < 1)


def test_a_recall_target_holds_for_groups():
    stack = fitted(patients(0, 0.3), learner="mean", positive="b", recall=0.9)
    assert 0.87 < scores_on(stack, patients(1, 0.3, 2000)).by_group.recall < 0.98


def test_groups_are_scored_by_cross_validation_too():
    oof = patients(0, 0.0, 100)
    stack, settings = fitted(oof, learner="mean"), MetaSettings(learner="mean")
    scores = score_by_cross_validation(stack, oof, settings, INDEPENDENT).scores
    assert scores.by_group.n_groups == 100
    assert scores.by_group.accuracy > scores.stack.accuracy + 0.1


def test_groups_whose_images_differ_in_label_get_no_score_of_their_own():
    oof = patients(0, 0.0)
    mixed = replace(oof, groups=[f"p{row % 40}" for row in range(len(oof.labels))])
    assert scores_on(fitted(mixed, learner="mean"), mixed).by_group is None


def test_a_group_that_holds_the_errors_is_named_and_chance_is_not():
    oof = patients(0, 0.0, 20, 40)
    stack = fitted(oof, learner="mean")
    assert scores_on(stack, oof).error_clusters == []
    oof.features.members["m"][oof.units == 7] = np.eye(2)[1 - oof.labels[oof.units == 7]]
    scores = scores_on(stack, oof)
    worst = scores.error_clusters[0]
    assert (worst.group, worst.n_errors, worst.n_most_confident) == ("p7", 40, 10)
    assert "where mistakes cluster: 'p7'" in wording(scores).text()


def test_predict_gives_a_row_for_each_group(stackfold, refused):
    rows = []
    for index in range(90):
        patient = index // 3
        name = save(picture(index, patient % 2, tint=30), Path(f"p{patient}_{index}.png")).name
        rows.append({"image": name, "patient": f"p{patient}", "label": CLASSES[patient % 2]})
    said = stackfold("run", "--data", write_table(Path("set.csv"), rows), *HEAD)
    assert "one answer for each group" in said.out
    tested = read_table("runs/set/test_predictions.csv")
    assert all(row["image"].startswith(row["group"] + "_") for row in tested)

    new = write_table(Path("new.csv"), [{"image": r["image"], "who": r["group"]} for r in tested])
    by_column = stackfold("predict", new, "--group", "who").out
    assert stackfold("predict", new, "--group-pattern", "^(p[0-9]+)_").out == by_column
    answers = list(csv.DictReader(by_column.splitlines()))
    assert list(answers[0])[-2:] == ["images", "unfamiliar"]
    assert [row["images"] for row in answers] == ["3"] * 6
    hits = [row["label"] == CLASSES[int(row["group"][1:]) % 2] for row in answers]
    assert np.mean(hits) == metrics("runs/set")["by_group"]["accuracy"]
    assert "--group-pattern" in refused("predict", tested[0]["image"], "--group", "who")
    assert "--coverage" in refused("predict", new, "--group", "who", "--coverage", 0.9)
