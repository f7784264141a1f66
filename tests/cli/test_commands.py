"""The main job, as a user types it."""

import io
import json
import os
import shutil
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    HEAD,
    REPOSITORY,
    TINY,
    features,
    in_new_process,
    make_folders,
    make_rows,
    metrics,
    read_table,
    write_table,
)

from stackfold.cli.parser import build_parser, flag, settings_tables
from stackfold.settings.config import FIELDS

RUN = Path("runs/photos")


def run_script(path, *arguments):
    """Run a script, or the package, in a new process. Also returns the modules that it imported."""
    launcher = (
        "import atexit, pathlib, runpy, sys;"
        "atexit.register(lambda: pathlib.Path('imported').write_text(' '.join(sys.modules)));"
        "path = sys.argv.pop(1); run = runpy.run_module if path == 'stackfold' else runpy.run_path;"
        "run(path, run_name='__main__')"
    )
    path = path if path == "stackfold" else REPOSITORY / path
    result = in_new_process(path, *arguments, command=[sys.executable, "-c", launcher])
    assert result.returncode == 0, result.stderr
    return result, set(Path("imported").read_text().split())


def test_the_three_scripts_and_what_they_import(photos):
    options = ["--data", photos, *HEAD[2:], "--backbone", "mobilenetv2", "--image-size", 32]
    result, imported = run_script("scripts/train_oof.py", *options)
    assert "keras" in imported
    assert "mobilenetv2: out-of-fold accuracy" in result.stderr
    assert not [noise for noise in ("oneDNN", "absl", "WARNING", ".cc:") if noise in result.stderr]

    # Once the trunk is compiled, nothing on a CPU at head depth needs Keras.
    shutil.rmtree("runs")
    make_folders(photos, 12, seed=1)
    for name, arguments in (
        ("train_oof", options),
        ("train_meta", ["--learner", "xgboost"]),
        ("evaluate", []),
    ):
        result, imported = run_script(f"scripts/{name}.py", *arguments)
        assert not imported & {"tensorflow", "keras"}
    assert "stack (xgboost)" in result.stdout


@pytest.mark.parametrize("depth", ["head", "tail", "full"])
def test_a_bundle_predicts_without_the_training_libraries(stackfold, photos, monkeypatch, depth):
    stackfold("run", "--data", photos, *TINY, "--depth", depth, "--folds", 2, "--learner", "tied")
    stackfold("export", "--out", "bundle")
    shutil.rmtree("cache")
    # Not even a card that TensorFlow has no libraries for starts it.
    Path("nvidia-smi").touch(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=os.pathsep)
    command = ["predict", *[photos / "red"] * 11, "--model", "bundle"]
    result, imported = run_script("stackfold", *command)
    assert result.stdout.splitlines()[1].split(",")[1] == "red"
    heavy = {"tensorflow", "keras", "sklearn", "scipy", "onnx", "cv2", "matplotlib", "ruamel"}
    assert not imported & heavy


def test_help_starts_without_the_heavy_libraries():
    result, imported = run_script("stackfold", "--help")
    assert "train-oof" in result.stdout
    assert not imported & {"tensorflow", "keras", "sklearn"}


@pytest.mark.parametrize("classes", [("green", "red"), ("blue", "green", "red")])
def test_run_writes_the_documented_files(stackfold, classes):
    printed = stackfold("run", "--data", make_folders(Path("photos"), 20, classes), *HEAD)
    n = len(classes)
    assert json.loads((RUN / "run.json").read_text())["classes"] == list(classes)
    samples = read_table(RUN / "samples.csv")
    assert list(samples[0]) == ["id", "label", "group", "split", "fold"]
    assert Counter(row["label"] for row in samples if row["split"] == "test") == dict.fromkeys(
        classes, 4
    )
    assert {row["fold"] for row in samples if row["split"] == "train"} == set("01234")

    oof, test = features(RUN), features(RUN, part="test")
    assert (oof.shape, test.shape, oof.dtype) == ((16 * n, n), (4 * n, n), np.float32)
    labels = [classes.index(row["label"]) for row in samples if row["split"] == "train"]
    assert (oof.argmax(axis=1) == labels).mean() > 0.9

    scores, predicted = metrics(RUN), read_table(RUN / "test_predictions.csv")
    assert scores["largest_class"]["accuracy"] == pytest.approx(1 / n)
    right = sum(row["label"] == row["true_label"] for row in predicted)
    assert (
        right == np.trace(scores["confusion_matrix"]) == round(scores["stack"]["accuracy"] * 4 * n)
    )
    for line in ("always the largest class", "tiny", "stack (", "precision", "red"):
        assert line in printed.out


def test_the_stack_takes_whichever_members_are_finished(stackfold, refused, photos):
    Path("two.yaml").write_text("members: [tiny, {backbone: tiny, name: large, image_size: 24}]")
    stackfold(
        "prepare", "--data", photos, "--config", "two.yaml", "--weights", "none", "--depth", "head"
    )
    assert "train-oof" in refused("train-meta")
    stackfold("train-oof", "--run", RUN, "--backbone", "large")
    assert "train-meta" in refused("evaluate")
    assert "on large\n" in stackfold("train-meta", "--learner", "logreg").out
    stackfold("train-oof", "--run", RUN, "--backbone", "tiny", "--image-size", 16)
    assert "out of date" in refused("evaluate")
    assert "stack (logreg)" in stackfold("run", "--run", RUN).out
    assert list(metrics(RUN)["members"]) == ["tiny", "large"]


def test_without_a_test_set_the_stack_is_cross_validated(stackfold, photos):
    assert "cross-validation" in stackfold("run", "--data", photos, *HEAD, "--test-size", 0).out
    assert (metrics(RUN)["scored_on"], metrics(RUN)["n_images"]) == ("cross-validation", 30)
    assert (features(RUN).shape, features(RUN, part="test").shape) == ((30, 3), (0, 3))


def test_predict_labels_folders_files_and_tables(stackfold, refused):
    rows = make_rows(Path("photos"))
    stackfold("run", "--data", write_table(Path("photos/set.csv"), rows), *HEAD)
    new = make_folders(Path("new"), 2, seed=5)
    shutil.move("runs/set", "runs/moved")

    stackfold("predict", new, new / "red" / "00.png", "--out", "out/labels.csv")
    labelled = read_table("out/labels.csv")
    assert list(labelled[0]) == [
        "image",
        "label",
        "confidence",
        "p_blue",
        "p_green",
        "p_red",
        "unfamiliar",
    ]
    assert len(labelled) == 7
    for row in labelled:
        assert row["label"] == Path(row["image"]).parent.name
        assert row["confidence"] == row[f"p_{row['label']}"]

    assert len(stackfold("predict", shutil.make_archive("new", "zip", new)).out.splitlines()) == 7

    asked = write_table(Path("asked.csv"), [rows[5], rows[0], rows[5]], ["image"])
    lines = stackfold("predict", asked, "--images", "photos").out.splitlines()
    assert [line.split(",")[:2] for line in lines[1:]] == [
        ["005.png", "blue"],
        ["000.png", "red"],
        ["005.png", "blue"],
    ]
    assert "one of the inputs" in refused("predict", asked, "--images", "photos", "--out", asked)


def test_names_stay_text_in_every_table(stackfold):
    classes = ("=1+1", "007", "-5")
    stackfold("run", "--data", make_folders(Path("photos"), classes=classes), *HEAD)
    for table in ("samples.csv", "test_predictions.csv"):
        assert {row["label"] for row in read_table(RUN / table)} == {"'=1+1", "007", "-5"}
    assert metrics(RUN)["classes"] == sorted(classes)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "--data", "nowhere"], "does not exist"),
        (["run", "--data", "photos", "--backbone", "densenet"], "Did you mean 'densenet121'"),
        (["run", "--data", "photos", "--learner", "xgb"], "Did you mean 'xgboost'"),
        (
            ["run", "--data", "photos", "--image-size", 64],
            "inceptionresnetv2 needs images of at least 75",
        ),
        (["run", "--data", "photos", "--config", "nowhere.yaml"], "nowhere.yaml"),
        (["run", "--data", "photos", "--run", "photos"], "not a stackfold run"),
        (["evaluate"], "There is no run"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(refused, photos, arguments, message):
    before = set(Path().rglob("*"))
    assert message in refused(*arguments)
    assert set(Path().rglob("*")) == before


def test_several_runs_are_listed(stackfold, refused, photos):
    for name in ("a", "b"):
        stackfold("prepare", "--data", photos, "--run", f"runs/{name}")
    assert str(Path("runs/b")) in refused("evaluate")


def test_predict_replaces_only_its_own_output(stackfold, refused):
    rows = [{"id": 59 - i, "scan": row["image"], **row} for i, row in enumerate(make_rows(Path()))]
    table = write_table(Path("labels.csv"), rows, ["id", "scan", "label"])
    stackfold("run", "--data", table, "--image-column", "scan", *HEAD)
    Path("notes.csv").write_text("mine")
    assert "one of the inputs" in refused("predict", "000.png", "--out", table, "--overwrite")
    assert "--overwrite" in refused("predict", "000.png", "--out", "notes.csv")
    assert Path("notes.csv").read_text() == "mine"
    for _ in range(2):
        stackfold("predict", table, "--out", "new.csv")
    assert [row["image"] for row in read_table("new.csv")] == [row["scan"] for row in rows]


@pytest.mark.parametrize("paths", [["typo"], ["photos/red", "typo"], ["broken.png"]])
def test_a_failed_predict_leaves_the_earlier_labels(stackfold, refused, photos, paths):
    stackfold("run", "--data", photos, *HEAD)
    stackfold("predict", photos, "--out", "labels.csv")
    before = Path("labels.csv").read_bytes()
    Path("broken.png").write_text("not an image")
    assert refused("predict", *paths, "--out", "labels.csv")
    assert Path("labels.csv").read_bytes() == before


def test_no_output_replaces_an_input_or_part_of_the_model(stackfold, refused):
    table = write_table(Path("set.csv"), make_rows(Path()))
    stackfold("run", "--data", table, *HEAD)
    stackfold("export", "--out", "bundle")
    other = shutil.copy(table, "other.csv")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    for command in (
        ["evaluate", "--out", table],
        ["evaluate", "--data", other, "--out", other],
        ["evaluate", "--data", other, "--model", "bundle", "--out", "bundle/meta.json"],
        ["predict", "000.png", "--out", "001.png"],
        ["predict", "000.png", "--out", "runs/set/samples.csv"],
        ["export", "--format", "onnx", "--out", table],
    ):
        assert "one of the inputs" in refused(*command, "--overwrite")
    assert {path: path.read_bytes() for path in before} == before


def test_predict_ends_its_rows_once_where_the_system_translates_newlines(
    stackfold, photos, monkeypatch
):
    stackfold("run", "--data", photos, *HEAD)
    written = io.BytesIO()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written, newline="\r\n"))  # As on Windows.
    stackfold("predict", photos / "red")
    assert written.getvalue().count(b"\r") == written.getvalue().count(b"\n") == 11


def test_every_setting_has_a_flag_and_a_row_in_the_docs(capsys):
    with pytest.raises(SystemExit):
        build_parser().parse_args(["run", "--help"])
    shown = capsys.readouterr().out
    page = (REPOSITORY / "docs" / "settings.md").read_text(encoding="utf-8")
    assert [name for name in FIELDS if flag(name) not in shown] == []
    assert shown.index("--data") < shown.index("--preset") < shown.index("--learning-rate")
    assert settings_tables() in page, "Run scripts/make_settings_page.py"


def test_flags_of_every_kind_reach_the_settings(stackfold, photos):
    flags = ["--learning-rate", 0.1, "--no-augment", "--search", "{svm: {C: 3}}", "--exclude", "x"]
    stackfold("prepare", "--data", photos, *flags, "--exclude", "y")
    saved = json.loads((RUN / "run.json").read_text())["settings"]
    found = [saved[name] for name in ("learning_rate", "augment", "search", "exclude")]
    assert found == [0.1, False, {"svm": {"C": [3]}}, ["x", "y"]]


@pytest.mark.parametrize(
    "flags",
    [
        ["--image-column", "a", "--image-column", "b"],
        ["--flips", "--no-flips"],
        ["--run=a", "--run=b"],
    ],
)
def test_a_flag_that_is_given_twice_is_refused(capsys, flags):
    with pytest.raises(SystemExit, match="2"):
        build_parser().parse_args(["run", *flags])
    assert "given twice" in capsys.readouterr().err


def test_a_setting_without_effect_is_named(stackfold, photos):
    assert "'epochs' is not used" in stackfold("run", "--data", photos, *HEAD, "--epochs", 9).err
    Path("c.yaml").write_text("{seed: 7, learner: mean, epochs: 9}")
    assert "does not use seed." in stackfold("train-meta", "--config", "c.yaml").err
