"""Images that are unlike the training set are flagged, and few others."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import CLASSES, HEAD, make_folders, picture, read_table, save
from PIL import Image

from stackfold.graphs.runtime import open_session
from stackfold.learners.neighbours import Neighbours
from stackfold.learners.ops import NUMPY
from stackfold.stacking.familiarity import Familiarity


def false_alarms(seed, n_groups, size):
    rng, units = np.random.default_rng(seed), np.arange(n_groups).repeat(size)
    train = rng.normal(size=(n_groups, 12))[units] + 0.1 * rng.normal(size=(len(units), 12))
    new = rng.normal(size=(500, 12))
    neighbours = Neighbours.fit(train, units, np.arange(len(train)), new, seed)
    of_train, of_new = np.split(neighbours.distances, [len(train)])
    again = neighbours.distance(NUMPY, neighbours.embed(NUMPY, new)).ravel()
    np.testing.assert_allclose(again, of_new, atol=1e-3)
    familiarity = Familiarity.fit({"m": of_train})
    far = neighbours.distance(NUMPY, neighbours.embed(NUMPY, new + 4)).ravel()
    assert familiarity.flags({"m": far}).mean() > 0.95
    return familiarity.flags({"m": of_new}).mean()


@pytest.mark.parametrize(("n_groups", "size"), [(25, 1), (400, 1), (100, 5)])
def test_about_one_in_a_hundred_is_a_false_alarm(n_groups, size):
    assert 0.003 < np.mean([false_alarms(seed, n_groups, size) for seed in range(20)]) < 0.025


@pytest.mark.parametrize("depth", ["head", "tail"])
def test_the_flag_reaches_every_output(stackfold, depth):
    stackfold("run", "--data", make_folders(Path("photos"), 30), *HEAD, "--depth", depth)
    stripes = np.indices((32, 32, 3))[1] // 4 % 2 * 255
    for index, name in enumerate(CLASSES):
        save(picture([9, index], index), Path("new", name, "usual.png"))
    odd = save(Image.fromarray(stripes.astype(np.uint8)), Path("new/red/z-stripes.png"))

    stackfold("export", "--out", "bundle")
    stackfold("predict", "new", "--model", "bundle", "--coverage", 0.9, "--out", "new.csv")
    rows = read_table("new.csv")
    assert list(rows[0])[-1] == "unfamiliar"
    assert [row["unfamiliar"] for row in rows] == ["false"] * 3 + ["true"]
    assert (rows[-1]["image"], rows[-1]["prediction_set"]) == (str(odd), "")

    stackfold("evaluate", "--data", "new", "--out", "scores.json")
    assert json.loads(Path("scores.json").read_text())["unfamiliar"] == 0.25

    stackfold("export", "--format", "onnx", "--out", "model.onnx")
    pixels = [Image.open(row["image"]).resize((16, 16), Image.Resampling.BICUBIC) for row in rows]
    session = open_session(Path("model.onnx").read_bytes())
    (flags,) = session.run(["unfamiliar"], {"pixels": np.stack(pixels)})
    assert flags.tolist() == [False] * 3 + [True]
