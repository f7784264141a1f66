"""What the review server tells its page, and what it writes."""

import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from app_fixtures import (
    MARKUP,
    PLANTED,
    cards,
    choose,
    new_images,
    overview,
    read_pool,
    undo,
    wait_for,
)
from helpers import HEAD, REPOSITORY, files_of, picture, read_table, save, write_table
from PIL import Image
from pydicom.data import get_testdata_file

from stackfold.app import pictures
from stackfold.app.ranking import labelling_order
from stackfold.app.retraining import STACKFOLD
from stackfold.data.images.decode import Decoding, load_pixels
from stackfold.inference.predictor import Predictor
from stackfold.migrations import current_run
from stackfold.store.run import Run
from stackfold.tasks import MULTILABEL, SINGLE


def keys_by_id(client):
    return {card["id"]: card["key"] for card in cards(client)}


def refused_files(client):
    return {Path(name).name: why for name, why in client.get("/api/folder/refused").json()}


def test_planted_errors_come_first_and_a_choice_is_not_asked_again(trained, reviewing):
    run = trained().run
    client, before = reviewing(run), files_of(run.path)
    suspects = cards(client, among="suspects")
    assert {card["id"] for card in suspects[:3]} == PLANTED.keys()
    first, second, third = suspects[:3]
    shown = client.get(f"/api/images/{first['key']}").json()
    assert shown["opinion"]["suggestion"] == PLANTED[first["id"]]
    assert first["id"] not in [card["id"] for card in shown["similar"]]
    assert [card["split"] for card in shown["similar"]] == ["train"] * 6

    choices = [(first, PLANTED[first["id"]].upper()), (second, second["label"]), (third, "")]
    steps = [choose(client, card["key"], label) for card, label in choices]
    assert overview(client)["n_pending"] == 2
    lines = {first["id"]: PLANTED[first["id"]], second["id"]: second["label"], third["id"]: ""}
    assert dict(run.corrections.lines()) == lines
    assert cards(reviewing(run), among="suspects") == suspects[3:]

    assert [undo(client, step).status_code for step in [*steps, steps[0]]] == [200, 200, 200, 409]
    assert files_of(run.path) == before | {Path("corrections.csv"): b"id,label\r\n"}


def test_lines_and_notes_that_are_typed_meanwhile_stay(trained, reviewing):
    made = trained()
    client, path = reviewing(made.run), made.run.corrections.path
    keys = keys_by_id(client)
    step = choose(client, keys["000.png"], "blue")
    by_path = made.images / "002.png"
    path.write_text(f"note;label;id\n;red;000.png\n=ask;Red;001.png\nblurred;red;{by_path}\n")
    assert client.get(f"/api/images/{keys['001.png']}").json()["label"] == "red"
    assert "changed elsewhere" in undo(client, step).text

    name = "-new, class"
    steps = [
        choose(client, keys["002.png"], "green"),
        choose(client, keys["003.png"], name, [name]),
    ]
    assert [list(row.values()) for row in read_table(path)] == [
        ["", "red", "000.png"],
        ["'=ask", "Red", "001.png"],
        ["blurred", "green", "002.png"],
        ["", "'-new, class", "003.png"],
    ]
    for step in steps:
        undo(client, step)
    choose(client, keys["000.png"], None)
    assert dict(made.run.corrections.lines()) == {"001.png": "Red", str(by_path): "red"}

    path.write_text(broken := "id,label\n001.png,red\n001.png,blue\n")
    choice = {"seen": {keys["005.png"]: ["blue", None]}, "label": "red"}
    assert "Keep one line" in client.post("/api/choices", json=choice).text
    assert path.read_text() == broken


def test_no_route_gives_an_opinion_of_a_test_image(trained, reviewing):
    made = trained()
    Path("new").mkdir()
    shutil.copy(made.images / "089.png", "new/copy.png")
    client = reviewing(made.run, "new")
    tested = cards(client, among="test")
    assert [card["id"] for card in tested] == [f"{index:03}.png" for index in range(72, 90)]
    for card in tested:
        shown = client.get(f"/api/images/{card['key']}").json()
        assert shown == card | {
            "opinion": None,
            "similar": [],
            "is_explained": False,
            "marks": None,
        }
        assert client.get(f"/api/images/{card['key']}/explanation").status_code == 403
    assert not read_pool(client)
    assert refused_files(client) == {"copy.png": "the run has it already, as 089.png"}
    cells = client.get("/api/facets").json()["confusion"]["cells"]
    ranked = [c for cell in cells for c in cards(client, row=cell["row"], column=cell["column"])]
    assert [card["split"] for card in ranked + cards(client, among="doubts")] == ["train"] * 144
    assert choose(client, tested[0]["key"], "blue").is_success


def test_browsing_by_class_group_and_cell(trained, reviewing):
    client = reviewing(trained().run)
    assert [c["id"] for c in cards(client, group=f"{MARKUP}1")] == ["003.png", "004.png", "005.png"]
    assert [card["label"] for card in cards(client, label="red", among="test")] == ["red"] * 6
    mistakes = cards(client, row="blue", column="green")
    assert mistakes[0]["id"] == "004.png"
    assert {card["label"] for card in mistakes} == {"blue"}


def test_several_labels(trained, reviewing):
    run = trained("multilabel").run
    client = reviewing(run)
    keys, red = keys_by_id(client), cards(client, label="red", among="train")
    assert any("|" in card["label"] for card in red)
    found_or_missed = [
        c for name in ("found", "missed") for c in cards(client, row="red", column=name)
    ]
    assert sorted(card["id"] for card in found_or_missed) == [card["id"] for card in red]
    suggestions = [client.get(f"/api/images/{key}").json()["opinion"] for key in keys.values()]
    assert "(none)" in {opinion["suggestion"] for opinion in suggestions if opinion}
    choose(client, keys["000.png"], "red|Blue")
    choose(client, keys["001.png"], "(none)")
    assert dict(run.corrections.lines()) == {"000.png": "blue|red", "001.png": "(none)"}


def test_grades_without_a_test_set(stackfold, photos, reviewing):
    options = ["--grades", "red,green,blue", "--test-size", 0, "--learner", "mean"]
    stackfold("run", "--data", photos, "--run", "run", *HEAD, *options)
    client = reviewing(Run(Path("run")), save(picture(1000, 2), Path("new/0.png")).parent)
    found = overview(client)
    assert (found["classes"], found["has_test_set"]) == (["red", "green", "blue"], False)
    assert found["score"].startswith("quadratic kappa")
    (card,) = read_pool(client)
    assert client.get(f"/api/images/{card['key']}").json()["opinion"]["suggestion"] == "blue"
    assert "not one of this run's grades" in choose(client, card["key"], "grey", ["grey"]).text


def test_labelled_images_join_training_and_another_commands_model_is_taken_up(
    stackfold, trained, reviewing, monkeypatch
):
    run = trained().run
    shutil.copy(new_images(5)[0], "new/copy.png")
    client = reviewing(run, "new")
    offered, dropped = read_pool(client), keys_by_id(client)["004.png"]
    assert len(offered) == 5
    assert len(client.get(f"/api/images/{offered[0]['key']}").json()["similar"]) == 6
    choose(client, offered[0]["key"], "red")
    choose(client, offered[1]["key"], "")
    choose(client, dropped, "")
    assert len(cards(client, among="unlabelled")) == 3

    stackfold("run", "--run", run.path)
    monkeypatch.delattr(Predictor, "decode")  # The folder's features are in the cache.
    assert (overview(client)["version"], overview(client)["n_pending"]) == (2, 0)
    assert client.get(f"/api/images/{offered[0]['key']}").json()["split"] == "train"
    assert len(read_pool(client)) == 3
    restored = choose(client, dropped, None).json()
    assert restored["overview"]["n_pending"] == 1
    assert client.get(f"/api/images/{dropped}").json()["label"] == "blue"


def test_a_new_image_is_offered_again_once_its_label_is_taken_back(stackfold, trained, reviewing):
    run = trained().run
    client = reviewing(run, new_images(1)[0].parent)
    (card,) = read_pool(client)
    for label in ("red", None):
        choose(client, card["key"], label)
        stackfold("run", "--run", run.path)
    assert read_pool(client) == [card]


def test_a_new_image_that_training_turns_down_says_why(stackfold, photos, reviewing):
    stackfold("run", "--data", photos, "--run", "run", *HEAD, "--learner", "mean")
    tested = next(row for row in read_table("run/samples.csv") if row["split"] == "test")
    copy = save(Image.open(photos / tested["id"]), Path("new/copy.bmp"))
    client = reviewing(Run(Path("run")), copy.parent)
    (card,) = read_pool(client)
    choose(client, card["key"], tested["label"])
    stackfold("run", "--run", "run")
    assert not read_pool(client)
    shown = client.get(f"/api/images/{card['key']}").json()
    assert (shown["refusal"], shown["opinion"]) == ("related to a test image", None)
    assert overview(client)["n_pending"] == 0


def test_identical_files_keep_their_own_choices(stackfold, photos, reviewing):
    shutil.copy(photos / "red/00.png", photos / "blue/copy.png")
    paths = sorted(photos.absolute().glob("*/*.png"))
    table = write_table(Path("set.csv"), [{"image": p, "label": p.parent.name} for p in paths])
    stackfold("run", "--data", table, "--run", "run", *HEAD, "--learner", "mean")
    client = reviewing(run := Run(Path("run")))
    keys = keys_by_id(client)
    original, copy = (str(photos.absolute() / name) for name in ("red/00.png", "blue/copy.png"))
    for first, second in [(original, copy), (copy, original)]:
        run.corrections.write({})
        choose(client, keys[first], "red")
        assert [card["id"] for card in cards(client, among="chosen")] == [first]
        choose(client, keys[second], "")
        assert dict(run.corrections.lines()) == {first: "red", second: ""}


@pytest.mark.skipif(os.name == "nt", reason="Windows allows no such file names")
def test_a_file_that_cannot_be_offered_is_named_with_the_reason(trained, reviewing):
    (image,) = new_images(1)
    for seed, name in enumerate(["two\nlines.png", "latin\udce9.png"]):
        save(picture(seed), image.with_name(name))
    Path("new/damaged.png").write_bytes(b"no image")
    client = reviewing(trained().run, "new")
    assert [card["id"] for card in read_pool(client)] == [str(image)]
    reasons = refused_files(client)
    assert "not an image" in reasons.pop("damaged.png")
    assert ["rename the file" in reason for reason in reasons.values()] == [True, True]


def test_a_file_is_shown_and_explained_only_as_it_was_in_training(stackfold, photos, reviewing):
    stackfold("run", "--data", photos, "--run", "run", *HEAD, "--learner", "mean")
    client = reviewing(Run(Path("run")))
    (first, second, *_), (tested, *_) = cards(client, among="train"), cards(client, among="test")

    def statuses(card):
        urls = f"/pictures/full/{card['key']}", f"/api/images/{card['key']}/explanation"
        return [client.get(url).status_code for url in urls]

    moved = photos.rename("moved")
    assert statuses(second) == [404, 404]
    stackfold("run", "--run", "run", "--data", moved)
    overview(client)
    shutil.copy(moved / tested["id"], moved / first["id"])
    assert (statuses(first), statuses(second)) == ([404, 404], [200, 200])


def test_retraining_imports_nothing_from_the_working_folder():
    Path("argparse.py").write_text("raise SystemExit(1)")
    assert subprocess.run([*STACKFOLD, "--version"], check=False).returncode == 0


def test_a_line_is_found_under_the_name_that_its_image_had(stackfold, photos, reviewing):
    run = Run(Path("run"))
    stackfold("run", "--data", photos, "--run", run.path, *HEAD, "--learner", "mean")
    run.corrections.write({"red/00.png": "blue"})
    (photos / "red/00.png").rename(photos / "red/renamed.png")
    stackfold("run", "--run", run.path, "--overwrite")
    client = reviewing(run)
    (card,) = cards(client, among="chosen")
    assert (card["id"], card["label"]) == ("red/renamed.png", "blue")
    choose(client, card["key"], None)
    assert dict(run.corrections.lines()) == {}


@pytest.mark.parametrize(
    ("script", "state", "said"),
    [
        ("raise SystemExit('Error: no disk')", "failed", "no disk"),
        ("import time; time.sleep(600)", "stopped", "was stopped"),
        ("", "done", "same as before"),
    ],
)
def test_training_that_gives_no_new_model_says_so(trained, reviewing, script, state, said):
    client = reviewing(trained().run, command=[sys.executable, "-c", script])
    client.post("/api/retraining", json={})
    if state == "stopped":
        client.delete("/api/retraining")
    wait_for(lambda: overview(client)["retraining"]["state"] != "running")
    status = overview(client)["retraining"]
    assert (status["state"], said in " ".join(status["outcome"])) == (state, True)


def test_pictures_are_only_those_that_it_was_given(trained, reviewing):
    made = trained()
    client = reviewing(made.run)
    url = f"/pictures/full/{keys_by_id(client)['000.png']}"
    shown = Image.open(io.BytesIO(client.get(url).content))
    assert np.array_equal(shown, Image.open(made.images / "000.png"))
    for name in ("000.png", "0", str(made.images / "000.png"), "..%2Fset.csv"):
        assert client.get(f"/pictures/full/{name}").status_code == 404
        choice = {"seen": {name: ["", None]}, "label": "red"}
        assert client.post("/api/choices", json=choice).status_code == 404
    assert client.get(url, headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    assert not made.run.corrections.path.exists()


def test_deep_images_are_shown_on_the_models_scale():
    tifffile.imwrite(deep := Path("deep.tif"), np.arange(1200, dtype=np.uint16).reshape(30, 40))
    dicom = Path(get_testdata_file("CT_small.dcm", download=False))
    decoding = Decoding(integer_scale=[(0, 4095)])
    for path, size in [(deep, (30, 40)), (dicom, (128, 128))]:
        shown = Image.open(io.BytesIO(pictures.full_size(path, decoding).content))
        assert np.array_equal(shown, load_pixels(path, size, decoding))


def test_an_image_is_explained(trained, reviewing):
    client = reviewing(trained().run)
    found = client.get(f"/api/images/{keys_by_id(client)['000.png']}/explanation").json()
    assert (found["label"], found["layer"][:15]) == ("red", "data:image/png;")


def test_a_run_of_version_0_1_0_works_without_similar_images(reviewing):
    old = REPOSITORY / "tests/fixtures/format1"
    run = current_run(Run(Path(shutil.copytree(old / "run", "old"))))
    client = reviewing(run, new_images(1)[0].parent)
    for card in (cards(client, among="doubts")[0], *read_pool(client)):
        shown = client.get(f"/api/images/{card['key']}").json()
        assert (bool(shown["opinion"]), shown["similar"]) == (True, [])
    tried = client.post("/api/trial", content=Path("new/0.png").read_bytes()).json()
    assert (tried["unfamiliar"], tried["similar"]) == (None, [])


def test_uncertain_images_come_first_and_their_near_copies_later():
    of_first = np.array([0.99, 0.5, 0.51, 0.7])
    probabilities = np.column_stack([of_first, 1 - of_first])
    embeddings = np.array([[0], [5], [5.3], [9]])
    assert labelling_order(SINGLE, probabilities, np.eye(4)).tolist() == [1, 2, 3, 0]
    assert labelling_order(SINGLE, probabilities, embeddings).tolist() == [1, 3, 0, 2]
    several = np.array([[0.99, 0.98], [0.01, 0.55], [0.8, 0.8]])
    assert labelling_order(MULTILABEL, several, np.eye(3)).tolist() == [1, 2, 0]
