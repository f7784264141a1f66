"""Several labels and grades, through the whole product."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    CLASSES,
    HEAD,
    TINY,
    features,
    make_tagged,
    metrics,
    picture,
    probabilities,
    read_table,
    save,
    write_table,
)
from PIL import Image

from stackfold.graphs.runtime import open_session

RUN = Path("runs/set")


def run_onnx(images):
    session = open_session(Path("model.onnx").read_bytes())
    pixels = np.stack([Image.open(i).resize((16, 16), Image.Resampling.BICUBIC) for i in images])
    return *session.run(None, {"pixels": pixels}), session.get_modelmeta().custom_metadata_map


@pytest.fixture
def tagged():
    return make_tagged(Path())


def train(stackfold, rows, *options):
    data = write_table(Path("set.csv"), rows)
    return stackfold("run", "--data", data, *HEAD, "--folds", 3, *options)


@pytest.mark.parametrize("depth", ["head", "tail", "full"])
def test_several_labels_at_every_depth(stackfold, tagged, depth):
    for row in tagged[::7]:
        row["green"] = ""
    options = [] if depth == "head" else ["--depth", depth, "--epochs", 2, "--early-stopping"]
    said = train(stackfold, tagged, *options)
    assert "multi-label" in said.err
    assert "macro F1" in said.out
    oof = features(RUN)
    assert oof.shape == (72, 3)
    assert np.ptp(oof.sum(axis=1)) > 1
    assert metrics(RUN)["stack"]["mean_average_precision"] > 0.9

    images = [row["image"] for row in tagged if row["split"] == "test"]
    stackfold("predict", *images, "--out", "new.csv")
    scored = probabilities(RUN / "test_predictions.csv")
    np.testing.assert_allclose(probabilities("new.csv"), scored, atol=1e-3)
    labels = [row["label"] for row in read_table("new.csv")]
    assert "" in labels
    assert any("|" in label for label in labels)

    stackfold("export", "--format", "onnx", "--out", "model.onnx")
    _, marks, _, metadata = run_onnx(images)
    classes = np.array(json.loads(metadata["classes"]))
    assert ["|".join(classes[row == 1]) for row in marks] == labels
    per_class = metrics(RUN)["per_class"]
    assert json.loads(metadata["thresholds"]) == {n: s["threshold"] for n, s in per_class.items()}


def test_every_kind_of_learner_and_export_takes_several_labels(stackfold, refused, tagged):
    Path("two.yaml").write_text("members: [tiny, {backbone: tiny, name: small, shrink: 0.5}]")
    data = write_table(Path("set.csv"), tagged)
    stackfold("run", "--data", data, *HEAD[2:], "--config", "two.yaml", "--folds", 3)
    formats = {"mean": "keras", "weighted": "onnx", "vote": "onnx", "tied": "keras"}
    for learner, kind in {**formats, "logreg": "onnx", "xgboost": "onnx", "knn": "bundle"}.items():
        stackfold("train-meta", "--learner", learner)
        stackfold("evaluate")
        assert metrics(RUN)["stack"]["macro_f1"] > 0.75, learner
        stackfold("export", "--format", kind, "--out", f"{learner}.{kind}")
    stackfold("evaluate", "--model", "knn.bundle", "--data", data, "--out", "again.json")
    assert json.loads(Path("again.json").read_text())["stack"] == pytest.approx(
        metrics(RUN)["stack"], abs=1e-3
    )
    assert "multi-label" in refused("predict", "000.png", "--coverage", 0.9)
    assert "--recall" in refused("train-meta", "--positive", "red", "--recall", 0.9)
    assert "--metric kappa" in refused("train-meta", "--metric", "kappa")


def test_predictions_for_several_labels_can_be_imported(stackfold, tagged):
    train(stackfold, tagged)
    rows = [{"id": row["image"], **{c: 0.1 + 0.8 * row[c] for c in CLASSES}} for row in tagged]
    stackfold("import-member", "other", write_table(Path("other.csv"), rows))
    expected = [[row[name] for name in sorted(CLASSES)] for row in rows[:72]]
    np.testing.assert_allclose(features(RUN, "other"), expected, atol=1e-6)


def test_1_and_3_hold_with_several_labels(stackfold, tagged):
    for index, row in enumerate(tagged):
        row["fold"] = "" if row["split"] == "test" else index % 3
    train(stackfold, tagged)
    oof, scored = features(RUN), probabilities(RUN / "test_predictions.csv")
    for fold in ("", 0):
        for row in (row for row in tagged if row["fold"] == fold):
            row.update({name: 1 - row[name] for name in CLASSES})
        train(stackfold, tagged, "--overwrite")
        if fold == "":
            np.testing.assert_array_equal(probabilities(RUN / "test_predictions.csv"), scored)
    np.testing.assert_array_equal(features(RUN)[::3], oof[::3])
    assert not np.allclose(features(RUN)[1::3], oof[1::3])


def test_4_shuffled_sets_of_labels_score_at_chance(stackfold):
    rows = make_tagged(Path(), 200)
    images = np.random.default_rng(0).permutation([row["image"] for row in rows])
    said = train(stackfold, [row | {"image": i} for row, i in zip(rows, images, strict=True)])
    assert metrics(RUN)["stack"]["auc"] < 0.65
    assert "not been shown to do better than guessing" in said.out


def test_an_image_in_two_folders_has_both_labels(prepared):
    for index in range(30):
        for name in (CLASSES[index % 3], *(["red"] if index % 2 else [])):
            save(picture(index), Path("photos", name, f"{index}.png"))
    labels = [row["label"] for row in prepared("photos", "--task", "multilabel").samples]
    assert (len(labels), labels.count("green|red")) == (30, 5)


@pytest.mark.parametrize(
    ("grades", "options"),
    [(["2", "5", "10", "20"], ["--task", "ordinal"]), ("zyxw", ["--grades", "z,y,x,w"])],
)
def test_grades(stackfold, grades, options):
    rows = []
    for index in range(100):
        save(picture(index, [0, 1, 2], tint=25 * (index % 4)), Path(f"{index:03}.png"))
        rows.append({"image": f"{index:03}.png", "label": grades[index % 4]})
    said = train(stackfold, rows, *options)
    scores = metrics(RUN)
    assert scores["classes"] == list(grades)
    assert scores["stack"]["kappa"] > 0.7
    assert "within one" in said.out
    assert "within one grade" in (RUN / "report.html").read_text(encoding="utf-8")

    tested = read_table(RUN / "test_predictions.csv")
    steps = [[list(grades).index(row[key]) for row in tested] for key in ("label", "true_label")]
    assert scores["stack"]["mae"] == pytest.approx(np.abs(np.subtract(*steps)).mean())
    stackfold("export", "--format", "onnx", "--out", "model.onnx")
    assert run_onnx([row["image"] for row in tested])[1].tolist() == steps[0]


def test_a_change_of_task_is_not_made_unasked(stackfold, refused):
    for index in range(40):
        save(picture(index, index % 2), Path("photos", str(index % 2), f"{index}.png"))
    stackfold("run", "--data", "photos", *TINY, "--depth", "head")
    assert "the task was single" in refused("run", "--data", "photos", "--task", "ordinal")
    stackfold("run", "--data", "photos", "--task", "ordinal", "--overwrite")
    assert "kappa" in metrics("runs/photos")["stack"]
