"""The second level from the command line, and what can feed it."""

import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    CLASSES,
    HEAD,
    features,
    metrics,
    picture,
    probabilities,
    read_table,
    save,
    write_table,
)

from stackfold import learners

RUN = Path("runs/photos")


def test_a_missed_rare_class_is_pointed_out_and_the_remedy_reaches_predict(stackfold, refused):
    for index in range(150):
        name = "rare" if index % 8 == 0 else "usual"
        save(
            picture(index, 0 if name == "rare" else None, tint=8),
            Path(f"photos/{name}/{index}.png"),
        )
    assert "mostly missed" in stackfold("run", "--data", "photos", *HEAD, "--test-size", 0.4).out
    assert "Did you mean 'rare'" in refused("train-meta", "--positive", "rear", "--recall", 0.9)
    stackfold("train-meta", "--positive", "rare", "--recall", 0.9)
    assert "mostly missed" not in stackfold("evaluate").out
    assert metrics(RUN)["per_class"]["rare"]["recall"] > 0.7

    scored = read_table(RUN / "test_predictions.csv")
    stackfold("predict", RUN / "test_predictions.csv", "--images", "photos", "--out", "again.csv")
    again = read_table("again.csv")
    assert [row["label"] for row in again] == [row["label"] for row in scored]
    assert min(float(row["confidence"]) for row in again) < 0.5


def test_every_learner_can_be_compared_and_a_broken_library_costs_only_its_own(
    stackfold, refused, photos, monkeypatch
):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    said = stackfold("run", "--data", photos, *HEAD, "--folds", 2, "--learner", "all").err
    assert "lightgbm is not available" in said
    board = {line.split()[0] for line in said.splitlines() if line.count("%") == 3}
    assert board == set(learners.registry()) - {"lightgbm"}
    assert "libomp" in refused("train-meta", "--learner", "lightgbm")


def test_the_config_replaces_a_grid(stackfold, photos):
    Path("c.yaml").write_text("{learner: svm, search: {svm: {C: 7, kernel: [linear]}}}")
    said = stackfold("run", "--data", photos, *HEAD, "--config", "c.yaml").err
    assert "Fitted svm (C 7, kernel linear" in said


def test_several_heads_share_one_trunk_pass(stackfold, refused, photos):
    Path("c.yaml").write_text(
        "{weights: none, image_size: 16, depth: head, learner: knn, members: "
        "[{backbone: tiny, name: a, head: svm}, {backbone: tiny, name: b, head: knn}]}"
    )
    assert stackfold("run", "--data", photos, "--config", "c.yaml").err.count("Caching") == 1
    assert np.abs(features(RUN, "a") - features(RUN, "b")).max() > 0.01
    assert "needs --depth head" in refused("run", "--run", RUN, "--depth", "tail")
    assert "cannot be a head" in refused("run", "--run", RUN, "--head", "vote")


def test_image_features_reveal_what_resizing_hides(stackfold):
    for index in range(60):
        name, size = (("tall", (30, 60)), ("wide", (60, 30)))[index % 2]
        save(picture(index, size=size), Path(f"photos/{name}/{index}.png"))
    stackfold("run", "--data", "photos", *HEAD, "--test-size", 0.4)
    assert metrics(RUN)["stack"]["accuracy"] < 0.8
    stackfold("run", "--run", RUN, "--image-features")
    assert metrics(RUN)["stack"]["accuracy"] == 1
    stackfold("predict", RUN / "test_predictions.csv", "--images", "photos", "--out", "again.csv")
    np.testing.assert_allclose(
        probabilities("again.csv"), probabilities(RUN / "test_predictions.csv"), atol=1e-5
    )


class TestImportedMembers:
    @pytest.fixture
    def rows(self, stackfold, photos):
        """Another tool's predictions, with rows and columns in an order of its own."""
        stackfold("run", "--data", photos, *HEAD)
        return [
            {"id": row["id"]} | {name: 0.8 if name == row["label"] else 0.1 for name in CLASSES}
            for row in reversed(read_table(RUN / "samples.csv"))
        ]

    def test_they_are_matched_by_id_and_class(self, stackfold, refused, rows):
        tables = write_table(Path("a.csv"), rows[:9]), write_table(Path("b.csv"), rows[9:])
        assert "accuracy 100.0%" in stackfold("import-member", "other", *tables).err
        stackfold("run", "--run", RUN, "--learner", "mean")
        assert metrics(RUN)["members"]["other"]["log_loss"] == pytest.approx(-np.log(0.8))
        assert "imported" in stackfold("status").out
        assert "no model for it" in refused("predict", "photos")
        stackfold("train-meta", "--combine", "tiny")
        stackfold("predict", "photos")

    def test_a_member_without_weight_is_not_needed_to_predict(self, stackfold, rows):
        wrong = [
            {**row, "red": row["blue"], "blue": row["green"], "green": row["red"]} for row in rows
        ]
        stackfold("import-member", "wrong", write_table(Path("a.csv"), wrong))
        assert "not run to predict: wrong" in stackfold("train-meta", "--learner", "weighted").out
        stackfold("predict", "photos")

    def test_mistakes_are_named(self, refused, rows):
        def message(table, columns=None, name="other"):
            return refused("import-member", name, write_table(Path("a.csv"), table, columns))

        assert "no prediction for 1 image" in message(rows[1:])
        assert "more than one row" in message([*rows, rows[0]])
        assert "no column for green" in message(rows, ["id", "red", "blue"])
        assert "line 2: the values are not probabilities" in message(
            [{**rows[0], "red": 3}, *rows[1:]]
        )
        assert "--overwrite" in message(rows, name="tiny")
        assert "lower-case" in message(rows, name="../up")
