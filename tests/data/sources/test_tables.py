import csv
import io
import json
import re
import unicodedata
from pathlib import Path

import openpyxl
import pyarrow.parquet
import pytest
from helpers import picture, save
from hypothesis import given
from hypothesis import strategies as st

from stackfold.data.dataset import Dataset, Sample
from stackfold.data.sources import list_labelled, list_unlabelled
from stackfold.data.sources.imported import read_predictions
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
    rows = [row for row in rows if not row.skipped]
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
        "id,café,NA,007,is_test\n001,1E+00,0,0,0\n002,0,1,0,0\n003,0,0,1,1\nTotal,1,1,1,3",
        "id,café,NA,007,split\n001,1,0,0,train\n002,0.0,1.0,0.0,train\n003,,,TRUE,test",
    ],
)
def test_a_table_as_people_save_it(content):
    # Where file names ignore case, a name exists as it was typed, and so stays the id.
    assert [(name.lower(), *rest) for name, *rest in read(content)] == EXPECTED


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
        ("image,label\n001.png,", "no labels in the column 'label'"),
        ("day,label\nMonday,cat", "no image column"),
        ("001.png,cat\n002.png,dog\n003.png,cat,dog", "line 3, has more cells"),
        (bytes(range(256)), "not a text table"),
        ("image,kind\n001.png,cat", "no label column.*--label-column"),
        (
            "image,class,category\n001,cat,pet\n002,dog,pet\n003,dog,wild",
            "--label-column .category",
        ),
        ("image,label,split\n001.png,cat,tset", "split 'tset' of 001.png"),
        ("id,label,is_test\n1,a,0\n2,b,0\n3,a,1\n4,b,n/a", "'n/a' of 4 .* 'is_test'"),
        ("image,label\n001.png,cat\n002.png,dog, large", "line 3, has more cells"),
        ('image,label\n001.png,"cat\n002.png,dog\n003.png,dog', "never closed"),
        ("image,label\nx.png,cat", "Pass --images"),
        ("image,label\n001,cat\n001.png,dog", "both 'cat' and 'dog'.*--task multilabel"),
        ("image,cat,a|b\n001,1,0\n002,1,1", "cannot hold"),
        ("image,label\n" + "".join(f"001,{n}\n" for n in range(2001)), "limit is 2,000"),
    ],
    ids=lambda value: re.sub(r"\W", "", str(value))[:20],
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


@pytest.mark.parametrize(
    "content",
    [
        "001.png café\n002.png NA\n003.png 007",
        "# file label\r\nimages/001.png \t café\r\n\r\n002.png  NA\r\n003.png 007\r\n",
        "001.png,café\n002.png,NA\n003.png,007",
        "001 café\n002 NA\n003 007",
        "image label\n001.png café\n002.png NA\n003.png 007",
    ],
)
def test_lists_without_a_header(content):
    assert read(content, "list.txt") == [(*row[:2], "") for row in EXPECTED]


def test_a_list_may_have_spaces_in_names_and_labels():
    save(picture(9), Path("images/my cat 2.png"))
    rows = read("my cat 2.png red apple\n001.png photo", "list.txt")
    assert rows == [("my cat 2.png", "red apple", ""), ("001.png", "photo", "")]


RECORDS = [{"file_name": name, "label": label, "split": split} for name, label, split in EXPECTED]


def test_json_lines():
    records = [{"note": None, **RECORDS[0]}, RECORDS[1] | {"label": ["NA"]}, RECORDS[2]]
    assert read("\r\n\r\n".join(map(json.dumps, records)), "table.jsonl") == EXPECTED
    for line, message in [
        ("{", "line 2, is not JSON"),
        ("[1]", "line 2, is not a JSON object"),
    ]:
        with pytest.raises(StackfoldError, match=message):
            read(f"{json.dumps(RECORDS[0])}\n{line}", "table.jsonl")
    assert read('{"file_name": "002.png", "label": ["b", "a"]}', "table.jsonl")[0][1] == "a|b"


def test_parquet():
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(RECORDS), "table.parquet")
    assert read(None, "table.parquet") == EXPECTED
    with pytest.raises(StackfoldError, match="not a readable Parquet file"):
        read(Path("table.parquet").read_bytes()[:-9], "table.parquet")


@pytest.mark.parametrize("suffix", [".json", ".xls", ".xml", ".tar.gz", ".npz"])
def test_another_format_is_refused_by_its_name(suffix):
    with pytest.raises(StackfoldError, match=f"is a .{suffix.split('.')[-1]} file"):
        read(CLEAN, f"table{suffix}")


def test_an_uncertain_cell_costs_its_row_and_not_its_class():
    content = "image,cat,dog\n001,1,0\n002,0,-1.0\n003,0,1\n004,1,-1\n005,#DIV/0!,1"
    assert read(content, task="single") == [("001.png", "cat", ""), ("003.png", "dog", "")]
    assert [row[1] for row in read("image,cat,dog\n001,1,-1\n002,-1,1")] == ["cat", "dog"]


@pytest.mark.parametrize(
    ("content", "labels"),
    [
        ("image,label\n001,cat\n002,cat;dog", ["cat", "cat;dog"]),
        ("image,label\n001,cat\n001,dog\n002,dog", ["dog"]),
        ("image,cat,dog\n001,1,0\n002,1,1", ["cat"]),
    ],
)
def test_several_labels_can_be_overruled(content, labels):
    assert [row[1] for row in read(content, task="single")] == labels


@pytest.mark.parametrize(
    "content",
    [
        "image,cat,dog\n001,1,0\n002,1,1\n003,0,1\n004,0,0",
        "image,dog,cat\n001,,x\n002,x,x\n003,x,\n004,,",
        "image,cat,dog\n001,1,-1\n002,1,1\n003,-1,1\n004,-1,-1",
        "image,cat,dog\n001,TRUE,FALSE\n002,1.0,yes\n003,no,1\n004,0.0,0",
        "image,label\n001,cat\n002,dog;cat\n003,dog\n004,",
        "image,label\n001,cat\n002,cat | dog|\n003,dog\n004,None",
        'image,label\n001,cat\n002,"cat, dog"\n003,dog\n004,-',
        "image,label\n001,['cat']\n002,\"['cat', 'dog']\"\n003,['dog']\n004,[]",
    ],
)
def test_every_form_of_several_labels_reads_alike(content):
    assert [row[1] for row in read(content)] == ["cat", "cat|dog", "dog", "(none)"]


def test_words_that_are_classes_too_may_or_may_not_be_lists():
    content = "image,label\n001,a\n002,b\n003,a b\n004,b a\n005,a a b"
    with pytest.raises(StackfoldError, match="--task single or --task multilabel"):
        read(content)
    assert [read(content, task=task)[2][1] for task in ("single", "multilabel")] == ["a b", "a|b"]


def test_an_image_on_several_rows_has_all_their_labels():
    content = "image,label\n001,cat\n002,cat\n002,dog\n003,dog"
    assert [row[1] for row in read(content, task="multilabel")] == ["cat", "cat|dog", "dog"]
    many = "image,label\n" + "".join(f"00{n},cat\n00{n},dog\n" for n in (1, 2, 3))
    assert [row[1] for row in read(many)] == ["cat|dog"] * 3


def test_a_blank_or_minus_one_is_unknown_beside_zeros():
    content = "image,cat,dog\n001,1,1\n002,0,\n003,-1,1\n004,,-1\n005,0,0"
    assert [row[1] for row in read(content)] == ["cat|dog", "?dog", "dog|?cat", "(none)"]


def test_label_columns_can_be_named_beside_a_main_label():
    content = "image,label,cat,dog,blurred\n001,cat,1,0,1\n002,dog,1,1,0"
    assert [row[1] for row in read(content)] == ["cat", "dog"]
    assert [row[1] for row in read(content, label_column=["dog", "cat"])] == ["cat", "cat|dog"]
    assert read(content, task="multilabel")[0][1] == "blurred|cat"
    with pytest.raises(StackfoldError, match="each must hold 0 and 1, but 'label'"):
        read(content, label_column=["label", "cat"])


def test_a_test_set_labelled_minus_one_is_unlabelled():
    content = "image,label,split\n001,0,train\n002,1,train\n003,-1,test"
    assert [row[1] for row in read(content)] == ["0", "1", ""]


@pytest.mark.parametrize(
    "content", ["001.png\n002.png", "image\n001\n002", "scan,image\n001,x\n002,x"]
)
def test_a_table_of_images_to_predict(content):
    Path("new.txt").write_text(content)
    rows = list_unlabelled([Path("new.txt"), Path("gone.png")], DataSettings(), "scan")
    assert [row.path.name for row in rows] == ["001.png", "002.png", "gone.png"]


@pytest.mark.parametrize(
    "header", ["id,red apple,Pear", "ID,RED APPLE,pear", "Id,P_Red_Apple,P_PEAR", ",red apple,Pear"]
)
def test_imported_predictions_in_any_letter_case(header):
    samples = [Sample(f"{i}.png", "Pear", "", s, 0, "", i) for i, s in enumerate(["train", "test"])]
    Path("p.csv").write_text(f"{header}\n1.png,0.25,0.75\n0.png,1,0")
    dataset = Dataset(("Pear", "red apple"), tuple(samples))
    on_train, on_test = read_predictions([Path("p.csv")], dataset, DataSettings())
    assert (on_train.tolist(), on_test.tolist()) == ([[0, 1]], [[0.75, 0.25]])


def test_a_no_break_space_makes_no_second_class():
    content = "image,label\n001,red\u00a0fox\n002,red fox\n003,red  fox\n004,red fox"
    assert [row[1] for row in read(content)] == ["red fox"] * 4
