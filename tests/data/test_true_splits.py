"""Promise 5: copies and groups never lie on both sides of a split."""

import shutil
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from helpers import HEAD, TINY, make_folders, make_rows, metrics, picture, save, write_table
from PIL import Image

from stackfold.data import partition
from stackfold.learners import base

TABLE = Path("set.csv")


def places(samples, key):
    found = defaultdict(set)
    for row in samples:
        found[key(row)].add((row["split"], row["fold"]))
    return found.values()


@pytest.fixture
def rows():
    return [{**row, "patient": f"p{i // 4}"} for i, row in enumerate(make_rows(Path()))]


def test_5_copies_stay_together(prepared):
    for index in range(30):
        original = save(picture(index, size=(200, 150)), Path(f"set/{index % 2}/{index}_a.png"))
        shutil.copy(original, original.with_name(f"{index}_b.png"))
        save(Image.open(original).resize((150, 112)), original.with_name(f"{index}_c.jpg"))
    samples = prepared("set", "--group", "none").samples
    assert [len(found) for found in places(samples, lambda row: row["id"].split("_")[0])] == [
        1
    ] * 30


def test_5_groups_stay_together_in_every_split(stackfold, prepared, rows, monkeypatch):
    dealt = []
    deal = partition.complete_partition
    monkeypatch.setattr(
        partition, "complete_partition", lambda *given: dealt.append(given[2]) or deal(*given)
    )
    write_table(TABLE, rows, ["image", "label", "patient"])
    samples = prepared(TABLE, "--group", "Patient", "--folds", 3).samples
    assert [len(found) for found in places(samples, lambda row: row["group"])] == [1] * 15

    # Early stopping, the heads and the meta-learner all get the patients as their units.
    del dealt[:]
    Path("c.yaml").write_text("{early_stopping: true, epochs: 1}")
    stackfold("run", "--data", TABLE, "--config", "c.yaml", *TINY)
    assert len(dealt) > 3 + 3
    assert all(set(np.unique(units, return_counts=True)[1]) == {4} for units in dealt)


def test_5_validation_inside_a_learner_respects_units():
    units = np.arange(60) // 4
    problem = base.Problem(np.zeros((60, 1)), np.arange(60) % 3, units, 3, seed=0)
    shared = [set(fit.units) & set(held.units) for fit, held in problem.validation_splits(3)]
    assert shared == [set()] * 3


def test_groups_from_file_names(prepared, refused):
    for index in range(48):
        save(picture(index), Path(f"set/{index % 2}/p{index // 4}_{index}.png"))
    samples = prepared("set", "--group-pattern", "^([^_]+)_").samples
    assert [len(found) for found in places(samples, lambda row: row["group"])] == [1] * 12
    assert "finds no group" in refused("prepare", "--data", "set", "--group-pattern", "^p1_")


def test_9_a_patient_column_is_used_unless_that_is_turned_off(prepared, rows):
    write_table(TABLE, rows, ["image", "label", "patient"])
    result = prepared(TABLE)
    assert "by the column 'patient'" in result.said
    assert [len(found) for found in places(result.samples, lambda row: row["group"])] == [1] * 15
    assert {row["group"] for row in prepared(TABLE, "--group", "none", "--run", "b").samples} == {
        ""
    }


def test_training_rows_that_give_the_test_set_away_are_left_out(prepared, rows):
    shutil.copy("059.png", "002.png")
    rows[5]["patient"] = rows[58]["patient"]
    write_table(TABLE, rows, ["image", "label", "split", "patient"])
    result = prepared(TABLE, "--group", "patient")
    assert result.excluded == {
        "002.png": "copy of a test image: 059.png",
        "005.png": "its group is also in the test set: p14",
    }
    assert sum(row["split"] == "test" for row in result.samples) == 12


def test_conflicting_labels_are_reported(prepared, photos):
    shutil.copy(photos / "red/00.png", photos / "blue/twin.png")
    assert "blue/twin.png (blue), red/00.png (red)" in prepared(photos).said


def test_given_splits_and_folds_are_honoured(prepared, rows):
    for row in rows[:48]:
        row["fold"] = ("2.0", "9", "10")[row["fold"]]
    samples = prepared(write_table(TABLE, rows)).samples
    assert [row["fold"] for row in samples] == [str(i // 3 % 3) for i in range(48)] + [""] * 12


def test_given_folds_that_part_a_group_or_copies_are_refused(refused, rows):
    command = ["prepare", "--data", write_table(TABLE, rows)]
    assert "000.png (fold 0), 003.png (fold 1)" in refused(*command, "--group", "patient")
    shutil.copy("000.png", "006.png")
    assert "000.png (fold 0), 006.png (fold 2)" in refused(*command)


def test_too_few_groups(stackfold, refused, rows):
    write_table(
        TABLE,
        [{**row, "patient": i // 20} for i, row in enumerate(rows)],
        ["image", "label", "patient"],
    )
    command = ("prepare", "--data", TABLE, "--group", "patient")
    assert "too few groups" in refused(*command, "--folds", "5")
    assert "2 folds" in stackfold(*command).out


def test_evaluate_leaves_out_the_groups_of_the_runs_pattern(stackfold):
    for folder, patients, seed in (("old", range(10), 0), ("new", range(6, 14), 100)):
        for n in (2 * patient + k for patient in patients for k in range(2)):
            name = f"{folder}/{'ab'[n // 2 % 2]}/{100 + n // 2}_{seed + n}.png"
            save(picture(seed + n), Path(name))
    options = ("--group-pattern", "^([^_]+)_", "--test-size", "0", "--folds", "2")
    stackfold("run", "--data", "old", *HEAD, *options, "--learner", "mean")
    printed = stackfold("evaluate", "--run", "runs/old", "--data", "new")
    assert "Left out 8 images of groups that the model was trained on" in printed.err


@pytest.mark.parametrize(("n_renamed", "status"), [(1, 0), (30, 2)])
def test_10_renamed_images_are_pointed_out_without_an_inventory(
    stackfold, photos, n_renamed, status
):
    stackfold("prepare", "--data", photos)
    Path("runs/photos/inventory.json").unlink()
    for path in sorted(photos.rglob("*.*"))[:n_renamed]:
        path.rename(path.with_stem(f"x{path.stem}"))
    said = stackfold("prepare", "--data", photos, "--overwrite", status=status).err
    assert "may have been renamed" in said
    assert ("--resplit" in said) == bool(status)
    stackfold("prepare", "--data", photos, "--overwrite", "--resplit")


@pytest.mark.parametrize("depth", ["head", "tail"])
def test_a_class_of_one_image_keeps_its_column(stackfold, photos, depth):
    make_folders(photos, 1, ["azure"], seed=9)
    stackfold("run", "--data", photos, *HEAD, "--depth", depth, "--epochs", 1)
    scores = metrics("runs/photos")
    assert scores["classes"] == ["azure", "blue", "green", "red"]
    assert scores["stack"]["accuracy"] > 0.8
