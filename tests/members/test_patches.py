"""The member `patches`, and marks. The sets hold a dot that is far smaller than the image."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import tiny
from helpers import features, in_new_process, metrics, picture, probabilities, save, write_table
from PIL import ExifTags, Image

from stackfold import backbones
from stackfold.backbones.patches import SPEC as REAL_SPEC
from stackfold.data.images.decode import Decoding, load_pixels
from stackfold.inference.explain import BLEND, explain
from stackfold.inference.loading import SavedModel
from stackfold.inference.predictor import Predictor
from stackfold.learners import patches
from stackfold.members import checkpoints
from stackfold.planning.data import saved_inventory
from stackfold.store.marks import MarksFile
from stackfold.store.run import Run
from stackfold.tasks import Task

HEIGHT, WIDTH, DOT = 48, 96, 6
COLOURS = {"yellow": (255, 255, 0), "blue": (0, 0, 255)}
SETTINGS = ["--weights", "none", "--image-size", "24x48", "--device", "cpu", "--group", "none"]
RUN = Path("run")


@pytest.fixture(autouse=True)
def small(monkeypatch, tmp_path_factory):
    """A small network, which is built once for all these tests, and short fits."""
    monkeypatch.setenv("STACKFOLD_CACHE", str(tmp_path_factory.getbasetemp() / "patches-cache"))
    spec = replace(tiny.SPEC, name="patches", pooled=("block1.map",), architecture={"widths": [32]})
    monkeypatch.setitem(backbones.registry(), "patches", spec)
    monkeypatch.setattr(patches, "_ROUND_STEPS", 30)
    monkeypatch.setattr(patches, "_LEAST_ROUNDS", 3)


def scene(seed, *colours):
    """An image with a dot of each colour, and the dots' boxes."""
    rng, boxes = np.random.default_rng(seed), []
    pixels = np.array(picture(seed, size=(WIDTH, HEIGHT))) // 4 + 90
    for colour in colours:
        top, left = rng.integers((HEIGHT - DOT, WIDTH - DOT)).tolist()
        pixels[top : top + DOT, left : left + DOT] = COLOURS[colour]
        boxes.append({"left": left, "top": top, "right": left + DOT, "bottom": top + DOT})
    return pixels, boxes


def dots(kinds=(("plain",), ("dot", "yellow")), n_images=64):
    """Rows of a table with two folds and a test set, and a box for each dot."""
    rows, marks = [], []
    for index in range(n_images):
        label, *colours = kinds[index % len(kinds)]
        pixels, boxes = scene(index, *colours)
        name, in_test = save(Image.fromarray(pixels), Path(f"{index}.png")).name, index >= 48
        place = (
            {"split": "test", "fold": ""} if in_test else {"split": "train", "fold": index // 24}
        )
        rows.append({"image": name, "label": label, **place})
        marks += [{"image": name, "label": label, **box} for box in boxes]
    return rows, marks


@pytest.fixture
def train(stackfold):
    def run(rows, marks=None, *options, command="run", run=RUN, backbone="patches"):
        given = ["--marks", write_table(Path("marks.csv"), marks)] if marks else []
        data = ["--data", write_table(Path("set.csv"), rows), "--run", run, "--backbone", backbone]
        return stackfold(command, *data, *SETTINGS, *given, *options)

    return run


def used_marks(run=RUN):
    return [Run(run).features("patches").fold_log(fold)["used_marks"] for fold in range(2)]


def moved(marks):
    """The same boxes, half of the image's width away from their dots."""
    lefts = [(mark["left"] + WIDTH // 2) % (WIDTH - DOT) for mark in marks]
    return [{**m, "left": left, "right": left + DOT} for m, left in zip(marks, lefts, strict=True)]


def test_a_dot_is_learnt_from_labels_alone_shown_and_exported(train, stackfold):
    train(dots()[0])
    assert metrics(RUN)["stack"]["auc"] > 0.95
    predictor, (pixels, (box,)) = Predictor(SavedModel.from_run(RUN).files), scene(99, "yellow")
    scored = predictor.meta_features([Path("48.png"), Path("49.png")]).members["patches"]
    np.testing.assert_allclose(scored, features(RUN, "patches", "test")[:2], atol=1e-5)

    (found,) = explain(predictor, [pixels])
    y, x = 2 * np.array(np.unravel_index(found.heat[BLEND].argmax(), (24, 48)))
    assert found.label == "dot"
    assert box["left"] - 2 <= x <= box["right"] + 2
    assert box["top"] - 2 <= y <= box["bottom"] + 2

    for form in ("onnx", "keras"):  # An export is held to the model's own answers as it is written.
        stackfold("export", "--run", RUN, "--format", form, "--out", f"model.{form}")
    stackfold("export", "--run", RUN, "--portable", "--out", "portable.onnx")
    network = cv2.dnn.readNetFromONNX("portable.onnx")
    network.setInput(
        np.stack([load_pixels(Path(f"{n}.png"), (24, 48), Decoding()) for n in (48, 49)])
    )
    stacked = probabilities(RUN / "test_predictions.csv")[:2]
    np.testing.assert_allclose(network.forward("probabilities"), stacked, atol=0.01)
    code = "import sys; from stackfold import cli; sys.exit(cli.main() or 'keras' in sys.modules)"
    result = in_new_process("predict", "49.png", "--run", RUN, command=[sys.executable, "-c", code])
    assert result.returncode == 0, result.stderr
    assert "49.png,dot," in result.stdout


@pytest.mark.parametrize(
    ("task", "kinds"),
    [
        ("ordinal", [("0",), ("1", "blue"), ("2", "blue", "yellow")]),
        ("multilabel", [("(none)",), ("a", "blue"), ("b", "yellow"), ("a|b", "blue", "yellow")]),
    ],
)
def test_it_learns_grades_and_several_labels(train, task, kinds):
    train(dots(kinds)[0], None, "--task", task)
    assert metrics(RUN)["members"]["patches"]["auc"] > 0.9


def test_marks_bring_the_member_and_the_report_says_where_it_looks(train):
    rows, marks = dots()
    loose = [{**m, "left": m["left"] - 2, "top": m["top"] - 2} for m in marks]
    printed = train(rows, loose, "--depth", "head", backbone="tiny")
    assert "24 marks, on 24 images" in printed.err
    assert set(metrics(RUN)["members"]) == {"tiny", "patches"}
    assert metrics(RUN)["verdict"]["peaks_in_boxes"]["share"] > 0.7
    assert "one of your boxes" in (RUN / "report.html").read_text(encoding="utf-8")
    assert "another reason" not in printed.out


def test_wrong_marks_do_not_hurt_and_raise_a_doubt(train):
    rows, marks = dots()
    train(rows, run="plain")
    printed = train(rows, moved(marks))
    assert used_marks() == [False, False]
    assert np.array_equal(features(RUN, "patches"), features("plain", "patches"))
    assert "another reason" in " ".join(printed.out.split())


def test_1_a_folds_marks_and_labels_do_not_reach_its_own_predictions(train, monkeypatch):
    losses, log_loss = [], Task.log_loss
    monkeypatch.setattr(Task, "log_loss", lambda *given: losses.append(log_loss(*given)) or 0.0)
    rows, marks = dots()
    train(rows, marks, command="train-oof")
    assert used_marks() == [True, True]
    first, losses = set(losses), []
    swapped = [{**row, "label": rows[index ^ 1]["label"]} for index, row in enumerate(rows[:24])]
    train(swapped + rows[24:], marks, command="train-oof", run="other")  # Its marks go too.
    assert len(first & set(losses)) == 2  # The first fold's trials, with and without marks.
    ours, theirs = (features(run, "patches") for run in (RUN, "other"))
    assert np.array_equal(ours[:24], theirs[:24])
    assert not np.array_equal(ours[24:], theirs[24:])


def test_3_marks_on_test_images_change_no_prediction_and_no_choice(train):
    rows, marks = dots()
    train(rows, marks[:24], command="train-oof")
    train(rows, [*marks[:24], *moved(marks[24:])], command="train-oof", run="other")
    for part in ("oof", "test"):
        assert np.array_equal(features(RUN, "patches", part), features("other", "patches", part))
    train(rows, marks[24:], "--depth", "head", command="train-oof", run="third", backbone="tiny")
    assert not Path("third/features/patches").exists()


def test_15_a_mark_stays_with_its_picture(train):
    rows, marks = dots()
    train(rows, marks[:24], command="train-oof")
    before = features(RUN, "patches")
    for row in rows:  # Each file takes the name of the next one with its label.
        name = f"{(int(Path(row['image']).stem) + 2) % 64}.png"
        shutil.move(row["image"], f"new-{name}")
        row["image"] = name
    for row in rows:
        shutil.move(f"new-{row['image']}", row["image"])
    for _ in range(2):
        printed = train(rows, marks[:24], "--overwrite", command="train-oof")
        assert "already trained" in printed.err
    assert np.array_equal(features(RUN, "patches"), before)


def test_a_new_mark_in_the_run_retrains_only_patches(train, stackfold):
    rows, marks = dots()
    train(rows, None, "--depth", "head", backbone="tiny")
    seen = set()
    for mark in marks[:2]:
        point = mark["left"] + DOT / 2, mark["top"] + DOT / 2
        MarksFile(RUN / "marks.csv").add_point(mark["image"], "DOT", *point)
        said = stackfold("run", "--run", RUN).err
        assert said.count("already trained") == 1
        seen.add(Run(RUN).saved_record("patches").marks)
    assert len(seen) == 2
    assert stackfold("run", "--run", RUN).err.count("already trained") == 2


def test_a_mistake_in_the_marks_is_named(train, refused):
    train(dots()[0], command="prepare")
    for table, cause in {
        "image,label,x,y\n1.png,dots,3,4": "Did you mean 'dot'",
        "image,label,x,y\n1.png,dot,30,90": "96 pixels wide and 48 high",
        "image,label,x,y\n1.png,dot,0.3,0.4": "in pixels",
        "image,label,x,y\n1.png,dot,3,": "line 2",
        "image;label;x;y\n1.png;dot;1,154;4": "may be in thousands",
        "image,label,x,y\nother.png,dot,3,4": "other.png",
        "image,x,y,width,height\n1.png,3,4,5,6": "width and a height",
        "image,left,top,right,bottom\n1.png,30,40,6,6": "not its size",
    }.items():
        Path("table.csv").write_text(table)
        assert cause in refused("prepare", "--run", RUN, "--marks", "table.csv")


def test_a_mark_is_in_the_upright_image_and_is_cut_at_its_edge(train):
    rows, exif = dots()[0], Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.open("1.png").transpose(Image.Transpose.ROTATE_90).save("1.png", exif=exif)
    box = {"left": 72, "top": 12, "right": WIDTH + 5, "bottom": 24}
    train(rows, [{"image": "1.png", **box}], command="prepare")
    assert [mark.box for mark in saved_inventory(Run(RUN)).marks] == [(0.75, 0.25, 1, 0.5)]


def test_three_decimals_are_read_where_they_cannot_be_thousands():
    Path("marks.csv").write_text("image,x,y\na.png,1.154,48.125")
    assert MarksFile(Path("marks.csv")).read()[0][2:4] == (1.154, 48.125)


def test_it_takes_the_weights_that_were_saved_for_convnext():
    Path("convnext_tiny.safetensors").touch()
    assert checkpoints.locate(REAL_SPEC, ".") == Path("convnext_tiny.safetensors")


def test_a_change_to_a_table_of_marks_keeps_the_rest():
    file = MarksFile(Path("marks.csv"))
    file.path.write_text("Image;Left;Top;Right;Bottom;note\na.png;1,5;2;3;4;deep\nb.png;1;2;3;4;\n")
    file.add_point("=c.png", "pit", 5, 6.5)
    file.remove(file.read()[1])
    assert file.read() == [("a.png", "", 1.5, 2, 3, 4), ("=c.png", "pit", 5, 6.5, 5, 6.5)]
    assert "deep" in file.path.read_text()


def test_a_poor_score_on_shrunk_images_names_the_member(train):
    rows = [{**row, "label": index // 2 % 2} for index, row in enumerate(dots()[0])]
    printed = train(rows, None, "--depth", "head", backbone="tiny")
    assert "--backbone patches" in " ".join(printed.out.split())
