"""Promise 15: a correction and a place stay with their picture, whatever its file is called."""

import shutil
from pathlib import Path

import pytest
from helpers import HEAD, make_folders, picture, read_table, save, write_table
from PIL import Image, ImageOps

from stackfold.data.related.duplicates import Thumbnail
from stackfold.store import digests
from stackfold.store.run import Run

RUN = Path("runs/photos")


@pytest.fixture
def again(stackfold):
    """Adds lines to corrections.csv, prepares the run, and returns its samples by id."""
    lines = []

    def prepare(corrections=(), *options):
        lines.extend({"id": name, "label": label} for name, label in dict(corrections).items())
        if lines:
            write_table(RUN / "corrections.csv", lines)
        stackfold("prepare", "--data", "photos", "--overwrite", *options)
        return {row["id"]: row for row in read_table(RUN / "samples.csv")}

    return prepare


def relabelled(samples):
    return {name: s["label"] for name, s in samples.items() if not name.startswith(s["label"])}


@pytest.mark.parametrize("is_applied_first", [True, False])
def test_15_a_correction_follows_its_picture_through_a_renumbering(photos, again, is_applied_first):
    before = again()
    if is_applied_first:
        again({"red/05.png": "blue"})
    for n in range(1, 10):
        (photos / f"red/{n:02}.png").replace(photos / f"red/{n - 1:02}.png")
    after = again({} if is_applied_first else {"red/05.png": "blue"})
    assert relabelled(after) == {"red/04.png": "blue"}
    assert after["red/04.png"]["fold"] == before["red/05.png"]["fold"]
    # The old name is free for the picture that has it now.
    assert relabelled(again({"red/05.png": "green"})) == {
        "red/04.png": "blue",
        "red/05.png": "green",
    }


def test_15_a_correction_follows_a_converted_and_renamed_picture(photos, again):
    again()
    again({"red/05.png": "blue"})
    save(Image.open(photos / "red/05.png"), photos / "red/x.jpg", quality=95)
    (photos / "red/05.png").unlink()
    assert relabelled(again()) == {"red/x.jpg": "blue"}


def test_15_deleting_a_duplicate_that_was_left_out_keeps_its_copy(photos, again):
    shutil.copy(photos / "red/05.png", photos / "blue/twin.png")
    again()
    assert "blue/twin.png" not in again({"blue/twin.png": ""})
    (photos / "blue/twin.png").unlink()
    assert "red/05.png" in again()


def test_15_a_confirmed_label_gives_way_to_a_later_move(photos, again):
    again()
    again({"red/05.png": "red"})
    (photos / "red/05.png").rename(photos / "blue/moved.png")
    assert again()["blue/moved.png"]["label"] == again()["blue/moved.png"]["label"] == "blue"


def test_15_corrections_follow_a_renamed_class_which_changes_no_test_image(photos, again):
    again()
    trained = [name for name, row in again().items() if row["fold"]]
    again({trained[0]: "red", trained[-1]: "green"})
    (photos / "red").rename(photos / "pink")
    assert sorted(relabelled(again()).values()) == ["green", "pink"]
    assert not any(Run(RUN).data.read().test_changes())


def test_15_added_images_are_found_in_their_renamed_folder(photos, again, refused):
    again()
    new = [save(picture(900 + n, 0), Path(f"new/{n}.png").absolute()) for n in range(4)]
    save(picture(950), Path("july/0.png"))
    before = again(dict.fromkeys(new, "red"))
    Path("new").rename("sorted")
    after = again()
    moved = [after[str(Path("sorted", path.name).absolute())]["fold"] for path in new]
    assert (moved, len(after)) == ([before[str(path)]["fold"] for path in new], 34)
    shutil.rmtree("sorted")
    assert "not there any more" in refused("prepare", "--data", photos, "--overwrite")


def test_test_images_that_change_in_the_users_files_are_counted(photos, again):
    tested = [name for name, row in again().items() if row["split"] == "test"]
    (photos / tested[0]).unlink()
    (photos / tested[1]).rename(photos / "red/moved.png")
    again({tested[2]: "", tested[3]: "red", tested[4]: "green"})
    assert Run(RUN).data.read().test_changes() == (2, 1, 1, 1)


@pytest.mark.parametrize("options", [(), ("--group", "eid")])
def test_9_added_images_of_a_test_patient_are_left_out(stackfold, again, options):
    rows = [
        {"image": f"{n}.png", "label": "ab"[n // 4 % 2], "eid": f"K{n // 4}"} for n in range(80)
    ]
    for n, row in enumerate(rows):
        save(picture(n), Path("photos", row["image"]))
    write_table(Path("photos/labels.csv"), rows)
    before = again({}, *options)
    tested, trained = (
        next(s for s in before.values() if s["split"] == x) for x in ("test", "train")
    )
    names = [f"{tested['group']}_x", f"x_{trained['group']}", "mirrored"]
    images = [picture(100), picture(101), ImageOps.mirror(Image.open(f"photos/{tested['id']}"))]
    new = [save(i, Path(f"new/{n}.png").absolute()) for n, i in zip(names, images, strict=True)]
    after = again(dict.fromkeys(new, "a"), *options)
    assert after == before | {str(new[1]): trained | {"id": str(new[1]), "label": "a"}}
    assert len(Run(RUN).model.training_index.read()["cells"]) == 16

    unnamed = save(picture(102), Path("new/unnamed.png").absolute())
    write_table(RUN / "corrections.csv", [{"id": unnamed, "label": "a", "eid": tested["group"]}])
    stackfold("prepare", "--run", RUN, "--overwrite")
    assert [row["id"] for row in read_table(RUN / "excluded.csv")] == [str(unnamed)]


def test_14_a_run_keeps_its_decision_on_the_groups(again, stackfold):
    rows = [{"image": f"{n}.png", "label": "ab"[n // 4 % 2], "eid": n // 4} for n in range(80)]
    for n, row in enumerate(rows):
        save(picture(n), Path("photos", row["image"]))
    write_table(Path("photos/labels.csv"), rows)
    before = again()
    again({"0.png": "b"})
    assert len(Run(RUN).model.training_index.read()["cells"]) == 16
    write_table(Path("photos/labels.csv"), [r | {"patient": r["eid"] // 2} for r in rows])
    assert "pass --resplit" in stackfold("prepare", "--run", RUN, "--overwrite").err
    assert [row["group"] for row in again().values()] == [row["group"] for row in before.values()]


def test_a_corrected_run_reads_only_the_new_image(photos, again, monkeypatch):
    monkeypatch.setattr(digests, "_SETTLED_SECONDS", -1)
    again()
    decoded, hashed, at, digest = [], [], Thumbnail.at, digests.file_digest
    monkeypatch.setattr(
        Thumbnail, "at", lambda path, *more: decoded.append(path) or at(path, *more)
    )
    monkeypatch.setattr(digests, "file_digest", lambda path: hashed.append(path) or digest(path))
    new = save(picture(900), Path("new.png").absolute())
    again({"red/00.png": "blue", new: "red"})
    assert decoded == hashed == [new]
    save(picture(901), photos / "red/01.png")
    again()
    assert decoded[1:] == hashed[1:] == [(photos / "red/01.png").absolute()]


def test_compare_sees_through_a_renamed_class_and_a_rivals_mirrored_images(stackfold, refused):
    photos = make_folders(Path("photos"), 15)
    stackfold("run", "--data", photos, *HEAD)
    for row in read_table(RUN / "test_predictions.csv"):
        save(ImageOps.mirror(Image.open(photos / row["image"])), Path("rival", row["image"]))
    stackfold("run", "--data", "rival", *HEAD, "--test-size", 0, "--folds", 2)
    assert "trained on all" in refused("compare", "--run", RUN, "runs/rival")

    (photos / "red").rename(photos / "scarlet")
    assert "the training of tiny" in stackfold("run", "--run", RUN, "--overwrite").err
    assert "is better" not in (said := stackfold("compare", "--run", RUN).out)
    assert "It gets 0 images right" in said

    save(picture(900, 0), photos / "scarlet/new.png")
    stackfold("evaluate", "--run", RUN, "--data", photos, "--out", "scores.json")
    trained = [row["id"] for row in read_table(RUN / "samples.csv") if row["fold"]]
    assert all(name in Path("scores.json").read_text() for name in trained)
