"""Small trained runs, and real servers on free ports of this machine."""

import shutil
import threading
import time
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import httpx
import numpy as np
import pytest
from helpers import (
    CLASSES,
    HEAD,
    TINY_CLI,
    as_typed,
    make_rows,
    make_tagged,
    picture,
    save,
    write_table,
)

from stackfold import cli
from stackfold.app import review, server
from stackfold.app.labelling import Labelling
from stackfold.app.session import Session
from stackfold.data.images.decode import Decoding, load_pixels
from stackfold.report import page
from stackfold.store.run import Run

#: Training images that are green, red and blue, under the next class's label.
PLANTED = {"004.png": "green", "030.png": "red", "047.png": "blue"}
MARKUP = "<img src=x onerror=alert(1)>"


def _single(folder):
    rows = make_rows(folder, 90)
    for index, row in enumerate(rows):
        row["patient"] = f"{MARKUP}{index // 3}"
        if row["image"] in PLANTED:
            row["label"] = CLASSES[(CLASSES.index(row["label"]) + 1) % 3]
    return rows, ["--group", "patient"]


def _multilabel(folder):
    return make_tagged(folder), [word for name in CLASSES for word in ("--label-column", name)]


@cache
def _trained(base, kind):
    folder = base / f"app-{kind}"
    rows, options = {"single": _single, "multilabel": _multilabel}[kind](folder)
    words = ["--data", write_table(folder / "set.csv", rows), "--run", folder / "run", *HEAD]
    with (
        mock.patch.dict("os.environ", STACKFOLD_CACHE=str(base / "app-cache")),
        mock.patch.object(page, "_figures", lambda *arguments: {}),
    ):
        assert cli.main(as_typed(["run", *words, *options, "--learner", "mean"])) == 0
    return folder


@pytest.fixture
def trained(tmp_path_factory, monkeypatch):
    """Copies a run that is trained once. Its images lie in `.images`, and must not be changed."""

    def copy(kind="single"):
        base = tmp_path_factory.getbasetemp()
        folder = _trained(base, kind)
        monkeypatch.setenv("STACKFOLD_CACHE", str(base / "app-cache"))
        return SimpleNamespace(run=Run(Path(shutil.copytree(folder / "run", kind))), images=folder)

    return copy


def new_images(number, folder="new"):
    """Red, green and blue in turn, named 0.png and so on."""
    return [
        save(picture([7, n], n % 3), Path(folder, f"{n}.png").absolute()) for n in range(number)
    ]


def cards(client, **selection):
    keys = client.get("/api/keys", params=selection).json()
    return client.get("/api/images", params={"key": keys}).json() if keys else []


def choose(client, key, label, added=()):
    (card,) = client.get("/api/images", params={"key": key}).json()
    seen = {key: [card["label"], card["chosen"]]}
    return client.post("/api/choices", json={"seen": seen, "label": label, "added": list(added)})


def undo(client, reply):
    return client.delete(f"/api/steps/{reply.json()['step']}")


def overview(client):
    return client.get("/api/overview").json()


def read_pool(client):
    wait_for(lambda: not overview(client)["pool"]["task"])
    assert not (error := overview(client)["pool"]["error"]), error
    return cards(client, among="unlabelled")


def wait_for(condition):
    for _ in range(6000):
        if found := condition():
            return found
        time.sleep(0.02)
    raise TimeoutError


@contextmanager
def running(app):
    with server.listen("127.0.0.1", 0) as listener:
        instance = server.server_for(app)
        thread = threading.Thread(target=instance.run, args=[[listener]], daemon=True)
        url = server.url_of(listener)
        thread.start()
        try:
            # Plain HTTP, for which no certificates need loading.
            with httpx.Client(base_url=url, timeout=60, trust_env=False, verify=False) as client:
                wait_for(lambda: instance.started)
                yield client
        finally:
            instance.should_exit = True
            thread.join()


@pytest.fixture
def start():
    """Starts an application, and returns a client of it."""
    with ExitStack() as stack:
        yield lambda app: stack.enter_context(running(app))


@pytest.fixture
def reviewing(start):
    def begin(run, folder=None, command=TINY_CLI):
        session = Session(run, folder and Path(folder).absolute(), command)
        return start(review.create_app(session, 10**6))

    return begin


class ColourEncoder:
    """Stands in for SigLIP 2. Its embedding is the mean colour, and names are colours."""

    @classmethod
    def like_a_run(cls, paths):
        return cls()

    def features(self, paths, on_unreadable):
        pixels = np.array([load_pixels(path, (2, 2), Decoding()) for path in paths], np.float32)
        colours = pixels.mean(axis=(1, 2)) - pixels.mean(axis=(1, 2, 3))[:, None]
        return range(len(paths)), np.hstack([colours, np.tile(colours, 4)])


@pytest.fixture
def started(monkeypatch):
    """Starts a run on a folder `photos` of unlabelled images. The name `odd` is taken for blue."""
    colours = dict(zip(CLASSES, np.eye(3), strict=True)) | {"odd": np.eye(3)[2]}

    def vectors(classes):
        return np.array([colours.get(name, np.zeros(3)) for name in classes])

    monkeypatch.setattr("stackfold.app.reading.ImageEncoder", ColourEncoder)
    monkeypatch.setattr("stackfold.app.guessing.class_vectors", vectors)
    monkeypatch.setattr("stackfold.app.session.class_vectors", vectors)

    def begin(number, classes=CLASSES):
        members = [
            {
                "name": "tiny",
                "backbone": "tiny",
                "weights": "none",
                "image_size": 16,
                "depth": "head",
            }
        ]
        given = {"classes": dict.fromkeys(classes, ""), "members": members, "learner": "mean"}
        folder = new_images(number, "photos")[0].parent
        return Labelling.start(Run(Path("run")), folder, [given | {"device": "cpu"}])

    return begin


def colour_of(name):
    """The class of one of `new_images`."""
    return CLASSES[int(Path(name).stem) % 3]
