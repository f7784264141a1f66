"""`StackClassifier` with DataFrames, several labels and grades, and what it shows in a notebook."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from helpers import CLASSES, make_rows, make_tagged, picture
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_score

from stackfold import StackClassifier, StackfoldError


def tiny(**parameters):
    usual = {"depth": "head", "weights": "none", "image_size": 16, "folds": 3, "device": "cpu"}
    return StackClassifier(backbones=["tiny"], learner="mean", **usual, **parameters)


def folds_by_group(model):
    model.save("saved")
    table = pd.read_csv("saved/samples.csv")
    return table.groupby("group").fold.nunique()


@pytest.fixture
def frame():
    found = pd.DataFrame(make_rows(Path()))[["image", "label"]]
    return found.assign(patient_id=[f"p{row // 4}" for row in range(60)])


def test_9_a_dataframe_needs_no_arguments(frame):
    model = tiny().fit(frame)
    assert model.score(frame) > 0.9
    assert folds_by_group(model).tolist() == [1] * 15
    np.testing.assert_array_equal(model.predict(frame), model.predict(frame.image))


def test_columns_can_be_named(frame):
    frame = frame.set_axis(["a", "b", "c"], axis=1).set_index(frame.index[::-1])
    frame.insert(0, "image", "mask.png")
    model = tiny(settings={"image_column": "a"}).fit(frame, "b", groups="c")
    assert folds_by_group(model).tolist() == [1] * 15
    assert (StackClassifier.load("saved").predict(frame) == frame.b).mean() > 0.9
    with pytest.raises(StackfoldError, match="Unknown column 'd'"):
        model.fit(frame, "d")


def test_a_fitted_model_shows_its_verdict_report_issues_and_embeddings():
    labels = [f"<i>{CLASSES[row % 3]}" for row in range(60)]
    labels[7] = labels[8]
    frame = pd.DataFrame({"photo": [picture(row, row % 3) for row in range(60)], "class": labels})
    model = tiny()
    assert "accuracy" not in model._repr_mimebundle_()["text/html"]
    shown = model.fit(frame)._repr_mimebundle_()["text/html"]
    assert "by cross-validation on 60 images" in shown

    report = model.report()
    assert "data:image/jpeg" in report.html
    assert "<i>" not in shown + report.html + report._repr_html_()
    worst = pd.DataFrame(model.label_issues()).iloc[0]
    assert (worst["index"], worst.suggested_label, worst.suspect) == (7, "<i>green", True)

    points = model.embed(frame)
    distances = np.linalg.norm(points[:, None] - points, axis=2) + 99 * np.eye(60)
    assert (distances.argmin(axis=1) % 3 == np.arange(60) % 3).mean() > 0.8
    assert model.unfamiliar([frame.photo[0], np.zeros((32, 32), np.uint8)]).tolist() == [
        False,
        True,
    ]


def test_cross_val_score_passes_the_groups_to_fit(frame, monkeypatch):
    seen, fit = [], StackClassifier._attach
    monkeypatch.setattr(
        StackClassifier,
        "_attach",
        lambda self, model, stack: (
            seen.append(model.run.data.read().grouping.source) or fit(self, model, stack)
        ),
    )
    with sklearn.config_context(enable_metadata_routing=True):
        groups = {"groups": frame.patient_id}
        scores = cross_val_score(tiny(), frame.image, frame.label, cv=GroupKFold(2), params=groups)
    assert seen == ["given"] * 2
    assert scores.min() > 0.8


def test_several_labels_in_each_form_give_one_model():
    frame = pd.DataFrame(make_tagged(Path())).drop(columns="split")
    matrix, names = frame[list(CLASSES)].to_numpy(), np.array(CLASSES)
    model = tiny().fit(frame)
    assert model.classes_.tolist() == list(CLASSES)
    assert (model.predict(frame) == matrix).mean() > 0.95
    assert model.score(frame.image, matrix) == (model.predict(frame) == matrix).all(axis=1).mean()

    expected = model.oof_proba_
    numbered = tiny().fit(frame.image, matrix[:, np.argsort(names)])
    np.testing.assert_allclose(numbered.oof_proba_, expected[:, np.argsort(names)], atol=1e-6)
    lists = [names[row == 1].tolist() for row in matrix]
    for y in (lists, list(map(set, lists)), list(map(";".join, lists))):
        np.testing.assert_array_equal(tiny().fit(frame.image, y).oof_proba_, numbered.oof_proba_)

    unknown = matrix.astype(float)
    unknown[::2, 0] = np.nan
    model = tiny().fit(frame.image[:70], unknown[:70])
    assert model.evaluate(frame.image[70:], matrix[70:])["stack"]["macro_f1"] > 0.8
    model.export("bundle")
    loaded = StackClassifier.load("bundle")
    np.testing.assert_array_equal(loaded.predict(frame.image), model.predict(frame.image))


def test_grades_keep_the_callers_numbers():
    grades = np.tile([2, 10, 30], 20)
    images = [picture(row, [0, 1, 2], tint=35 * (row % 3)) for row in range(60)]
    model = tiny(task="ordinal").fit(images[:45], grades[:45])
    assert model.classes_.tolist() == [2, 10, 30]
    scores = model.evaluate(images[45:], grades[45:])
    assert scores["stack"]["kappa"] > 0.7
    assert scores["stack"]["accuracy"] == (model.predict(images[45:]) == grades[45:]).mean()


def test_an_own_learners_class_weights_reach_their_grade():
    grades = np.tile([2, 10, 5], 10)
    learner = LogisticRegression(class_weight={2: 1, 5: 1e-4, 10: 1})
    model = tiny(task="ordinal").set_params(learner=learner)
    model.fit([picture(row, row % 3) for row in range(30)], grades)
    assert model.oof_proba_.mean(axis=0) == pytest.approx([0.5, 0, 0.5], abs=0.1)


def test_a_blank_group_stands_alone(frame):
    frame.loc[:11, "patient_id"] = None
    assert len(folds_by_group(tiny().fit(frame, groups="patient_id"))) == 12
    with pytest.raises(StackfoldError, match="missing values"):
        tiny().fit(frame.image, frame.label, groups=["a", np.nan] * 30)


def test_columns_of_labels_are_never_mixed_up():
    frame = pd.DataFrame(make_tagged(Path())).assign(unseen=0)
    model = tiny().fit(frame.image, frame[["unseen", *CLASSES]])
    assert model.predict_proba(frame).max(axis=0).round().tolist() == [0, 1, 1, 1]
    reversed_ = frame[[*CLASSES[::-1], "unseen"]]
    assert model.score(frame.image, reversed_) > 0.9
    with pytest.raises(StackfoldError, match="y has the columns"):
        model.score(frame.image, reversed_.rename(columns=str.title))
