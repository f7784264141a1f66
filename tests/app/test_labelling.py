"""A run that starts from a folder and class names."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
from app_fixtures import cards, choose, colour_of, new_images, overview, read_pool, undo
from helpers import read_table
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from stackfold.app.catalog import Catalog
from stackfold.app.guesser import Guesser
from stackfold.app.labelling import place
from stackfold.app.labels import Editor, Images


def batch(client, **asked):
    return client.post("/api/batch", json={"size": 24, **asked}).json()


def splits(labelling):
    return {Path(path).name: each.split for path, each in labelling.read().places.items()}


@given(st.lists(st.sampled_from(["", *"abcdefgh"]), min_size=1, max_size=60), st.integers(0, 60))
def test_10_placed_images_stay_and_new_ones_follow_their_group(names, n_first):
    groups = {f"{n}.png": name for n, name in enumerate(names)}
    digests = {path: path for path in groups}
    first = place(digests, dict([*groups.items()][:n_first]), {}, seed=0)
    later = place(digests, groups, first, seed=0)
    assert first.items() <= later.items()
    for name in filter(None, names):
        assert len({later[path].split for path in groups if groups[path] == name}) == 1


def test_a_fifth_is_set_aside_and_an_image_that_joins_both_sides_is_refused():
    digests = {str(n): str(n) for n in range(101)}
    first = place(digests, {str(n): "" for n in range(100)}, {}, seed=0)
    tested, trained = ([p for p in first if first[p].split == side] for side in ("test", "train"))
    assert (len(tested), len(trained)) == (20, 80)
    joined = dict.fromkeys(digests, "") | dict.fromkeys([tested[0], trained[0], "100"], "a")
    assert "both" in place(digests, joined, first, seed=0)["100"].refusal


def test_3_test_images_get_no_guess_and_their_labels_change_none(started, reviewing):
    client = reviewing(started(30).run)
    offered, tested = read_pool(client), cards(client, among="untested")
    assert (len(offered), len(tested)) == (24, 6)
    url = f"/api/images/{offered[0]['key']}"
    before = client.get(url).json()["opinion"]
    for card in tested:
        assert client.get(f"/api/images/{card['key']}").json()["opinion"] is None
        assert "score" not in batch(client)["progress"]
        choose(client, card["key"], "red")
    assert client.get(url).json()["opinion"] == before
    share_of_red = np.mean([colour_of(card["id"]) == "red" for card in tested])
    assert batch(client)["progress"]["score"]["value"] == share_of_red
    assert "no training image has" in client.post("/api/retraining", json={}).text


def test_only_what_is_confirmed_is_saved_and_the_unticked_get_another_guess(started, reviewing):
    labelling = started(30)
    read_pool(client := reviewing(labelling.run))
    found = batch(client)
    wrong, *right = found["images"]
    assert not labelling.table.path.exists()
    seen = {card["key"]: ["", None] for card in right}
    client.post("/api/choices", json={"seen": seen, "label": found["guess"]})
    assert dict(labelling.table.lines()) == {card["id"]: found["guess"] for card in right}

    again = batch(client, wrong={wrong["key"]: found["guess"]}, guess=found["guess"])
    assert wrong not in again["images"]
    other = next(name for name in ("red", "green") if name != found["guess"])
    assert wrong in batch(client, guess=other)["images"]
    assert client.get("/api/labels.csv").content == labelling.table.path.read_bytes()


def test_classes_are_added_renamed_and_merged(started, reviewing):
    labelling = started(9)
    client = reviewing(labelling.run)
    first, second, *_ = read_pool(client)
    for card, label in [(first, "red"), (second, "blue"), (second, "green")]:
        choose(client, card["key"], label)

    def name(**asked):
        return client.post("/api/classes", json=asked)

    def labels():
        return [card["label"] for card in cards(client, among="train")]

    name(name="grey"), name(old="green", name="lime")
    assert (overview(client)["classes"], labels()) == (
        ["red", "lime", "blue", "grey"],
        ["red", "lime"],
    )
    assert name(old="lime", name="RED").status_code == 409
    merged = name(old="lime", name="red", merges=True)
    assert (overview(client)["classes"], labels()) == (["red", "blue", "grey"], ["red", "red"])
    assert "no class 'lime'" in choose(client, first["key"], "lime").text
    undo(client, merged)
    assert (list(labelling.classes()), labels()) == (
        ["red", "lime", "blue", "grey"],
        ["red", "lime"],
    )


def test_15_labels_and_the_split_follow_a_folder_that_moves_and_grows(started, reviewing):
    labelling = started(20)
    client = reviewing(labelling.run)
    card = read_pool(client)[0]
    choose(client, card["key"], "red")
    before = splits(labelling)
    tested = next(name for name in before if before[name] == "test")

    new_images(30, "photos")
    Image.open(f"photos/{tested}").save("photos/copy.bmp")
    Path("photos/damaged.png").write_bytes(b"no image")
    moved = Path(shutil.move("photos", "moved")).absolute()
    read_pool(client := reviewing(labelling.run, moved))
    after = splits(labelling)
    assert (before.items() < after.items(), after["copy.bmp"]) == (True, "test")
    assert [name for name, _ in client.get("/api/folder/refused").json()] == [
        str(moved / "damaged.png")
    ]
    (row,) = read_table(labelling.table.path)
    assert (row["image"], row["label"]) == (str(moved / Path(card["id"]).name), "red")


def test_15_labels_and_the_split_follow_files_that_are_renumbered_or_edited(started):
    labelling = started(10)
    editor, catalog = Editor(labelling.run, labelling), Catalog(labelling.run, is_trained=False)

    def look():
        places = labelling.take_in(None, partial(editor.follow, Images(catalog)))
        return Images(catalog, [catalog.further(path, *places[path][1:]) for path in places])

    def give(item, label):
        editor.choose(images, {item.key: (editor.labels(images).of(item.key), None)}, label, [])

    def saved():
        rows = read_table(labelling.table.path)
        return {int(Path(row["image"]).stem): (row["label"], row["split"]) for row in rows}

    images = look()
    for item in images.items.values():
        give(item, "red"), give(item, colour_of(item.id))
    # A slip that is mended before training is no correction, and casts no doubt on the score.
    assert labelling.run.corrections.is_empty()
    before = saved()

    for n in range(1, 10):
        Path(f"photos/{n}.png").replace(f"photos/{n - 1}.png")
    look()
    Image.open("photos/0.png").rotate(180).save("photos/0.png")
    look()
    assert saved() == {n - 1: before[n] for n in range(1, 10)}
    assert all(splits(labelling)[f"{n}.png"] == split for n, (_, split) in saved().items())


def test_one_batch_does_not_spread_its_class_and_labels_overrule_a_wrong_name():
    rng, truth = np.random.default_rng(0), np.arange(300) % 3
    features = np.tile(np.eye(3)[truth], 4) + rng.normal(0, 0.1, (300, 12))

    def accuracy(vectors, rows):
        guesser = Guesser(vectors, features, features[rows], np.eye(3, dtype=bool)[truth[rows]])
        return np.mean(guesser.probabilities(features).argmax(axis=1) == truth)

    assert accuracy(np.eye(3), np.arange(0, 72, 3)) == 1
    swapped = np.eye(3)[[1, 0, 2]]
    assert (accuracy(swapped, np.arange(0)), accuracy(swapped, np.arange(30))) == (1 / 3, 1)


def test_the_command_says_what_a_start_needs(refused, started):
    new_images(3, "photos")
    assert "--classes cat,dog" in refused("review", "photos", "--port", 0)
    assert "needs a folder" in refused("review", "--classes", "a,b", "--port", 0)
    assert "no model yet" in refused("status", "--run", started(3).run.path)
