"""How the cells of a table find their files."""

import json
from pathlib import Path

import pytest
from layout_samples import (
    ROOT,
    check,
    put,
    read,
    refusal,
    table,
    write,
)

from stackfold.data.sources import list_labelled
from stackfold.settings.data import DataSettings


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
