"""The user's own split, in tables, columns and file names."""

import logging
import re

import pytest
from layout_samples import (
    IMAGES,
    ROOT,
    THREE_WAY,
    TWO_WAY,
    UNSPLIT,
    check,
    put,
    read,
    refusal,
    table,
)


def test_several_splits_are_a_choice():
    put("{label}/{i}.jpg")
    table("{two}1.txt", "", "{label}/{i}.jpg")
    for i in IMAGES:
        table(TWO_WAY[-1 - i] + "2.txt", "", "{label}/{i}.jpg", [i])
    assert '--split-from "train2.txt"' in refusal()
    check(read(split_from="train2.txt"), TWO_WAY[::-1])
    check(read(split_from="none"))


def test_a_table_with_another_split_than_the_folders_is_a_choice():
    put("{two}/{label}/{i}.jpg")
    for i in IMAGES:
        table("l.csv", "image,split", "{i}.jpg," + TWO_WAY[-1 - i], [i])
    assert re.findall(r'--split-from "(.+)":', refusal()) == ["split", "folders"]
    check(read(split_from="folders"), TWO_WAY)
    check(read(split_from="l.csv"), TWO_WAY[::-1])


@pytest.mark.parametrize(
    ("pattern", "data", "n_listed"),
    [
        ("{two}/{i}.jpg", "l.csv", 24),
        ("{two}/{i}.jpg", ".", 24),
        ("{two}/{label}/{i}.jpg", ".", 16),
        ("{two}/{label}/{i}.jpg", ".", 24),
    ],
)
def test_a_validation_column_leaves_the_test_folder_the_test_set(pattern, data, n_listed):
    put(pattern)
    for i in range(n_listed):
        table("l.csv", "image,label,is_valid", "{i}.jpg,{label}," + str(i < 4), [i])
    check(read(ROOT / data), ["validation"] * 4 + TWO_WAY[4:])
    check(read(ROOT / data, split_from="folders"), TWO_WAY)


def test_a_lone_list_of_test_images():
    put("{label}/{i}.jpg")
    table("testing_list.txt", "", "{label}/{i}.jpg", range(16, 24))
    check(read(), [""] * 16 + ["test"] * 8)


@pytest.mark.parametrize("header", ["", "image label split"])
def test_a_list_with_a_split(header):
    put("{i}.jpg")
    table("l.txt", header, "{i}.jpg {label} {two}")
    check(read(ROOT / "l.txt"), TWO_WAY)


def test_a_training_set_of_one_class_can_be_pooled(caplog):
    put("train/cat/{i}.jpg", range(0, 12, 2))
    put("test/{label}/{i}.jpg", [*range(1, 12, 2), *range(12, 24)])
    read()
    assert "--split-from none" in caplog.text
    check(read(split_from="none"))


@pytest.mark.parametrize(
    ("header", "cells", "splits"),
    [
        ("is_valid", ["False"] * 16 + ["True"] * 8, ["train"] * 16 + ["validation"] * 8),
        ("is_training_image", [1] * 16 + [0] * 8, TWO_WAY),
        ("Held out", [""] * 16 + ["yes"] * 8, TWO_WAY),
        ("is_val,is_test", ["0,0"] * 16 + ["1,0"] * 4 + ["0,1"] * 4, THREE_WAY),
        ("is_test_patient", ["N"] * 16 + ["Y"] * 8, TWO_WAY),
        ("for testing only", [""] * 16 + ["x"] * 8, TWO_WAY),
        ("subset", ["tr"] * 16 + ["te"] * 8, TWO_WAY),
        ("fold", TWO_WAY, TWO_WAY),
        ("split", [1] * 16 + [0] * 8, TWO_WAY),
        ("partition", [0] * 16 + [1] * 4 + [2] * 4, THREE_WAY),
        ("Phase", THREE_WAY, THREE_WAY),
        ("Usage", ["Training"] * 16 + ["PublicTest"] * 4 + ["PrivateTest"] * 4, TWO_WAY),
        ("role", [""] * 16 + ["test"] * 8, [""] * 16 + ["test"] * 8),
        ("test_result", [0] * 16 + [1] * 8, UNSPLIT),
        ("valid", [1] * 23 + [0], UNSPLIT),
        ("set", ["a", "b"] * 12, UNSPLIT),
    ],
)
@pytest.mark.parametrize("labels", [("label", "{label}"), ("cat,dog", "{other},{number}")])
def test_the_users_split_in_any_column(header, cells, splits, labels):
    put("{i}.jpg")
    for i, cell in enumerate(cells):
        table("l.csv", f"image,{labels[0]},{header}", f"{{i}}.jpg,{labels[1]},{cell}", [i])
    if header == "test_result" and labels[0] != "label":
        assert "several labels" in refusal(ROOT / "l.csv")
    else:
        check(read(ROOT / "l.csv"), splits)


def test_a_split_in_doubt_is_asked_about(caplog):
    put("{i}.jpg")
    table("even.csv", "image,label,split", "{i}.jpg,{label},{half}")
    assert '--split-from "split=' in refusal(ROOT / "even.csv")
    check(read(ROOT / "even.csv", split_from="split=2"), ["train"] * 12 + ["test"] * 12)
    check(read(ROOT / "even.csv", split_from="none"))
    table("odd.csv", "image,label,later", "{i}.jpg,{label},{is_test}")
    with caplog.at_level(logging.INFO):
        check(read(ROOT / "odd.csv"))
    assert '--split-from "later=True"' in caplog.text
    check(read(ROOT / "odd.csv", split_from="later=True"), TWO_WAY)


@pytest.mark.parametrize(
    ("header", "cells"), [("set", "AB"), ("is_test", "ft"), ("Teil", ("Training", "Probe"))]
)
def test_a_split_in_unknown_words_is_pointed_out(header, cells, caplog):
    put("{i}.jpg")
    for i in IMAGES:
        table("l.csv", f"image,label,{header}", "{i}.jpg,{label}," + cells[i >= 16], [i])
    with caplog.at_level(logging.INFO):
        read(ROOT / "l.csv")
    check(
        read(ROOT / "l.csv", split_from=re.search('--split-from "(.+)"', caplog.text)[1]), TWO_WAY
    )


def test_a_class_called_train_is_no_split():
    put("{i}.jpg")
    table("l.csv", "image,car,train", "{i}.jpg,{other},{number}")
    check(read(ROOT / "l.csv"), classes=("car", "train"))


@pytest.mark.parametrize(
    ("pattern", "splits"),
    [
        ("{label}/{two}_{i}.jpg", TWO_WAY),
        ("{label}/{i}-{three}.jpg", THREE_WAY),
        ("{label}/{two}_{label}_{i}.jpg", TWO_WAY),
        ("{label}/pets_{two}{i}.jpg", TWO_WAY),
        ("{label}/{two}_img_{i}.jpg", TWO_WAY),
        ("{two}_{i}_{label}.jpg", TWO_WAY),
    ],
)
def test_a_split_in_the_file_names(pattern, splits):
    put(pattern)
    check(read(), splits)
    check(read(split_from="none"))
    table("l.csv", "image,label", pattern + ",{label}")
    check(read(ROOT / "l.csv"), splits)
    check(read(ROOT / "l.csv", split_from="names"), splits)


@pytest.mark.parametrize("name", ["{two}_{i}.jpg", "{two}_CLASS_{i}.jpg"])
def test_a_split_in_the_names_of_a_class_called_train(name):
    for i in IMAGES:
        put(f"CLASS/{name}".replace("CLASS", ("car", "train")[i % 2]), [i])
    check(read(), TWO_WAY, ("car", "train"))


@pytest.mark.parametrize(
    ("usual", "marked", "split", "is_pointed_out"),
    [
        ("{i}", "test_{i}", "test", False),
        ("IMG_{i}", "IMG_{i}_test", "test", False),
        ("control_{i}", "test_{i}", "", True),
        ("train_station_{i}", "test_tube_{i}", "", True),
        ("beaker_{i}", "test_tube_{i}", "", True),
    ],
)
def test_names_that_may_mark_the_test_images(usual, marked, split, is_pointed_out, caplog):
    put(f"{{label}}/{usual}_1.jpg", range(16))
    put(f"{{label}}/{marked}_1.jpg", range(16, 24))
    with caplog.at_level(logging.INFO):
        check(read(), [""] * 16 + [split] * 8)
    assert ("--split-from names" in caplog.text) == is_pointed_out


def test_a_stray_name_is_no_split():
    put("{label}/{i}.jpg", range(23))
    put("{label}/test.jpg", [23])
    check(read())


def test_split_folders_come_before_the_names(caplog):
    for i in IMAGES:
        put("{two}/{label}/" + TWO_WAY[-1 - i] + "_{i}.jpg", [i])
    with caplog.at_level(logging.INFO):
        check(read(), TWO_WAY)
    assert "--split-from names" in caplog.text
    check(read(split_from="names"), TWO_WAY[::-1])


def test_names_without_a_split_cannot_give_one():
    put("{label}/{i}.jpg")
    assert "finds no split" in refusal(split_from="names")
