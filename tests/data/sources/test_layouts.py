"""Folders as tools and well-known downloads lay them out. Listing decodes nothing, so the files
hold only their own names."""

import json
import logging
import re
import shlex
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stackfold.data.sources import class_folders, list_labelled
from stackfold.data.sources.readings import choose
from stackfold.errors import StackfoldError
from stackfold.settings.data import DataSettings

ROOT = Path("set")
IMAGES = range(24)
UNSPLIT = [""] * 24
TWO_WAY = ["train"] * 16 + ["test"] * 8
THREE_WAY = ["train"] * 16 + ["validation"] * 4 + ["test"] * 4


def fields(i):
    return {
        "i": i,
        "label": ("cat", "dog")[i % 2],
        "number": i % 2,
        "other": 1 - i % 2,
        "two": TWO_WAY[i],
        "three": THREE_WAY[i],
        "is_test": i >= 16,
        "half": 1 + i // 12,
        "group": i // 4,
        "own_group": f"{i // 4}{i % 2}",
        "place": ("indoor", "outdoor")[i // 12],
        "variant": ("color", "grayscale")[i // 12],
    }


def write(name, text):
    path = ROOT / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as file:
        file.write(text)


def put(pattern, images=IMAGES):
    for i in images:
        write(pattern.format(**fields(i)), f"image {i}")


def table(name, header, row, images=IMAGES):
    """Each image's row goes to the table that `name` gives for it."""
    for i in images:
        path = name.format(**fields(i))
        first = f"{header}\n" if header and not (ROOT / path).exists() else ""
        write(path, f"{first}{row.format(**fields(i))}\n")


def read(data=ROOT, **settings):
    """The rows that are in use, by the number of their image."""
    rows = list_labelled(DataSettings(data=str(data), **settings), Path("cache"))
    used = [row for row in rows if row.label and not row.skipped]
    return dict(sorted((int(row.path.read_text().split()[1]), row) for row in used))


def check(rows, splits=UNSPLIT, classes=("cat", "dog")):
    expected = {i: (classes[i % 2], split) for i, split in enumerate(splits)}
    assert {i: (row.label, row.split) for i, row in rows.items()} == expected


def refusal(data=ROOT, **settings):
    with pytest.raises(StackfoldError) as caught:
        read(data, **settings)
    return str(caught.value)


def choices(message):
    """The classes that each option in a refusal leads to."""
    found = []
    for flag, value in (shlex.split(o) for o in re.findall(r'\n  (--\S+ "[^"]+"):', message)):
        rows = read(**{flag[2:].replace("-", "_"): value})
        found.append(sorted({row.label for row in rows.values()}))
    return found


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
        ("{label}/{i}_{place}.jpg", UNSPLIT),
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
        (["{place}/{label}.{i}.jpg"], [["indoor", "outdoor"], ["cat", "dog"]]),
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


@pytest.mark.parametrize(
    ("images", "tables", "splits"),
    [
        (
            "part_{half}/{i}.jpg",
            [("meta.csv", "lesion_id,image_id,dx", "L{group},{i},{label}")],
            UNSPLIT,
        ),
        (
            "{three}/{i}.jpg",
            [("{three}/_classes.csv", "filename, cat, dog", "{i}.jpg, {other}, {number}")],
            THREE_WAY,
        ),
        (
            "{two}/{i}.jpg",
            [("{two}/metadata.jsonl", "", '{{"file_name": "{i}.jpg", "label": "{label}"}}')],
            TWO_WAY,
        ),
        ("images/{i}.jpg", [("lists/{three}.txt", "", "images/{i}.jpg {label}")], THREE_WAY),
        ("{two}_images/{i}.jpg", [("labels.csv", "id,kind", "{i},{label}")], TWO_WAY),
        ("img/{i}.jpg", [("l.csv", "fname,label,is_test", "{i}.jpg,{label},{is_test}")], TWO_WAY),
        (
            "patient{group}/study1/{i}.jpg",
            [("l.csv", "Path,label", "X/patient{group}/study1/{i}.jpg,{label}")],
            UNSPLIT,
        ),
        ("{i}_{place}.jpg", [("l.csv", "image,label", "{i}_{place},{label}")], UNSPLIT),
        # Food-101, Oxford Pets and Caffe: the folders or the names have the classes in words.
        ("images/{label}/{i}.jpg", [("meta/{two}.txt", "", "{label}/{i}")], TWO_WAY),
        (
            "images/{label}_{i}.jpg",
            [
                ("a/list.txt", "#Image CLASS-ID", "{label}_{i} {number} 1 7"),
                ("a/{two}.txt", "", "{label}_{i} {number} 1 7"),
            ],
            TWO_WAY,
        ),
        ("{label}/{i}.jpg", [("{two}.txt", "", "{label}/{i}.jpg {number}")], TWO_WAY),
        # CUB
        (
            "images/{label}/b{i}.jpg",
            [
                ("images.txt", "", "{i} {label}/b{i}.jpg"),
                ("train_test_split.txt", "", "{i} {is_test:d}"),
            ],
            TWO_WAY,
        ),
    ],
)
def test_tables_in_the_folder(images, tables, splits):
    put(images)
    for arguments in tables:
        table(*arguments)
    table("sample_submission.csv", "id,label", "{i},{place}")
    check(read(), splits)


def test_a_table_labels_the_split_that_the_folders_do_not():
    put("train/{label}/images/{i}.jpg", range(16))
    table("train/{label}/boxes.txt", "", "{i}.jpg\t{group}\t0\t63\t63", range(16))
    put("{three}/images/{i}.jpg", range(16, 24))
    table("validation/annotations.txt", "", "{i}.jpg\t{label}\t0\t32\t44\t62", range(16, 20))
    check(read(), THREE_WAY[:20])


def test_a_lists_numbers_take_the_names_of_the_class_folders():
    put("train/{label}/{i}.jpg", range(16))
    put("test/{i}.jpg", range(16, 24))
    table("{two}.txt", "", "{i}.jpg {number}")
    check(read(), TWO_WAY)


def test_the_same_names_in_two_splits_are_told_apart_by_their_table():
    for i in IMAGES:
        write(f"{TWO_WAY[i]}/{i % 16}.jpg", f"image {i}")
        table("{two}.csv", "id,label", str(i % 16) + ",{label}", [i])
    check(read(), TWO_WAY)
    check(read(ROOT / "train.csv"), [""] * 16)


@pytest.mark.parametrize(
    ("name", "header", "row"),
    [
        ("notes.txt", "Taken in May, by hand", '{i}.jpg is "blurred, a bit'),
        ("notes.csv", "date,weather", "{i},{place}"),
        ("metadata.csv", "file,photographer", "{i}.jpg,{place}"),
        ("metadata.csv", "file,sharp,valid", "{i}.jpg,{is_test},1"),
        ("metadata.csv", "file,class,category", "{i}.jpg,{label},{place}"),
        ("labels.csv", "image,label", "{label}/{i}.jpg,{number}"),
        ("labels.csv", "image,label,confidence,p_cat", "{i}.jpg,{place},1,1"),
        ("{label}/{i}.txt", "", "0 0.5 0.5 0.1 0.1"),
        ("test_results.csv", "image,score", "{i}.jpg,0.{i}"),
        ("empty.csv", "", ""),
        ("broken.xlsx", "", "?"),
    ],
)
def test_a_stray_table_does_not_change_class_folders(name, header, row):
    put("{label}/{i}.jpg")
    table(name, header, row, range(20))
    check(read())


def test_a_run_inside_the_data_is_no_table_of_it():
    put("{label}/{i}.jpg")
    table("runs/a/samples.csv", "id,label,split", "{label}/{i}.jpg,{label},{two}")
    write("runs/a/excluded.csv", "id,reason\n")
    check(read())


def test_a_table_adds_its_columns_to_class_folders():
    put("{label}/{i}.jpg")
    table("metadata.csv", "file,patient,site", "{i}.jpg,P{group},{place}")
    assert read()[5].columns == {"patient": "P1", "site": "indoor"}
    assert read(group="patient")[5].group == "P1"
    assert "Did you mean 'patient'" in refusal(group="patients")


def test_a_table_that_contradicts_the_folders_is_a_choice():
    put("{place}/{i}.jpg")
    table("labels.csv", "image,label", "{i}.jpg,{label}")
    table("data.txt", "", "{i}.jpg {group}")
    assert choices(refusal()) == [["indoor", "outdoor"], ["cat", "dog"], list("012345")]


def test_a_faulty_table_is_not_passed_over_for_folders_of_patients():
    put("patient{group}/{i}.jpg")
    table("labels.csv", "image,cat,dog", "{i}.jpg,1,{number}")
    assert "several labels" in refusal()


def test_a_faulty_test_table_is_not_dropped():
    put("images/{i}.jpg")
    table("{two}.csv", "image,label", "{i}.jpg,{label}")
    write("test.csv", "23.jpg,dog,large\n")
    assert "test.csv, line 10" in refusal()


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
    assert re.findall(r'--split-from "(.+)":', refusal()) == ["folders", "l.csv"]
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


def test_a_list_of_ids_keeps_labels_of_several_words():
    put("{i}.jpg")
    table("l.txt", "", "{i} big {label}")
    check(read(ROOT / "l.txt"), classes=("big cat", "big dog"))


def test_an_unclear_label_column_is_not_passed_over_for_folders_of_patients():
    put("patient{group}/{i}.jpg")
    table("l.csv", "image,kind,age", "{i}.jpg,{label},4{half}")
    assert "--label-column" in refusal()
    assert "Did you mean 'kind'" in refusal(label_column="kinds")
    check(read(label_column="kind"))


def test_a_table_that_may_have_other_labels_is_pointed_out(caplog):
    put("{place}/{i}.jpg")
    table("l.csv", "image,finding", "{i}.jpg,{label}")
    with caplog.at_level(logging.INFO):
        read()
    assert choices(caplog.text) == [["cat", "dog"]]


def test_a_training_set_of_one_class_can_be_pooled(caplog):
    put("train/cat/{i}.jpg", range(0, 12, 2))
    put("test/{label}/{i}.jpg", [*range(1, 12, 2), *range(12, 24)])
    read()
    assert "--split-from none" in caplog.text
    check(read(split_from="none"))


def test_one_line_says_how_the_data_was_read(caplog):
    put("{two}/{label}/{i}.jpg")
    with caplog.at_level(logging.INFO):
        read(exclude="0.jpg")
    assert caplog.messages == [
        "Read 23 images in 2 classes (cat, dog) from folders such as test/cat/; split from the "
        "folders (15 train, 8 test); left out 1 (matches the exclude pattern 0.jpg)."
    ]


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
    if header in ("test_result", "valid") and labels[0] != "label":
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
    "cell",
    [
        "/data/upload/1/{i}.jpg",
        "/data/upload/1/0a1b2c3d-{i}.jpg",
        "/data/local-files/?d=my%20photos/{label}/{i}.jpg",
        "https://example.org/x/{i}.jpg?expires=1",
        "C:\\Users\\me\\{label}\\{i}.JPG",
        "{i}",
        "{i}.0",
    ],
)
def test_images_are_found_by_the_ends_of_their_paths(cell):
    put("my photos/{label}/{i}.jpg")
    table("export.csv", "annotator,choice,id,image", "1,{label},7{i}," + cell)
    check(read(ROOT / "export.csv"))


def test_a_name_that_fits_two_files_is_refused_unless_they_are_equal():
    put("a/{i}.jpg")
    put("b/{i}.jpg")
    table("l.csv", "image,label", "{i}.jpg,{label}")
    check(read(ROOT / "l.csv"))
    write("b/3.jpg", " retouched")
    assert "'3.jpg' could be a/3.jpg, b/3.jpg" in refusal(ROOT / "l.csv")
    check(read(ROOT / "l.csv", exclude="b/"))


def test_a_missing_file_is_not_replaced_by_its_namesake():
    put("{label}/{i}.jpg")
    table("l.csv", "image,label", "/srv/{label}/{i}.jpg,{label}")
    write("l.csv", "/srv/cat/1.jpg,cat\n")
    assert not list_labelled(DataSettings(data=str(ROOT / "l.csv")), Path())[-1].digest


def test_advice_is_not_what_was_already_done():
    put("photos/{i}.jpg")
    write("lists/l.jsonl", json.dumps({"image": "x.jpg", "label": "cat"}))
    assert "Pass --images" in refusal(ROOT / "lists/l.jsonl")
    assert "--images" not in refusal(ROOT / "lists/l.jsonl", images=str(ROOT / "photos"))


@given(
    order=st.permutations(["{two}", "{label}", "patient{group}", "{variant}", "files"]),
    left_out=st.sets(st.sampled_from(["patient{group}", "{variant}", "files"])),
)
def test_the_order_of_the_levels_does_not_matter(order, left_out):
    pattern = "/".join([*(level for level in order if level not in left_out), "{i}.jpg"])
    facts = [fields(i) | {"two": ("train", "test")[i // 2 % 2]} for i in IMAGES]
    images = {pattern.format(**fact): Path() for fact in facts}
    rows = choose(class_folders.propose(images, None), None, "set").rows
    assert [(row.label, row.split) for row in rows] == [(f["label"], f["two"]) for f in facts]
