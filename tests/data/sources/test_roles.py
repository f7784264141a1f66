"""Roles are guessed once, with a stop where they are unsure, and then saved and shown."""

import json
import logging
import os
import shutil
from pathlib import Path

import pytest
from helpers import make_folders, picture, read_table, save, write_table
from layout_samples import IMAGES, ROOT, TWO_WAY, check, choices, put, read, refusal, table, write

from stackfold.data.roles import Misfit, Roles
from stackfold.data.sources import locate, read_data
from stackfold.data.sources.guessing import Stored
from stackfold.settings.data import DataSettings

RUN = Path("runs/set")
TABLE = ROOT / "l.csv"


def lay_out(header, cells, n_rows=24):
    """A table with these further columns, whose cells are a function of the row's number."""
    put("{i}.jpg", range(min(n_rows, 24)))
    for i in range(24, n_rows):
        write(f"{i}.jpg", f"image {i}")
    lines = [f"{i}.jpg," + ",".join(map(str, cells(i))) for i in range(n_rows)]
    write("l.csv", "\n".join([f"image,{header}", *lines]))


def read_with(data=ROOT, **known):
    rows, roles = read_data(DataSettings(data=str(data)), Path("cache"), **known)
    return rows, Roles.model_validate_json(roles.model_dump_json())


def test_14_a_later_command_reads_by_the_saved_roles(stackfold):
    make_folders(ROOT)
    shown = stackfold("prepare", "--data", ROOT).out
    assert "Labels: folders such as blue/" in shown
    before = read_table(RUN / "samples.csv")
    rows = [
        {"image": row["id"], "label": "ab"[n % 2], "split": ("train", "test")[n % 3 == 0]}
        for n, row in enumerate(before)
    ]
    write_table(ROOT / "labels.csv", rows)
    save(picture(99), ROOT / "to_label/new.png")
    stackfold("prepare", "--run", RUN, "--overwrite")
    assert read_table(RUN / "samples.csv") == before
    assert "Labels: folders such as blue/" in stackfold("status").out
    assert "several ways" in stackfold("prepare", "--data", ROOT, "--run", "new", status=2).err

    stackfold("prepare", "--run", RUN, "--labels-from", "labels.csv", "--resplit")
    assert {row["label"] for row in read_table(RUN / "samples.csv")} == {"a", "b"}


def test_14_data_that_is_laid_out_anew_stops_the_run(stackfold, refused):
    make_folders(ROOT)
    stackfold("prepare", "--data", ROOT)
    (ROOT / "pets").mkdir()
    for folder in ("red", "green", "blue"):
        shutil.move(ROOT / folder, ROOT / "pets")
    assert "none of the classes" in refused("prepare", "--run", RUN)
    stackfold("prepare", "--run", RUN, "--overwrite")
    assert {row["label"] for row in read_table(RUN / "samples.csv")} == {"red", "green", "blue"}


def test_14_a_run_without_roles_goes_on_as_its_inventory_shows(stackfold):
    make_folders(ROOT)
    stackfold("prepare", "--data", ROOT)
    before, manifest = read_table(RUN / "samples.csv"), json.loads((RUN / "run.json").read_text())
    roles = manifest.pop("roles")
    (RUN / "run.json").write_text(json.dumps(manifest))
    rows = [{"image": row["id"], "label": "ab"[n % 2]} for n, row in enumerate(before)]
    write_table(ROOT / "labels.csv", rows)
    stackfold("prepare", "--run", RUN)
    assert read_table(RUN / "samples.csv") == before
    assert json.loads((RUN / "run.json").read_text())["roles"]["labels"] == roles["labels"]


@pytest.mark.parametrize("is_used", [True, False])
def test_an_old_run_keeps_what_a_new_one_is_asked_about(is_used):
    lay_out("x,y2,z,is_valid", lambda i: ("ab"[i % 2], int(i % 3 == 0), int(i % 3 == 1), i >= 8))
    labels = {f"{i}.jpg": ("y2", "z")[i % 3] for i in IMAGES if i % 3 < 2}
    splits = {f"{i}.jpg": "test" if i >= (8 if is_used else 20) else "train" for i in IMAGES}
    _, roles = read_with(TABLE, stored=Stored(labels, splits))
    assert (roles.labels.names, list(roles.split)) == (["y2", "z"], ["is_valid"] * is_used)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda: TABLE.unlink(), "no longer has 'split'"),
        (
            lambda: TABLE.write_text(TABLE.read_text().replace("split", "x")),
            "no longer has 'split'",
        ),
        (lambda: put("test/cat/{i}.jpg", [0]), "a class or a split"),
        (lambda: put("backup/{label}/{i}.jpg", [0]), "not laid out as a class"),
    ],
)
def test_data_that_does_not_fit_its_roles(change, message):
    put("{label}/{i}.jpg")
    table("l.csv", "image,split", "{label}/{i}.jpg,{two}")
    rows, roles = read_with()
    assert read_with(roles=roles)[0] == rows
    change()
    with pytest.raises(Misfit, match=message):
        read_with(roles=roles)


@pytest.mark.parametrize(
    ("before", "new_class", "stray"),
    [
        ("2024/{label}/{i}.jpg", "2024/owl/{i}.jpg", "2025/{label}/{i}.jpg"),
        ("{two}/{label}/{i}.jpg", "train/owl/{i}.jpg", "extra/{i}.jpg"),
    ],
)
def test_a_new_folder_is_a_class_only_where_the_others_are(before, new_class, stray):
    put(before)
    roles = read_with()[1]
    put(new_class, [0])
    assert {row.label for row in read_with(roles=roles)[0]} == {"cat", "dog", "owl"}
    put(stray, [0])
    with pytest.raises(Misfit, match="not laid out as a class"):
        read_with(roles=roles)


@pytest.mark.parametrize(
    ("data", "name", "header", "row", "images", "source"),
    [
        (TABLE, "l.csv", "image,label,set", "{i}.jpg,{label},{two}", IMAGES, "set"),
        (ROOT, "my_holdout.csv", "image", "{i}.jpg", range(16, 24), "my_holdout.csv"),
    ],
)
def test_a_split_that_comes_later_is_pointed_out(data, name, header, row, images, source, caplog):
    lay_out("label", lambda i: [("cat", "dog")[i % 2]])
    roles = read_with(data)[1]
    assert "no split" not in caplog.text
    (ROOT / name).unlink(missing_ok=True)
    table(name, header, row, images)
    assert not any(row.split for row in read_with(data, roles=roles)[0])
    assert f'pass --split-from "{source}"' in caplog.text
    check(read(data, split_from=source), TWO_WAY)


@pytest.mark.parametrize(("header", "values"), [("condition", ("dry", "wet")), ("defect", "01")])
def test_a_column_that_only_suggests_the_label_does_not_displace_several_labels(header, values):
    lay_out(f"crack,dirt,{header}", lambda i: (i % 2, i % 3 // 2, values[i % 5 // 3]))
    message = refusal()
    assert '\n  --label-column "crack" --label-column "dirt"' in message
    assert f'\n  --label-column "{header}":' in message


def test_a_table_that_may_hold_the_labels_is_pointed_out(caplog):
    put("{place}/{i}.jpg")
    table("l.csv", "image,Befund", "{i}.jpg,{label}")
    with caplog.at_level(logging.INFO):
        assert {row.label for row in read().values()} == {"indoor", "outdoor"}
    assert '--label-column "Befund"' in caplog.text


def test_a_fold_called_test_is_pointed_out(caplog):
    lay_out("label,fold", lambda i: (("cat", "dog")[i % 2], i // 4 if i < 16 else "test"))
    read_with(TABLE)
    assert 'pass --split-from "fold=test"' in caplog.text
    check(read(TABLE, split_from="fold=test"), TWO_WAY)


def test_a_large_flat_folder_does_not_make_patients_the_classes():
    put("P{group}/{label}/{i}.jpg", range(16))
    put("extra/{i}.jpg", range(16, 24))
    check(read(), [""] * 16)


def test_new_rows_do_not_change_the_task():
    lay_out("cat,dog", lambda i: (1 - i % 2, i % 2))
    roles = read_with(TABLE)[1]
    write("24.jpg", "image 24")
    write("l.csv", "\n24.jpg,1,1")
    assert read_with(TABLE, roles=roles)[0][-1].skipped == "has several labels"


def test_our_own_output_is_no_data():
    put("{label}/{i}.jpg")
    put("explanations/{i}.gradcam.png")
    put("sorted_here/{place}/{i}.jpg")
    write("sorted_here/.stackfold", "")
    assert {row.id.split("/")[0] for row in read_with()[0]} == {"cat", "dog"}


@pytest.mark.parametrize("header", ["disease", "Krankheit"])
def test_facts_beside_the_label_are_not_the_labels(header):
    lay_out(f"{header},smoker,diabetic", lambda i: ("ab"[i % 2], int(i % 3 == 0), int(i % 3 == 1)))
    if header == "disease":
        check(read(TABLE), classes="ab")
    else:
        assert choices(refusal()) == [["(none)", "diabetic", "smoker"], ["a", "b"]]


def test_a_fact_in_two_columns_does_not_displace_a_label_of_unknown_name():
    lay_out("Krankheit,male,female", lambda i: ("ab"[i % 2], int(i % 3 == 0), int(i % 3 != 0)))
    assert choices(refusal()) == [["female", "male"], ["a", "b"]]


def test_a_flag_that_may_be_about_quality_is_asked_about():
    lay_out("label,is_valid", lambda i: (("cat", "dog")[i % 2], i >= 7))
    assert "71%" in refusal(TABLE)
    check(read(TABLE, split_from="none"))
    check(read(TABLE, split_from="is_valid"), ["train"] * 7 + ["validation"] * 17)


@pytest.mark.parametrize(
    ("value", "is_measurement"),
    [
        (lambda i: i % 30 / 4, True),
        (lambda i: 20 + i * i % 67, True),
        (lambda i: i % 30, False),
        (lambda i: 7000 + i % 21 * 3, False),
        (lambda i: i % 4 / 4, False),
    ],
)
def test_a_measurement_is_not_taken_for_classes(value, is_measurement):
    lay_out("label", lambda i: [value(i)], 63)
    if is_measurement:
        assert "measurement" in refusal(TABLE)
    assert len(read(TABLE, task="single" if is_measurement else "auto")) == 63


@pytest.mark.parametrize("n_zeros", [0, 1, 3])
def test_stray_zeros_do_not_make_the_blanks_among_ticks_unknown(n_zeros):
    def cells(i):
        return (
            ("1", "0" if i < 2 * n_zeros else "", "") if i % 2 == 0 else ("", "1", "1" * (i > 12))
        )

    lay_out("a,b,c", cells)
    assert {row.label for row in read(TABLE, task="multilabel").values()} == {"a", "b", "b|c"}


def test_one_of_several_columns_of_ticks_is_not_offered_as_the_split(caplog):
    lay_out("label,rust,miner", lambda i: ("ab"[i % 2], i % 3 // 2, i % 5 // 4))
    with caplog.at_level(logging.INFO):
        read(TABLE)
    assert "--split-from" not in caplog.text


def test_a_hidden_test_set_stays_apart_when_the_rest_is_pooled():
    lay_out("label,split", lambda i: (i % 2 if i < 16 else -1, TWO_WAY[i]))
    check(read(TABLE, split_from="none"), [""] * 16, "01")


def test_a_table_beside_the_users_own_adds_its_columns_and_nothing_else():
    put("photos/{label}/p{group}-{i}.jpg")
    table("l.csv", "image,label", "p{group}-{i},{label}")
    table("meta.csv", "lesion,label,split,file", "L{group},{place},{two},p{group}-{i}.jpg")
    table("shopping.csv", "id,price", "{i},3")
    rows = read(TABLE, group="lesion", label_column="label")
    check(rows)
    assert rows[5].group == "L1"
    assert rows[5].fields == {
        "lesion": "L1",
        "label (meta.csv)": "indoor",
        "split": "train",
        "folder level 1": "photos",
        "folder level 2": "dog",
        "file stem": "p1-5",
        "name part 1": "p1",
        "name part 2": "5",
    }


@pytest.mark.parametrize("header", ["image,label,note", "Bild,Klasse,", ""])
def test_a_table_whose_paths_all_exist_makes_no_search(header, monkeypatch):
    put("elsewhere/{i}.jpg")
    table("home/l.csv", header, str(ROOT.absolute()) + "/elsewhere/{i}.jpg,{label},")
    monkeypatch.setattr(locate, "walk", None)
    check(read(ROOT / "home/l.csv"))


def test_a_search_passes_over_what_it_may_not_read(monkeypatch):
    put("photos/{i}.jpg")
    write("private/note.md", "")
    table("l.csv", "image,label", "{i}.jpg,{label}")

    def listdir(folder, real=os.listdir):
        if Path(folder).name == "private":
            raise PermissionError
        return real(folder)

    monkeypatch.setattr(os, "listdir", listdir)
    check(read(TABLE))
