"""The loop: correct labels, train again, and compare."""

from pathlib import Path

import numpy as np
import pytest
from helpers import (
    CLASSES,
    HEAD,
    files_of,
    make_folders,
    make_rows,
    make_tagged,
    metrics,
    picture,
    read_table,
    save,
    write_table,
)
from PIL import Image

from stackfold.members.trunks import Trunk

RUN = Path("runs/set")
CORRECTIONS = RUN / "corrections.csv"


@pytest.fixture
def rows(stackfold):
    """A trained run, in which every green training image but three is labelled red."""
    rows = make_rows(Path(), 120)
    wrong = [row for row in rows if row["label"] == "green" and row["split"] == "train"][3:]
    data = [row | {"label": "red"} if row in wrong else row for row in rows]
    stackfold("run", "--data", write_table(Path("set.csv"), data), *HEAD)
    return rows


def correct(labels):
    write_table(CORRECTIONS, [{"id": name, "label": label} for name, label in labels.items()])


def samples():
    return {row["id"]: row for row in read_table(RUN / "samples.csv")}


def test_corrections_retrain_without_a_trunk_pass_and_compare_says_better(
    stackfold, refused, rows, monkeypatch
):
    assert "no earlier version" in refused("compare")
    data, before, first = Path("set.csv").read_bytes(), samples(), metrics(RUN)
    correct({row["image"]: row["label"] for row in rows if row["split"] == "train"})
    assert "corrections.csv has changed" in stackfold("status").out

    sizes, call = [], Trunk.__call__
    monkeypatch.setattr(Trunk, "__call__", lambda t, x: sizes.append(len(x)) or call(t, x))
    assert "relabels 29 images" in stackfold("run", "--run", RUN).err
    assert set(sizes) <= {1}  # Only those that time the member.
    assert Path("set.csv").read_bytes() == data
    assert [row["label"] for row in samples().values()] == [row["label"] for row in rows]
    assert [row["fold"] for row in samples().values()] == [row["fold"] for row in before.values()]

    said = stackfold("compare").out
    assert "better than version 1" in said
    assert f"against {first['stack']['accuracy']:.1%}" in said
    assert "corrections" not in metrics(RUN)["verdict"]
    stackfold("run", "--run", RUN)
    versions = stackfold("status").out.partition("\nversion")[2].split("\n\n")[0].splitlines()
    assert [line.split()[0] for line in versions[1:]] == ["1", "2"]

    CORRECTIONS.unlink()
    stackfold("run", "--run", RUN)
    assert metrics(RUN) == first
    assert "worse than version 2" in stackfold("compare").out
    assert "same images right as version 1" in stackfold("compare", 1).out


def test_corrected_test_labels_are_counted_and_hold_for_both_sides(stackfold, rows):
    correct({"118.png": "red", "119.png": "", "000.png": ""})
    said = stackfold("run", "--run", RUN).out
    assert "relabelled 1 test image and removed 1 test image" in said
    assert metrics(RUN)["verdict"]["corrections"] == {"n_relabelled": 1, "n_left_out": 1}
    assert {row["id"] for row in read_table(RUN / "excluded.csv")} == {"000.png", "119.png"}
    old = {r["image"]: r["label"] for r in read_table(RUN / "versions/1/test_predictions.csv")}
    today = {name: row["label"] for name, row in samples().items() if row["split"] == "test"}
    accuracy = np.mean([old[name] == label for name, label in today.items()])
    assert f"against {accuracy:.1%}" in stackfold("compare").out


@pytest.mark.parametrize("has_own_split", [True, False])
def test_new_images_join_training_even_as_a_new_class(stackfold, has_own_split):
    columns = None if has_own_split else ["image", "label"]
    stackfold("run", "--data", write_table(Path("set.csv"), make_rows(Path()), columns), *HEAD)
    before = samples()
    new = [save(picture([5, n], [0, 1]), Path("more", f"{n}.png").absolute()) for n in range(12)]
    tested = next(name for name, row in before.items() if row["split"] == "test")
    copy = save(Image.open(tested), Path("more/copy.bmp").absolute())
    correct(dict.fromkeys([*new, copy, copy.with_name("deleted.png")], "yellow"))
    said = stackfold("run", "--run", RUN).err
    assert "New classes: yellow" in said
    assert "1 image that cannot be found" in said
    assert str(copy) not in samples()
    assert {samples()[str(path)]["split"] for path in new} == {"train"}
    assert len({samples()[str(path)]["fold"] for path in new}) > 2
    places = {name: (row["split"], row["fold"]) for name, row in samples().items()}
    assert all(places[name] == (row["split"], row["fold"]) for name, row in before.items())
    assert "on 12 images" in stackfold("compare").out


def test_compare_leaves_out_what_another_run_or_bundle_trained_on(stackfold, refused):
    photos = make_folders(Path("photos"), 20)
    stackfold("run", "--data", photos, *HEAD, "--run", "a", "--test-size", 0.5)
    stackfold("run", "--data", photos, *HEAD, "--run", "b", "--test-size", 0.5, "--seed", 1)
    stackfold("run", "--data", photos, *HEAD, "--run", "all", "--test-size", 0)
    stackfold("export", "--run", "b", "--out", "bundle")
    first, second = ({r["image"] for r in read_table(f"{x}/test_predictions.csv")} for x in "ab")
    of_run, of_bundle = stackfold("compare", "--run", "a", "b", "bundle").out.split("\n\n")
    assert f"on {len(first & second)} images" in of_run
    assert f"Left out {len(first - second)} images" in of_run
    assert of_bundle.splitlines()[1:] == of_run.splitlines()[1:]
    assert "trained on all" in refused("compare", "--run", "a", "all")
    new = make_folders(Path("new"), 5, seed=1)
    assert "on 15 images" in stackfold("compare", "--model", "bundle", "all", "--data", new).out


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbfID;Label\r\n000.png;BLUE \r\n\r\n",
        "label\tid\tnote\nblue\t000.png\tsure\nblue\t000.png\t\n".encode("utf-16"),
    ],
)
def test_a_spreadsheets_file_reads_as_a_clean_one(stackfold, rows, content):
    CORRECTIONS.write_bytes(content)
    stackfold("run", "--run", RUN)
    assert samples()["000.png"]["label"] == "blue"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,label\n0.png,red", "does not have: 0.png"),
        ("id,label\n000.png,red\n000.png,blue", "both 'red' and 'blue'"),
        ("id,label\n0.png,", "does not have: 0.png"),
        ("000.png,blue", "needs the header"),
        ("id,label\n119.png,purple", "only in the test set"),
    ],
)
def test_12_bad_corrections_leave_the_run_as_it_was(refused, rows, content, message):
    CORRECTIONS.write_text(content)
    before = files_of(RUN)
    assert message in refused("run", "--run", RUN)
    assert files_of(RUN) == before


def test_corrections_are_no_licence_to_replace_anything_else(stackfold, refused, rows):
    other = [{"id": row["image"], **dict.fromkeys(CLASSES, 1 / 3)} for row in rows]
    stackfold("import-member", "other", write_table(Path("other.csv"), other))
    correct({"000.png": "blue"})
    assert "--overwrite" in refused("prepare", "--run", RUN)
    assert "--overwrite" in refused("train-oof", "--run", RUN, "--backbone", "tiny")
    assert "were imported" in refused("run", "--run", RUN)
    write_table(Path("set.csv"), rows)
    assert "The data is not what" in refused("run", "--run", RUN)


def test_several_labels_can_be_corrected(stackfold):
    stackfold("run", "--data", write_table(Path("set.csv"), make_tagged(Path())), *HEAD)
    correct(
        {
            "000.png": "Red; blue",
            "001.png": "(none)",
            "002.png": "?red|green",
            "003.png": "?red|?green|?blue",
        }
    )
    stackfold("run", "--run", RUN)
    labels = [row["label"] for row in samples().values()]
    assert (labels[:3], len(labels)) == (["blue|red", "(none)", "green|?red"], 89)
    assert "macro F1" in stackfold("compare").out


def test_a_correction_follows_its_image_through_renames(stackfold, photos):
    run = ["--run", RUN, "--overwrite"]
    stackfold("run", "--data", photos, *HEAD, *run)
    correct({"red/00.png": "blue"})
    for old, new in [("red/00", "red/a"), ("red/a", "blue/b"), ("blue/b", "green/c")]:
        stackfold("run", *run)
        (photos / f"{old}.png").rename(photos / f"{new}.png")
        stackfold("run", *run)
        assert samples()[f"{new}.png"]["label"] == "blue"


def test_named_grades_can_be_added_and_merged(stackfold):
    stackfold(
        "run",
        "--data",
        write_table(Path("set.csv"), make_rows(Path())),
        *HEAD,
        "--grades",
        "red,green,blue",
    )
    correct({f"{row:03}.png": "pink" for row in range(0, 60, 6)})
    stackfold("run", "--run", RUN, "--grades", "red,pink,green,blue")
    assert "kappa" in stackfold("compare").out
    correct({f"{row:03}.png": "green" for row in range(2, 60, 3)})
    stackfold("run", "--run", RUN)
    assert metrics(RUN)["classes"] == ["red", "green"]
    assert "kappa" in stackfold("compare").out


def test_compare_leaves_out_a_patient_that_the_other_run_has_seen(stackfold, refused):
    rows = [row | {"patient": index // 6} for index, row in enumerate(make_rows(Path()))]
    data = write_table(Path("set.csv"), rows, ["image", "label", "patient"])
    stackfold("run", "--data", data, *HEAD, "--run", "a", "--group", "patient")
    stackfold("run", "--data", data, *HEAD, "--run", "b", "--group", "none", "--test-size", 0.4)
    assert "trained on all" in refused("compare", "--run", "a", "b")


def test_the_report_repeats_the_warnings_of_earlier_commands(stackfold):
    photos = make_folders(Path("photos"))
    Path("photos/red/<b>.png").write_text("no picture")
    stackfold("train-oof", "--data", photos, *HEAD, "--epochs", 2)
    stackfold("train-meta")
    stackfold("evaluate")
    page = Path("runs/photos/report.html").read_text(encoding="utf-8")
    order = ["accuracy is", "red/&lt;b&gt;.png", "epochs", "confident mistakes", "training time"]
    assert sorted(order, key=page.index) == order
    assert "AUC" in page
    assert not any(words in page for words in ("their mean", "importance", "learners, out of"))
    issues = read_table("runs/photos/label_issues.csv")
    assert all((row["suspect"] == "true") == (float(row["suspicion"]) > 0.3) for row in issues)
