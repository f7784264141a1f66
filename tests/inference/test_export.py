import json
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import (
    HEAD,
    TINY,
    in_new_process,
    make_folders,
    make_rows,
    metrics,
    probabilities,
    read_table,
    write_table,
)
from PIL import Image

from stackfold import StackClassifier, StackfoldError
from stackfold.graphs.runtime import open_session
from stackfold.inference.export import formulas
from stackfold.learners.ops import tempered

EXPORTABLE = (
    "mean",
    "weighted",
    "vote",
    "tied",
    "logreg",
    "kernel_ridge",
    "logreg_kernel",
    "xgboost",
)
MEMBERS = """
members:
  - {backbone: tiny, depth: head, shrink: 0.75}
  - {backbone: tiny, name: mirrored, depth: tail, flips: true}
  - {backbone: tiny, name: whole, depth: full}
"""


@pytest.fixture(scope="module")
def kept(tmp_path_factory):
    return tmp_path_factory.mktemp("trained")


@pytest.fixture
def trained(stackfold, kept):
    """Three members on classes that are hard enough to leave the probabilities unsure."""
    rows = make_rows(Path(), tint=25)
    write_table(Path("set.csv"), rows)
    if not (kept / "set").exists():
        Path("members.yaml").write_text(MEMBERS)
        options = [*TINY[2:], "--config", "members.yaml", "--epochs", 1]
        stackfold("run", "--data", "set.csv", *options, "--learner", "tied")
        shutil.move("runs/set", kept)
    shutil.copytree(kept / "set", "runs/set")
    return [row["image"] for row in rows if row["split"] == "test"]


def as_documented(images, size=(16, 16)):
    return np.stack(
        [Image.open(i).convert("RGB").resize(size, Image.Resampling.BICUBIC) for i in images]
    )


def test_onnx_gives_what_evaluate_scored_for_every_learner_it_takes(stackfold, trained):
    settings = [["--learner", name] for name in EXPORTABLE]
    settings += [
        ["--learner", "auto", "--metric", "macro_f1", "--positive", "red", "--recall", 0.3]
    ]
    for options in settings:
        stackfold("train-meta", *options)
        stackfold("evaluate")
        stackfold("export", "--format", "onnx", "--out", "model.onnx", "--overwrite")
        session = open_session("model.onnx")
        found, labels = session.run(["probabilities", "label"], {"pixels": as_documented(trained)})
        classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
        table = Path("runs/set/test_predictions.csv")
        np.testing.assert_allclose(found, probabilities(table), atol=5e-3, err_msg=str(options))
        assert [classes[label] for label in labels] == [row["label"] for row in read_table(table)]
    assert (labels != found.argmax(axis=1)).any()


@pytest.mark.parametrize("learner", ["tied", "xgboost", "vote"])
def test_opencv_runs_a_portable_export(stackfold, refused, trained, learner):
    stackfold("train-meta", "--learner", learner)
    stackfold("evaluate")
    said = stackfold("export", "--format", "onnx", "--portable", "--out", "model.onnx").out
    accuracy = f"{metrics('runs/set')['stack']['accuracy']:.1%}"
    assert f"12 test images, its accuracy is {accuracy}, where the run's is {accuracy}" in said
    assert "100.0% of its labels" in said

    network = cv2.dnn.readNetFromONNX("model.onnx")
    network.setInput(as_documented(trained), "pixels")
    found, labels = network.forward(["probabilities", "label"])
    [expected] = open_session("model.onnx").run(
        ["probabilities"], {"pixels": as_documented(trained)}
    )
    np.testing.assert_allclose(found, expected, atol=0.002)
    classes = json.loads(Path("model.onnx.json").read_text())["classes"]
    scored = read_table("runs/set/test_predictions.csv")
    assert [classes[label] for label in labels.ravel()] == [row["label"] for row in scored]
    Path("model.onnx").unlink()
    assert "model.onnx.json exists" in refused("export", "--portable", "--out", "model.onnx")


def test_the_litert_interpreter_runs_the_export_for_phones(stackfold, trained):
    from ai_edge_litert.interpreter import Interpreter

    assert "12 test images" in stackfold("export", "--format", "litert", "--out", "m.tflite").out
    classify = Interpreter("m.tflite").get_signature_runner()
    found = [classify(pixels=image[None])["probabilities"][0] for image in as_documented(trained)]
    np.testing.assert_allclose(found, probabilities("runs/set/test_predictions.csv"), atol=0.02)
    assert json.loads(Path("m.tflite.json").read_text())["classes"] == ["blue", "green", "red"]


def test_an_export_that_answers_otherwise_shows_it(stackfold, trained, monkeypatch):
    def reversed_classes(ops, p, *_):
        return ops.dense(p, np.eye(3)[[1, 2, 0]], np.zeros(3))

    monkeypatch.setattr(formulas, "tempered", reversed_classes)
    assert "; 0.0% of its labels" in stackfold("export", "--portable", "--out", "m.onnx").out


def test_onnx_refers_what_predict_refers(stackfold, trained):
    stackfold("train-meta", "--learner", "tied", "--accept", 0.78)
    images = sorted(Path().glob("0*.png"))
    stackfold("predict", *images, "--out", "found.csv")
    stackfold("export", "--format", "onnx", "--out", "model.onnx")
    [refer] = open_session("model.onnx").run(["refer"], {"pixels": as_documented(images)})
    assert refer.tolist() == [row["refer"] == "true" for row in read_table("found.csv")]
    assert 0 < refer.sum() < len(images)


def test_plain_keras_opens_the_keras_export(stackfold, trained):
    stackfold("train-meta", "--learner", "vote")
    stackfold("export", "--format", "keras", "--out", "vote.keras")
    stackfold("train-meta", "--learner", "tied")
    stackfold("evaluate")
    stackfold("export", "--format", "keras", "--out", "model.keras")
    np.save("pixels.npy", as_documented(trained))
    code = (
        "import keras, numpy as np; model = keras.saving.load_model('model.keras');"
        "np.save('p', model.predict(np.load('pixels.npy')))"
    )
    result = in_new_process(code, command=[sys.executable, "-c"])
    assert result.returncode == 0, result.stderr
    np.testing.assert_allclose(
        np.load("p.npy"), probabilities("runs/set/test_predictions.csv"), atol=5e-3
    )


def test_members_of_different_sizes_get_an_input_each(stackfold, photos):
    Path("two.yaml").write_text("members: [{backbone: tiny, name: wide, image_size: 12x20}, tiny]")
    stackfold("train-oof", "--data", photos, *HEAD)
    stackfold("run", "--data", photos, "--config", "two.yaml", "--learner", "mean")
    stackfold("export", "--format", "onnx", "--out", "model.onnx")
    shapes = {x.name: x.shape[1:] for x in open_session("model.onnx").get_inputs()}
    assert shapes == {"pixels": [12, 20, 3], "pixels_2": [16, 16, 3]}


def test_what_cannot_be_exported_is_refused_by_name(stackfold, refused, trained, monkeypatch):
    stackfold("train-meta", "--learner", "svm")
    assert "meta-learner svm" in refused("export", "--format", "onnx", "--out", "model.onnx")
    assert "form of ONNX" in refused(
        "export", "--format", "keras", "--portable", "--out", "m.keras"
    )
    assert "exists" in refused("export", "--out", "runs", "--overwrite")

    stackfold("train-meta", "--learner", "tied")
    monkeypatch.setattr(formulas, "tempered", lambda ops, p, _, task: tempered(ops, p, 3.0, task))
    assert "nothing was written" in refused("export", "--format", "onnx", "--out", "model.onnx")
    assert not list(Path().glob("*model*"))


class TestBundle:
    @pytest.fixture(autouse=True)
    def bundle(self, stackfold, trained):
        stackfold("run", "--run", "runs/set", "--learner", "logreg")
        stackfold("export", "--format", "bundle", "--out", "bundle")

    def test_it_stands_alone(self, stackfold, trained, tmp_path):
        expected, scores = probabilities("runs/set/test_predictions.csv"), metrics("runs/set")
        shutil.rmtree("runs")
        shutil.rmtree("cache", ignore_errors=True)
        stackfold("predict", *trained, "--model", "bundle", "--out", "found.csv", "--coverage", 0.9)
        np.testing.assert_allclose(probabilities("found.csv"), expected, atol=1e-3)
        np.testing.assert_allclose(
            StackClassifier.load("bundle").predict_proba(trained), expected, atol=1e-3
        )
        stackfold("evaluate", "--model", "bundle", "--data", "set.csv", "--out", "metrics.json")
        assert metrics(".")["stack"] == pytest.approx(scores["stack"], abs=1e-3)

        assert len(list(Path("bundle").rglob("network.safetensors"))) == 2  # One for each size.
        files = [path for path in Path("bundle").rglob("*") if path.is_file()]
        assert {path.suffix for path in files} == {".json", ".safetensors"}
        for secret in (tmp_path.parent.name, ".png"):
            assert not any(secret.encode() in path.read_bytes() for path in files)

    def test_training_images_and_unknown_classes_are_never_scored(self, stackfold, refused):
        write_table(Path("all.csv"), read_table("set.csv"), ["image", "label"])
        printed = stackfold("evaluate", "--model", "bundle", "--data", "all.csv")
        assert "48 images" in printed.err
        assert "on 12 images" in printed.out
        other = make_folders(Path("other"), 2, ["red", "pink"])
        assert "'pink'" in refused("evaluate", "--model", "bundle", "--data", other)

    def test_it_is_replaced_only_if_nothing_else_is_lost(self, stackfold, refused):
        stackfold("export", "--out", "bundle", "--overwrite")
        for mine in map(Path, ("bundle/notes.txt", "bundle/.env", "bundle/members/.gitignore")):
            mine.write_text("mine")
            assert "holds other files" in refused("export", "--out", "bundle", "--overwrite")
            mine.unlink()

    def test_damaged_weights_are_not_exported(self, refused):
        weights = Path("runs/set/model/members/whole/network.safetensors")
        weights.write_bytes(weights.read_bytes()[:-400] + bytes(400))
        for kind, out in (("bundle", "new"), ("keras", "new.keras")):
            assert "damaged" in refused("export", "--format", kind, "--out", out)

    def test_damage_and_a_newer_format_are_refused(self, refused, trained):
        command = ["predict", trained[0], "--model", "bundle"]
        for path in sorted(path for path in Path("bundle").rglob("*") if path.is_file()):
            whole = path.read_bytes()
            path.write_bytes(whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:])
            if path.name == "training.safetensors":
                assert "damaged" in refused("evaluate", "--model", "bundle", "--data", "set.csv")
            elif path.name == "network.safetensors":  # Only Keras reads these weights.
                as_keras = ["--format", "keras", "--out", "new.keras", "--check", trained[0]]
                assert "damaged" in refused("export", "--model", "bundle", *as_keras)
            else:
                assert "damaged" in refused(*command)
            path.write_bytes(whole)
        manifest = Path("bundle/bundle.json")
        manifest.write_text(manifest.read_text().replace('version": ', 'version": 9'))
        assert "Upgrade stackfold" in refused(*command)
        assert "not a bundle" in refused("predict", trained[0], "--model", "runs/set")


def test_a_model_fitted_on_arrays_exports_with_its_own_labels(photos):
    paths = sorted(photos.rglob("*.png"))
    images, labels = as_documented(paths) / 255, np.repeat([2, 10, 33], 10)
    model = StackClassifier("fast", backbones=["tiny"], weights="none", image_size=16, device="cpu")
    model.fit(images, labels)
    model.save("saved")
    model.export("at once")
    expected = model.predict(images).tolist()
    del model
    model = StackClassifier.load("saved")
    with pytest.raises(StackfoldError, match="real images"):
        model.export("bundle")
    model.export("bundle", X=images)
    assert StackClassifier.load("bundle").predict(images).tolist() == expected
