"""`predict` as a job: carrying on, sorting into folders, and what it says at the end."""

import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from helpers import HEAD, REPOSITORY, as_typed, files_of, make_folders, picture, read_table, save

from stackfold import cli
from stackfold.inference.predictor import Predictor
from stackfold.inference.sorting import Sorter
from stackfold.inference.tables import Answer
from stackfold.tasks import MULTILABEL, SINGLE


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labelling")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STACKFOLD_CACHE", str(folder / "cache"))
        options = ["--data", make_folders(folder / "photos", 40), "--run", folder / "run", *HEAD]
        assert cli.main(as_typed(["train-oof", *options])) == 0
        assert cli.main(as_typed(["train-meta", "--run", folder / "run", "--accept", 0.9])) == 0
    return folder / "run"


@pytest.fixture
def predict(stackfold, run):
    return lambda *arguments, **options: stackfold("predict", *arguments, "--run", run, **options)


@pytest.fixture
def new():
    """Each name occurs three times."""
    return make_folders(Path("new"), 50, seed=1)


@pytest.fixture
def decoded(monkeypatch):
    """The files that have been decoded. Ctrl-C is pressed at the number under `stop`."""
    seen, decode = Counter(), Predictor.decode

    def counted(predictor, image):
        seen["files"] += 1
        if seen["files"] == seen["stop"]:
            raise KeyboardInterrupt
        return decode(predictor, image)

    monkeypatch.setattr(Predictor, "decode", counted)
    return seen


def test_a_stopped_job_carries_on(predict, new, decoded):
    job = [new, "--out", "out/labels.csv", "--sort-into", "out/sorted"]
    decoded["stop"] = 140
    assert "carries on" in predict(*job, status=130).err
    assert not Path("out/labels.csv").exists()
    with next(Path("out").glob(".*/answers")).open("a") as journal:
        journal.write('["a line that was cut')
    save(picture(0, 0), new / "blue" / "00a.png")

    decoded.clear()
    assert "Carrying on after 128 images of 151" in predict(*job).err
    assert decoded["files"] == 151 - 128
    predict(new, "--out", "whole/labels.csv", "--sort-into", "whole/sorted")
    assert files_of("out") == files_of("whole")


def test_a_changed_file_or_question_is_answered_anew(predict, new, decoded):
    decoded["stop"] = 70
    predict(new, "--out", "labels.csv", status=130)
    save(picture(0, 0), new / "blue" / "00.png")
    decoded["stop"] = 140 + 64
    decoded["files"] = 64
    assert "Carrying on after 63" in predict(new, "--out", "labels.csv").err
    assert read_table("labels.csv")[0]["label"] == "red"

    decoded.update(files=-decoded["files"], stop=70 - decoded["stop"])
    predict(new, "--out", "labels.csv", status=130)
    assert "Carrying on" not in predict(new, "--out", "labels.csv", "--coverage", 0.9).err


def test_a_killed_job_carries_on(predict, run, new):
    """The process ends in the middle of a copy, and cleans nothing up."""
    program = """
import os, shutil, sys
from stackfold import cli
copy, copies = shutil.copyfile, []
def cut(source, target):
    copies.append(copy(source, target))
    if len(copies) == 80:
        os.truncate(target, 10)
        os._exit(9)
shutil.copyfile = cut
cli.main(sys.argv[1:])
"""
    job = [new, "--out", "out/labels.csv", "--sort-into", "out/sorted"]
    words = [sys.executable, "-c", program, "predict", *job, "--run", run]
    assert subprocess.run(words, check=False).returncode == 9
    assert not Path("out/labels.csv").exists()
    assert "Carrying on after 128" in predict(*job).err
    predict(new, "--out", "whole/labels.csv", "--sort-into", "whole/sorted")
    assert files_of("out") == files_of("whole")


def test_without_a_file_it_does_not_claim_to_carry_on(predict, new, decoded):
    decoded["stop"] = 1
    assert "With --out FILE" in predict(new, status=130).err


def test_every_file_arrives_once_and_nothing_is_replaced(predict, new):
    shutil.copytree(new / "red", new / "the same again")
    odd = save(picture(0).convert("1"), new / "odd.png")
    before = files_of(new)
    (mine := new / "sorted" / "red" / "00.png").parent.mkdir(parents=True)
    mine.write_text("mine")
    for _ in range(2):
        said = predict(new, "--sort-into", new / "sorted", "--out", "labels.csv").err
        rows, copies = read_table("labels.csv"), files_of(new / "sorted")
        assert copies.pop(Path("red/00.png")) == b"mine"
        assert Counter((path.parent.name, content) for path, content in copies.items()) == Counter(
            ("refer" if row["refer"] == "true" else row["label"], Path(row["image"]).read_bytes())
            for row in rows
        )
    assert len(rows) == len(before) == 201
    assert before.items() <= files_of(new).items()
    assert copies[Path("refer", odd.name)]

    n_red, referred = (
        sum(row[c] == v for row in rows) for c, v in [("label", "red"), ("refer", "true")]
    )
    assert ["red", str(n_red)] in [line.split()[:2] for line in said.splitlines()]
    assert f"Referred to a person: {referred} (" in said
    assert f"Unfamiliar: {sum(row['unfamiliar'] == 'true' for row in rows)} (" in said


def answer(label, refer=False):
    return Answer(label, 1.0, [], False, refer, None, None)


def test_no_class_name_leads_out_of_the_folder_or_into_another():
    classes = ["..", "../up", os.fspath(Path("root").absolute()), "a\\b", "a/b", "A/b", "nul"]
    classes += [".hidden", "refer", "x" * 300, "x" * 301]
    source, sorter = (
        save(picture(0), Path("a.png")),
        Sorter(Path("in/to"), Path("d"), classes, SINGLE),
    )
    for given in (*map(answer, classes), answer("..", refer=True)):
        sorter.add(source, given)
    copies = set(Path().rglob("*.png")) - {source}
    assert {path.parent.parent for path in copies} == {Path("in/to")}
    assert len({path.parent.name.lower().lstrip(".") for path in copies}) == len(classes) + 1


def test_an_earlier_copy_is_recognised_in_any_order():
    files = [save(picture(n), Path(f"camera{n}/a.png")) for n in range(3)]
    for job in (files[1:], files, files[::-1]):
        sorter = Sorter(Path("to"), Path("draft"), ["x"], SINGLE)
        for file in job:
            sorter.add(file, answer("x"))
    assert sorted(files_of("to").values()) == sorted(file.read_bytes() for file in files)


def test_copies_that_another_model_made_are_pointed_out(predict, new):
    assert "other file" not in predict(new / "red", "--sort-into", "sorted").err
    Path("sorted/red").rename("sorted/blue")
    stale = len(files_of("sorted/blue"))
    assert f"holds {stale} other files" in predict(new / "red", "--sort-into", "sorted").err


def test_two_jobs_do_not_sort_into_one_folder_at_once(predict, new, monkeypatch):
    add, said = Sorter.add, []

    def beside_another(*arguments):
        monkeypatch.setattr(Sorter, "add", add)
        said.append(predict(new / "blue", "--sort-into", "sorted", status=2).err)
        add(*arguments)

    monkeypatch.setattr(Sorter, "add", beside_another)
    predict(new / "red", "--sort-into", "sorted")
    assert "Another command" in said[0]
    assert len(files_of("sorted")) == 50


def test_a_try_while_the_images_are_away_loses_no_answers(predict, new, decoded):
    files, decoded["stop"] = sorted(new.rglob("*.png")), 70
    predict(*files, "--out", "labels.csv", status=130)
    new.rename("away")
    predict(*files, "--out", "labels.csv", status=2)
    Path("away").rename(new)
    assert "Carrying on after 64" in predict(*files, "--out", "labels.csv").err


def test_an_image_with_several_labels_goes_into_each_folder():
    sorter = Sorter(Path("to"), Path("draft"), ["a", "b"], MULTILABEL)
    sorter.add(save(picture(0), Path("1.png")), answer("a|b"))
    sorter.add(save(picture(1), Path("2.png")), answer(""))
    assert {path.as_posix() for path in files_of("to")} == {"a/1.png", "b/1.png", "(none)/2.png"}


def test_a_folder_is_no_name_for_the_table_nor_an_input_for_the_copies(predict, new, capsys):
    with pytest.raises(SystemExit):
        predict(new, "--out", "sorted/")
    assert "--sort-into" in capsys.readouterr().err
    assert "an input" in predict(new, "--sort-into", new, status=2).err
    assert [path.name for path in Path().iterdir()] == ["new"]


def test_it_says_whether_the_images_have_drifted(predict, stackfold, new):
    assert "No drift" in predict(new).err
    assert "No drift" in predict(new / "red").err
    for n in range(60):
        save(picture([2, n], n % 3).point(lambda value: 0.9 * value), Path(f"dark/{n}.png"))
    assert "% darker" in predict("dark").err
    old = REPOSITORY / "tests/fixtures/format2/bundle"
    assert "drift" not in stackfold("predict", "dark", "--model", old).err
