"""Promise 5: copies and groups never lie on both sides of a split."""

import shutil
from collections import defaultdict
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
from helpers import HEAD, TINY, make_folders, make_rows, metrics, picture, save, write_table
from PIL import Image, ImageDraw

from stackfold.data import partition
from stackfold.data.related.duplicates import Thumbnail, find_copies
from stackfold.learners import base
from stackfold.utils.hashing import file_digest

TABLE = Path("set.csv")


def places(samples, key):
    found = defaultdict(set)
    for row in samples:
        found[key(row)].add((row["split"], row["fold"]))
    return found.values()


def copies_among(paths, exact_only=False):
    return find_copies([Thumbnail.at(path, file_digest(path), None) for path in paths], exact_only)


def resized_jpeg(source, target, scale=0.75, quality=85):
    image = Image.open(source)
    size = round(image.width * scale), round(image.height * scale)
    return save(image.resize(size, Image.Resampling.LANCZOS), target, quality=quality)


@pytest.fixture
def rows():
    return [{**row, "patient": f"p{i // 4}"} for i, row in enumerate(make_rows(Path()))]


def test_5_copies_stay_together(prepared):
    for index in range(30):
        original = save(picture(index, size=(200, 150)), Path(f"set/{index % 2}/{index}_a.png"))
        shutil.copy(original, original.with_name(f"{index}_b.png"))
        resized_jpeg(original, original.with_name(f"{index}_c.jpg"))
    samples = prepared("set").samples
    assert [len(found) for found in places(samples, lambda row: row["id"].split("_")[0])] == [
        1
    ] * 30


def test_5_groups_stay_together_in_every_split(stackfold, prepared, rows, monkeypatch):
    dealt = []
    deal = partition.stratified_partition
    monkeypatch.setattr(
        partition,
        "stratified_partition",
        lambda *given: dealt.append(given[1]) or deal(*given),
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


def test_an_unused_group_column_is_pointed_out(prepared, rows):
    assert "'patient' looks like a group" in prepared(write_table(TABLE, rows)).said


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


def test_too_few_groups(refused, rows):
    write_table(
        TABLE,
        [{**row, "patient": i // 20} for i, row in enumerate(rows)],
        ["image", "label", "patient"],
    )
    assert "too few groups" in refused("prepare", "--data", TABLE, "--group", "patient")


@pytest.mark.parametrize("depth", ["head", "tail"])
def test_a_class_of_one_image_keeps_its_column(stackfold, photos, depth):
    make_folders(photos, 1, ["azure"], seed=9)
    stackfold("run", "--data", photos, *HEAD, "--depth", depth, "--epochs", 1)
    scores = metrics("runs/photos")
    assert scores["classes"] == ["azure", "blue", "green", "red"]
    assert scores["stack"]["accuracy"] > 0.8


def test_copies_are_told_from_look_alike_solar_cells():
    cells = sorted((files("elpv_dataset") / "data" / "images").iterdir())[:600]
    planted = [
        resized_jpeg(cell, Path(f"{index}.jpg"), (0.5, 0.75, 1.3)[index % 3], (70, 90)[index % 2])
        for index, cell in enumerate(cells[:100])
    ]
    numbers = copies_among(cells + planted)
    assert (numbers[600:] == numbers[:100]).sum() >= 95
    assert len(set(numbers[:600])) >= 597
    assert len(set(copies_among([cells[0], planted[0], cells[0]], exact_only=True))) == 2


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_one_scratch_is_not_a_copy(suffix):
    part = picture(0, size=(1200, 900))
    scratched = part.copy()
    ImageDraw.Draw(scratched).line((500, 400, 530, 410), fill=(230, 230, 230))
    paths = [save(image, Path(f"{i}{suffix}")) for i, image in enumerate((part, scratched))]
    assert len(set(copies_among(paths))) == 2


def test_a_fixed_cameras_shots_are_distinct_and_a_copy_among_them_is_found():
    scene, rng = np.asarray(picture(0, size=(128, 128))), np.random.default_rng(0)
    noisy = (
        (scene + rng.normal(0, 2, scene.shape)).clip(0, 255).astype("uint8") for _ in range(30)
    )
    shots = [save(Image.fromarray(shot), Path(f"{i}.png")) for i, shot in enumerate(noisy)]
    numbers = copies_among([*shots, save(Image.open(shots[3]), Path("copy.jpg"), quality=95)])
    assert len(set(numbers)) == 30
    assert numbers[-1] == numbers[3]


def test_another_colour_is_not_a_copy():
    shades = (Image.new("RGB", (64, 64), colour) for colour in ((200, 0, 0), (0, 102, 0)))
    assert len(set(copies_among([save(s, Path(f"{i}.png")) for i, s in enumerate(shades)]))) == 2


def test_many_versions_of_a_picture_are_all_copies():
    cell = Image.open(files("elpv_dataset") / "data" / "images" / "cell0001.png")
    paths = [save(cell, Path(f"{q}.webp"), quality=q) for q in (95, 90, 85)]
    for kernel in (Image.Resampling.BICUBIC, Image.Resampling.LANCZOS, Image.Resampling.BILINEAR):
        paths.append(save(cell.resize((224, 224), kernel), Path(f"{kernel}.jpg"), quality=90))
    assert len(set(copies_among([save(cell, Path("cell.png")), *paths]))) == 1


def test_a_faint_scratch_on_a_textured_part_is_not_a_copy():
    cell = np.array(Image.open(files("elpv_dataset") / "data" / "images" / "cell0001.png"))
    clean = save(Image.fromarray(cell), Path("clean.png"))
    cell[150, 100:140] -= 20
    assert len(set(copies_among([clean, save(Image.fromarray(cell), Path("faint.png"))]))) == 2
