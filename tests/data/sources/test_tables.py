import csv
import io
import re
import unicodedata
from pathlib import Path

import openpyxl
import pytest
from helpers import picture, save
from hypothesis import given
from hypothesis import strategies as st

from stackfold.data.sources import list_labelled
from stackfold.errors import StackfoldError
from stackfold.settings.data import DataSettings

CLEAN = "image,label,split\n001.png,café,train\n002.png,NA,train\n003.png,007,test\n"
EXPECTED = [("001.png", "café", "train"), ("002.png", "NA", "train"), ("003.png", "007", "test")]


@pytest.fixture(autouse=True)
def images():
    for index in range(1, 7):
        save(picture(index), Path(f"images/00{index}.png"))


def read(content, name="table.csv", **settings):
    if content is not None:
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    rows = list_labelled(DataSettings(data=name, **settings), Path())
    assert all(row.digest for row in rows)
    return [(row.path.name, row.label, row.split) for row in rows]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").replace("\n", "\r\n").encode("cp1252"),
        CLEAN.replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Photos, by hand, 2024\nImage\n,,\n" + CLEAN.replace("\n", "\n,,\n\n"),
        CLEAN.replace("image,label,split", " File Name ,CLASS, Split").replace(
            "train", " Training"
        ),
        CLEAN.replace(",", " , ").replace("café", unicodedata.normalize("NFD", "café")),
        CLEAN.replace(".png", ""),
        CLEAN.replace("split", "Train/Test"),
        CLEAN.replace(".png", ".PNG"),
        CLEAN.replace("\n00", "\n").replace(".png", ""),
        CLEAN.replace("\n00", "\n.\\Images\\00"),
        CLEAN.replace("\n002", "\nimage,label,split\n002"),
        "id,image,label,split\n9,001.png,café,train\n8,002.png,NA,train\n7,003.png,007,test",
        "id,café,NA,007,split\n001,1,0,0,train\n002,0.0,1.0,0.0,train\n003,,,TRUE,test",
    ],
)
def test_a_table_as_people_save_it(content):
    assert read(content) == EXPECTED


@given(
    labels=st.lists(
        st.text("ab01.é \"'-", min_size=1, max_size=5).map("<{}>".format), min_size=3, max_size=3
    ),
    note=st.text(',;\t"\n x', max_size=6),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    order=st.permutations(range(3)),
)
def test_any_dialect_gives_the_same_rows(labels, note, separator, quoting, encoding, order):
    rows = [("image", "label", "note"), *((f"00{i}.png", x, note) for i, x in enumerate(labels, 1))]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=quoting)
    writer.writerows([row[column] for column in order] for row in rows)
    assert read(text.getvalue().encode(encoding)) == [(*row[:2], "") for row in rows[1:]]


def test_xlsx_cells_are_read_as_shown():
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("labels")
    for row in (["Labels"], [], ["Image", "Label"], [1, 7], [], ["002", 1], [3, 2.5], [4, 12]):
        sheet.append(row)
    sheet["B4"].number_format, sheet["B6"].number_format = "000", "0.0"
    book.save("table.xlsx")
    assert [row[:2] for row in read(None, "table.xlsx")] == [
        ("001.png", "007"),
        ("002.png", "1.0"),
        ("003.png", "2.5"),
        ("004.png", "12"),
    ]


def test_named_columns_and_encoding():
    content = "снимок;класс\n001.png;кошка\n".encode("cp1251")
    options = {"image_column": "Снимок", "label_column": "класс", "encoding": "cp1251"}
    assert read(content, **options) == [("001.png", "кошка", "")]


def test_paths_are_absolute_or_under_the_given_folder():
    save(picture(9), Path("elsewhere/001.png"))
    Path("table.csv").write_text(f"image,label\n001.png,a\n{Path('images/002.png').resolve()},b")
    rows = list_labelled(DataSettings(data="table.csv", images="elsewhere"), Path())
    assert [row.path.parent.name for row in rows] == ["elsewhere", "images"]


@pytest.mark.parametrize(
    ("how", "labels"), [("merge", ["cat"] * 3), ("keep", ["cat", "Cat", "cat"])]
)
def test_labels_that_differ_in_case(how, labels):
    content = "image,label\n001,cat\n002,Cat\n003,cat"
    with pytest.raises(StackfoldError, match=r"cat / Cat.*--label-case"):
        read(content)
    assert [row[1] for row in read(content, label_case=how)] == labels


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("image,label\n", "no rows"),
        ("001.png,cat\n002.png,dog", "no image column"),
        ("image,kind\n001.png,cat", "no label column.*--label-column"),
        ("image,class,category\n001.png,cat,pet", "several columns that could be the label"),
        ("image,label,split\n001.png,cat,tset", "line 2: the split 'tset'"),
        ("image,label\n001.png,cat\n002.png,dog, large", "line 3, has more cells"),
        ('image,label\n001.png,"cat\n002.png,dog\n003.png,dog', "never closed"),
        ("image,label\nx.png,cat", "Pass --images"),
        ("image,label\n001,cat\n002,cat;dog", "Multi-label"),
        ('image,label\n001,cat\n002,dog\n003,"cat, dog"', "Multi-label"),
        ("image,label\n001,cat\n001.png,dog", "Multi-label"),
        ("image,cat,dog\n001,1,0\n002,1,1", "line 3, has several labels"),
        ("image,label\n" + "".join(f"001,{n}\n" for n in range(2001)), "limit is 2,000"),
    ],
    ids=lambda value: re.sub(r"\W", "", value)[:20],
)
def test_mistakes_are_named(content, message):
    with pytest.raises(StackfoldError, match=message):
        read(content)


def test_an_id_that_fits_two_files_is_ambiguous():
    save(picture(9), Path("images/001.jpg"))
    with pytest.raises(StackfoldError, match=r"could be 001\.jpg, 001\.png"):
        read("image,label\n001,cat")


def test_one_hot_classes_may_have_a_usual_columns_name():
    content = "id,photo,Y,Target\n001,1,0,0\n002,0,1,0\n003,0,0,1"
    assert [row[1] for row in read(content.replace("Target", "Z"))] == ["photo", "Y", "Z"]
    assert [row[1] for row in read(content)] == ["photo", "Y", "Target"]


def test_a_formulas_error_is_no_class():
    assert [row[1] for row in read("image,label\n001,cat\n002,#N/A")] == ["cat", ""]
