import re
import shutil
import unicodedata
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from helpers import HEAD, make_folders, picture, read_table, save
from PIL import Image

from stackfold.data.sources import list_labelled
from stackfold.settings.data import DataSettings

ROOT = Path("set")


def lay_out(**folders):
    for seed, (name, per_class) in enumerate(folders.items()):
        make_folders(ROOT / name, per_class, seed=seed)


def sides(samples):
    return Counter((row["id"].split("/")[0], row["split"]) for row in samples)


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ({"Training": 5, "TESTING": 2}, {("Training", "train"): 15, ("TESTING", "test"): 6}),
        ({"train": 5, "Val": 2}, {("train", "train"): 15, ("Val", "test"): 6}),
        (
            {"train_set": 5, "valid": 1, "test": 2},
            {("train_set", "train"): 15, ("valid", "train"): 3, ("test", "test"): 6},
        ),
        (
            {"pets_train": 5, "pets_test": 2},
            {("pets_train", "train"): 15, ("pets_test", "test"): 6},
        ),
        (
            {"": 5, "test": 2},
            {("red", "train"): 5, ("green", "train"): 5, ("blue", "train"): 5, ("test", "test"): 6},
        ),
        ({"train": 10}, {("train", "train"): 24, ("train", "test"): 6}),
    ],
)
def test_split_folders(prepared, folders, expected):
    lay_out(**folders)
    assert sides(prepared(ROOT).samples) == expected


@pytest.mark.parametrize("folder", ["test", "test/test", "test/unknown"])
def test_an_unlabelled_test_folder(prepared, folder):
    lay_out(train=10)
    for index in range(20):
        save(picture(index), ROOT / folder / f"{index}.png")
    result = prepared(ROOT)
    assert sides(result.samples) == {("train", "train"): 24, ("train", "test"): 6}
    assert len(result.excluded) == 20
    assert "unlabelled" in result.said


@pytest.mark.parametrize("classes", [("car", "train"), ("invalid", "valid"), ("control", "test")])
def test_classes_that_sound_like_splits(prepared, classes):
    assert {row["label"] for row in prepared(make_folders(ROOT, 10, classes)).samples} == set(
        classes
    )


def test_litter_depth_and_scripts(prepared):
    make_folders(ROOT / "archive", 6, ("猫", unicodedata.normalize("NFD", "café")))
    save(picture(1), ROOT / "archive/猫/2020/may/X.JPEG")
    save(picture(3), ROOT / "archive/猫/Y.jpg_large", format="JPEG")
    for litter in ("__MACOSX/猫/a.png", "archive/.thumbs/a.png", "archive/猫/._00.png"):
        save(picture(2), ROOT / litter)
    for note in ("archive/猫/Thumbs.db", "archive/notes.txt", "archive/猫/README"):
        (ROOT / note).write_text("not a picture")
    result = prepared(ROOT)
    assert Counter(row["label"] for row in result.samples) == {"猫": 8, "café": 6}
    assert result.excluded == {}


def test_splits_map_to_classes_by_name(stackfold):
    lay_out(train=10, test=3)
    shutil.rmtree(ROOT / "test/blue")
    stackfold("run", "--data", ROOT, *HEAD)
    predicted = read_table("runs/set/test_predictions.csv")
    assert [row["label"] for row in predicted] == ["green"] * 3 + ["red"] * 3


def test_patterns(prepared):
    make_folders(ROOT)
    result = prepared(ROOT, "--exclude", "BLUE", "--exclude", "*9.png", "--include", "*.png")
    assert Counter(row["label"] for row in result.samples) == {"green": 9, "red": 9}
    assert result.excluded["red/09.png"] == "matches the exclude pattern *9.png"


@pytest.mark.parametrize(
    ("mask_path", "pattern"),
    [
        ("{label}/{stem}_mask.png", "*_mask*"),
        ("{label}/part{stem}_mask.png", "*_mask*"),
        ("{label}/masks/m{stem}.png", "masks/"),
        ("{label}/{stem}.bmp", "*.bmp"),
        ("{label}/masks/{stem}.png", "masks/"),
        ("ground_truth/{label}/{stem}.png", "ground_truth/"),
    ],
)
def test_masks_stop_the_run_and_the_named_pattern_removes_them(
    prepared, refused, mask_path, pattern
):
    for index, photo in enumerate(sorted(make_folders(ROOT).glob("red/*"))):
        mask = np.zeros((32, 32), "uint8")
        mask[index : index + 9, 4:12] = 255
        save(Image.fromarray(mask), ROOT / mask_path.format(label="red", stem=photo.stem))
    message = refused("prepare", "--data", ROOT)
    assert "masks" in message
    assert f'with --exclude "{pattern}", or pass --masks keep' in message
    assert len(list_labelled(DataSettings(data=str(ROOT), masks="keep"), Path())) == 40
    assert len(prepared(ROOT, "--exclude", pattern).samples) == 30


def test_faces_with_masks_are_not_annotation_masks(prepared):
    for index in range(10):
        save(picture(index), ROOT / "no_mask" / f"{index}.png")
        save(picture(100 + index), ROOT / "with_mask" / f"{index}_mask.png")
    assert len(prepared(ROOT).samples) == 20


def test_a_few_bad_files_are_listed_and_many_stop_the_run(prepared, refused):
    make_folders(ROOT)
    (ROOT / "red/00.png").write_text("broken")
    save(picture(1), ROOT / "loose.png")
    result = prepared(ROOT)
    assert result.excluded.keys() == {"red/00.png", "loose.png"}
    assert "Warning" in result.said
    for name in ("01", "02"):
        (ROOT / f"red/{name}.png").write_text("broken")
    assert "over a tenth" in refused("prepare", "--data", ROOT, "--run", "second")


def test_predict_labels_what_it_can_and_names_the_rest(stackfold, photos):
    stackfold("run", "--data", photos, *HEAD)
    (photos / "red/00.png").write_text("broken")
    printed = stackfold("predict", photos, "gone.png", "--out", "labels.csv", status=2)
    assert len(read_table("labels.csv")) == 29
    assert "00.png cannot be read" in printed.err
    assert "gone.png cannot be read" in printed.err


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["cats"], "only one class"),
        (["."], "no class folders"),
        (["train", "test"], "no class folders"),
        (["train/a", "train/b", "test/c"], "only in the test set, .*'c'"),
        (["train/steam", "train/diesel", "car"], "can be read in several ways"),
        ([], "holds no images"),
    ],
)
def test_layouts_that_cannot_work(refused, folders, message):
    ROOT.mkdir()
    for seed, folder in enumerate(folders):
        make_folders(ROOT, 6, [folder], seed)
    assert re.search(message, refused("prepare", "--data", ROOT))
