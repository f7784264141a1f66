"""Classes in folders and in file names, as tools and well-known downloads lay them out."""

import logging
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from layout_samples import (
    IMAGES,
    ROOT,
    THREE_WAY,
    TWO_WAY,
    UNSPLIT,
    check,
    choices,
    fields,
    put,
    read,
    refusal,
    write,
)

from stackfold.data.sources import list_labelled
from stackfold.settings.data import DataSettings


@pytest.mark.parametrize(
    ("pattern", "splits"),
    [
        ("{label}/{i}.jpg", UNSPLIT),
        ("pets/pets/{label}/{i}.jpg", UNSPLIT),
        ("test/{label}/{i}.jpg", UNSPLIT),
        ("{label}/images/{i}.jpg", UNSPLIT),
        ("{label}/unsorted/{i}.jpg", UNSPLIT),
        ("{label}/clip{own_group}/{i}.jpg", UNSPLIT),
        ("{label}/clip{group}/{i}.jpg", UNSPLIT),
        ("{label}/{group}/{i}.jpg", UNSPLIT),
        ("{label}/{code}/{i}.jpg", UNSPLIT),
        ("{label}/{variant}/{i}.jpg", UNSPLIT),
        ("{label}/{label}_{place}/{i}.jpg", UNSPLIT),
        ("P{group}/{label}/{i}.jpg", UNSPLIT),
        ("patient_{own_group}/{label}/{i}.jpg", UNSPLIT),
        ("TCGA-{place}{i}-2803/{label}/{i}.jpg", UNSPLIT),
        ("102{group}/{label}/{i}.jpg", UNSPLIT),
        ("{variant}/{label}/{i}.jpg", UNSPLIT),
        ("part_{half}/{label}/{i}.jpg", UNSPLIT),
        ("{three}/{label}/{i}.jpg", THREE_WAY),
        ("{label}/{three}/{i}.jpg", THREE_WAY),
        ("seg_{two}/seg_{two}/{label}/{i}.jpg", TWO_WAY),
        ("{two}/Photos of {two}/{label}/{i}.jpg", TWO_WAY),
        ("{two}/images/{label}/{i}.jpg", TWO_WAY),
        ("{two}/case{group}/{label}/{i}.jpg", TWO_WAY),
        ("case{group}/{two}/{label}/{i}.jpg", TWO_WAY),
        ("case{group}/{label}_{i}.jpg", UNSPLIT),
        ("{variant}/{two}/{label}/{i}.jpg", TWO_WAY),
        ("{label}/{two}/clip{group}/{i}.jpg", TWO_WAY),
        ("test/pets/{two}/{label}/{i}.jpg", TWO_WAY),
        ("{label}.{i}.jpg", UNSPLIT),
        ("photos/{label} ({i}).jpg", UNSPLIT),
        ("images/img_{label}_{i}.jpg", UNSPLIT),
        ("IMG_{i}_{label}.jpg", UNSPLIT),
        ("batch_{half}/{label}{i}.jpg", UNSPLIT),
        ("{two}/{label}.{i}.jpg", TWO_WAY),
        ("{label}/{label}.{i}.jpg", UNSPLIT),
        ("{label}/{place}_{i}.jpg", UNSPLIT),
        ("{two}_{label}_{i}.jpg", TWO_WAY),
        ("{label}-{three}-{i}.jpg", THREE_WAY),
    ],
)
def test_classes_and_splits_at_any_level(pattern, splits):
    put(pattern)
    check(read(), splits)


@pytest.mark.parametrize("pattern", ["{number}/{group}/{i}.jpg", "88{group}/{number}/{i}.jpg"])
def test_numbered_classes_are_fewer_than_numbered_groups(pattern):
    put(pattern)
    check(read(), classes="01")


@pytest.mark.parametrize(
    "unlabelled",
    [
        "no_label",
        "Unlabeled/may",
        "unsorted",
        "images",
        "seg_pred/seg_pred",
        ".",
        "not_yet_labeled",
        "unlabelled photos 2024",
    ],
)
def test_unlabelled_images_beside_the_classes_are_set_aside(unlabelled):
    put("{label}/{i}.jpg", range(16))
    put(unlabelled + "/{i}.jpg", range(16, 24))
    check(read(), [""] * 16)
    rows = list_labelled(DataSettings(data=str(ROOT)), Path())
    assert sum(bool(row.skipped) for row in rows) == 8


@pytest.mark.parametrize(
    ("labelled", "unlabelled"),
    [
        ("train/{label}.{i}.jpg", "test1/{i}.jpg"),
        ("train/train/{label}.{i}.jpg", "test/test/test_{i}.jpg"),
        ("train/{label}/images/{i}.jpg", "{three}/images/{i}.jpg"),
        ("train/{label}/{i}.jpg", "test/unknown/{i}.jpg"),
        ("train/{label}/{i}.jpg", "to_predict/{i}.jpg"),
        ("data/{label}/{i}.jpg", "test/{i}.jpg"),
    ],
)
def test_an_unlabelled_split_is_no_class(labelled, unlabelled):
    put(labelled, range(16))
    put(unlabelled, range(16, 24))
    check(read(), ["train"] * 16)


def test_splits_among_the_classes():
    for i in IMAGES:
        label = ("car", "train")[i % 2]
        folder = {"train": label, "validation": f"val/{label}", "test": "test"}[THREE_WAY[i]]
        put(folder + "/{i}.jpg", [i])
    check(read(), THREE_WAY[:20], ("car", "train"))


def test_a_folder_beside_the_splits_is_left_out():
    put("{two}/{label}/{i}.jpg")
    put("set/{two}/{label}/{i}.jpg")
    assert {row.id.split("/")[0] for row in read().values()} == {"train", "test"}


@pytest.mark.parametrize(
    ("used", "other"),
    [
        ("cells/{label}/{i}.jpg", "cells/cells/{label}/{i}.jpg"),
        ("{label}/{i}.jpg", "pets/{label}/{i}.jpg"),
        ("labelled/{label}/{i}.jpg", "pool/{i}.jpg"),
    ],
)
def test_a_second_copy_or_a_pool_of_images_is_no_class(used, other):
    put(used, range(16))
    put(other)
    check(read(), [""] * 16)


def test_a_test_set_named_after_the_set_beside_it():
    put("pets/{label}/{i}.jpg", range(16))
    put("pets-test-set/{label}/{i}.jpg", range(16, 24))
    check(read(), TWO_WAY)


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (["{place}/{label}/{i}.jpg"], [["indoor", "outdoor"], ["cat", "dog"]]),
        (["{label}/{i}.jpg", "test/{i}.jpg"], [["cat", "dog"], ["cat", "dog", "test"]]),
        (["{label}/{i}.jpg", "test1/{i}.jpg"], [["cat", "dog"], ["cat", "dog", "test1"]]),
        (["{label}/{i}.jpg", "all/{i}.jpg"], [["cat", "dog"], ["all", "cat", "dog"]]),
        (["train/{label}/{i}.jpg", "car/{i}.jpg"], [["cat", "dog"], ["car", "train"]]),
        (["train/{label}.{i}.jpg", "new/{i}.jpg"], [["new", "train"], ["cat", "dog"]]),
        (["data/{label}/{i}.jpg", "{number}/{i}.jpg"], [["cat", "dog"], ["0", "1", "data"]]),
    ],
)
def test_two_readings_stop_the_run_and_each_option_picks_one(patterns, expected):
    for n, pattern in enumerate(patterns):
        put(pattern, IMAGES[n * 12 :][: 24 // len(patterns)])
    assert choices(refusal()) == expected


def test_variants_of_the_same_images_are_a_choice():
    for i in IMAGES:
        write("{variant}/{label}/leaf{}.jpg".format(i % 12, **fields(i)), f"image {i}")
    message = refusal()
    assert "color, grayscale" in message
    assert choices(message) == [["cat", "dog"]] * 3
    assert list(read(exclude="grayscale/")) == list(range(12))


@pytest.mark.parametrize("pattern", ["images_part_{half}/{i}.jpg", "{number}_{i}.jpg"])
def test_an_unlikely_reading_is_only_offered(pattern):
    put(pattern)
    message = refusal()
    assert "no class folders" in message
    assert [len(classes) for classes in choices(message)] == [2]


def test_a_folder_that_sounds_unlabelled_can_be_a_class():
    put("label/{i}.jpg", range(12))
    put("no_label/{i}.jpg", range(12, 24))
    assert {r.label for r in read(labels_from="folders:no_label").values()} == {"label", "no_label"}
    assert '--labels-from "folders:label"' in refusal(labels_from="folders:bottle")


def test_one_line_says_how_the_data_was_read(caplog):
    put("{two}/{label}/{i}.jpg")
    with caplog.at_level(logging.INFO):
        read(exclude="0.jpg")
    assert caplog.messages == [
        "Read 23 images in 2 classes (cat, dog) from folders such as test/cat/; split from the "
        "folders (15 train, 8 test); left out 1 (matches the exclude pattern 0.jpg)."
    ]


@settings(max_examples=30)
@given(
    order=st.permutations(["{two}", "{label}", "patient{group}", "{variant}", "files"]),
    left_out=st.sets(st.sampled_from(["patient{group}", "{variant}", "files"])),
)
def test_the_order_of_the_levels_does_not_matter(order, left_out):
    shutil.rmtree(ROOT, ignore_errors=True)
    pattern = "/".join([*(level for level in order if level not in left_out), "{i}.jpg"])
    splits = [("train", "test")[i // 2 % 2] for i in IMAGES]
    for i in IMAGES:
        put(pattern.replace("{two}", splits[i]), [i])
    check(read(), splits)


@pytest.mark.parametrize(
    ("pattern", "splits"),
    [
        ("{two}_{label}/{i}.jpg", TWO_WAY),
        ("pets/{label}-{three}/{i}.jpg", THREE_WAY),
        ("{two} {label}/{label}.{i}.jpg", TWO_WAY),
        ("{two}_{label}/images/{i}.jpg", TWO_WAY),
        ("{two}_site{number}{half}/{label}/{i}.jpg", TWO_WAY),
        ("{two}_{group}/{label}.{i}.jpg", TWO_WAY),
    ],
)
def test_a_split_and_a_class_in_one_folder_name(pattern, splits):
    put(pattern)
    check(read(), splits)


@pytest.mark.parametrize("pattern", ["{split}_{name}", "{name}_{split}"])
@pytest.mark.parametrize("classes", [("car", "train"), ("left", "right"), ("big cat", "tube")])
def test_joint_folder_names_with_any_classes(pattern, classes):
    for i in IMAGES:
        put(pattern.format(split=TWO_WAY[i], name=classes[i % 2]) + "/{i}.jpg", [i])
    check(read(), TWO_WAY, classes)


@pytest.mark.parametrize(("other", "splits"), [("extra", TWO_WAY[:20]), ("test", TWO_WAY[:16])])
def test_joint_folder_names_beside_unlabelled_images(other, splits):
    put("{two}_{label}/{i}.jpg", range(len(splits)))
    put(other + "/{i}.jpg", range(20, 24))
    check(read(), splits)


@pytest.mark.parametrize("n_others", [6, 60])
@pytest.mark.parametrize(
    ("labelled", "other"),
    [
        ("labelled/{label}.{i}.jpg", "rest/{}.jpg"),
        ("Annotated images/IMG_{i}_{label}.jpg", "new/IMG_{}.jpg"),
        ("may/{label}_{i}.jpg", "todo/DSC{}.jpg"),
        ("train/{label}.{i}.jpg", "rest/{}.jpg"),
    ],
)
def test_labelled_names_beside_other_images_are_a_choice(labelled, other, n_others):
    put(labelled)
    for i in range(100, 100 + n_others):
        write(other.format(i), f"image {i}")
    folders = sorted(pattern.split("/")[0] for pattern in (labelled, other))
    assert choices(refusal()) == [folders, ["cat", "dog"]]


def test_a_class_called_train_may_have_kinds_in_its_names():
    put("train/{label}_{i}.jpg", range(8))
    put("{place}/{i}.jpg", range(8, 24))
    assert {row.label for row in read().values()} == {"train", "indoor", "outdoor"}


def test_labelled_names_beside_unlabelled_images():
    put("labelled/{label}.{i}.jpg", range(16))
    put("unlabelled/{i}.jpg", range(16, 24))
    check(read(), [""] * 16)


@pytest.mark.parametrize(
    "patterns",
    [
        ("pets/{label}.{i}.jpg", "other/{i}.jpg"),
        ("misc/{label}_{i}.jpg", "left/{i}.jpg"),
        ("labelled/{i}.jpg", "rest/{i}.jpg"),
        ("car/car_{i}.jpg", "train/train_{i}.jpg"),
        ("control/control_{i}.jpg", "test/test_{i}.jpg"),
        ("lab/test_tube_{i}.jpg", "rail/train_{i}.jpg"),
        ("train_station/{i}.jpg", "train_track/{i}.jpg"),
    ],
)
def test_ordinary_class_folders_need_no_option(patterns, caplog):
    put(patterns[0], range(12))
    put(patterns[1], range(12, 24))
    with caplog.at_level(logging.INFO):
        found = [(row.label, row.split) for row in read().values()]
    assert found == [(patterns[i // 12].split("/")[0], "") for i in IMAGES]
    assert len(caplog.messages) == 1
