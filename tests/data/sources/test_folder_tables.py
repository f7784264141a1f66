"""Tables and lists that lie among the images."""

import pytest
from layout_samples import (
    IMAGES,
    ROOT,
    THREE_WAY,
    TWO_WAY,
    UNSPLIT,
    check,
    choices,
    put,
    read,
    refusal,
    table,
    write,
)

from stackfold.data.sources import list_labelled
from stackfold.settings.data import DataSettings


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
        ("{two}/{group}/{i}.jpg", [("l.csv", "image,label", "{i},{label}")], TWO_WAY),
        ("{i}.jpg", [("l.csv", "image,cat,dog,site", "{i},{other},{number},{place}")], UNSPLIT),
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
        (
            "{i}.jpg",
            [
                ("train.csv", "image,label", "{i},{label}", range(16)),
                ("test.csv", "file,Class", "{i},{label}", range(16, 24)),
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


def test_one_hot_columns_label_a_flat_test_folder():
    put("train/{label}/{i}.jpg", range(16))
    put("test/{i}.jpg", range(16, 24))
    table("answers.csv", "image,cat,dog", "{i},{other},{number}", range(16, 24))
    check(read(), TWO_WAY)


def test_a_picture_in_two_class_folders_has_both_labels_beside_a_table():
    put("{label}/{i}.jpg")
    put("wet/{i}.jpg", range(6))
    table("l.csv", "image,light", "{label}/{i}.jpg,{place}")
    rows = list_labelled(DataSettings(data=str(ROOT), task="multilabel"), ROOT)
    assert sorted(row.label for row in rows if "wet" in row.label) == sorted(
        ["cat|wet", "dog|wet"] * 3
    )


def test_a_table_of_images_beside_unlabelled_ones():
    put("images/{i}.jpg", range(16))
    put("unlabelled/{i}.jpg", range(16, 24))
    table("l.csv", "image,label", "{i},{label}", range(16))
    check(read(), [""] * 16)


def test_a_one_hot_column_called_train_does_not_split_class_folders():
    for i in IMAGES:
        put(("car", "train")[i % 2] + "/{i}.jpg", [i])
    table("l.csv", "image,car,train", "{i},{other},{number}")
    check(read(), classes=("car", "train"))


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
        ("metadata.csv", "file,sharp,dark", "{i}.jpg,{is_test},{number}"),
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
    assert read()[5].fields.items() >= {("patient", "P1"), ("site", "indoor")}
    assert read(group="patient")[5].group == "P1"
    assert "Did you mean 'patient'" in refusal(group="patients")


def test_a_table_that_contradicts_the_folders_is_a_choice():
    put("{place}/{i}.jpg")
    table("labels.csv", "image,label", "{i}.jpg,{label}")
    table("data.txt", "", "{i}.jpg {group}")
    assert choices(refusal()) == [["indoor", "outdoor"], ["cat", "dog"], list("012345")]


def test_a_faulty_table_is_not_passed_over_for_folders_of_patients():
    put("patient{group}/{i}.jpg")
    table("labels.csv", "image,cat,dog", "{i}.jpg,1,{number}", range(20))
    table("labels.csv", "image,cat,dog", "{i}.jpg,0,1", range(20, 24))
    assert {row.label for row in read().values()} == {"cat", "cat|dog", "dog"}
    (ROOT / "labels.csv").unlink()
    table("labels.csv", "image,cat,dog,sharp", "{i}.jpg,{other},{number},1")
    assert "several labels" in refusal()


def test_a_faulty_test_table_is_not_dropped():
    put("images/{i}.jpg")
    table("{two}.csv", "image,label", "{i}.jpg,{label}")
    write("test.csv", "23.jpg,dog,large\n")
    assert "test.csv, line 10" in refusal()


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


@pytest.mark.parametrize("data", [ROOT, ROOT / "labels.txt"])
@pytest.mark.parametrize(
    ("images", "line", "splits", "classes"),
    [
        ("{i}.jpg", "{label} {i}.jpg", UNSPLIT, ("cat", "dog")),
        ("{i}.jpg", "{number} {i}.jpg", UNSPLIT, "01"),
        ("x{i}.jpg", "{label} x{i}", UNSPLIT, ("cat", "dog")),
        ("all/{i}.jpg", "{label}  all/{i}.jpg", UNSPLIT, ("cat", "dog")),
        ("all/{i}.jpg", "{label} /srv/my photos/{i}.jpg", UNSPLIT, ("cat", "dog")),
        ("photo {i}.jpg", 'big {label} "photo {i}.jpg"', UNSPLIT, ("big cat", "big dog")),
        ("{i}.jpg", "{label} {i}.jpg {two}", TWO_WAY, ("cat", "dog")),
        ("{i}.jpg", "{two} {label} {i}.jpg", TWO_WAY, ("cat", "dog")),
    ],
)
def test_a_list_with_the_label_first(data, images, line, splits, classes):
    put(images)
    table("labels.txt", "", line)
    check(read(data), splits, classes)


def test_a_space_in_a_listed_path_does_not_end_a_label():
    put("{place} photos/{label}.{i}.jpg")
    table("{two}.txt", "", "{place} photos/{label}.{i}.jpg")
    check(read(labels_from="names:1"), TWO_WAY)
    assert "no label column" in refusal(ROOT / "train.txt")
