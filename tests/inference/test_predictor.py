from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, picture, save
from PIL import Image

from stackfold.inference.explain import BLEND, explain
from stackfold.inference.predictor import Predictor
from stackfold.store.run import Run


def test_files_arrays_and_threads_give_the_same_answers(stackfold, photos, monkeypatch):
    stackfold("run", "--data", photos, *TINY, "--folds", 2, "--epochs", 1)
    paths, model = sorted(photos.rglob("*.png")), Run(Path("runs/photos")).model
    expected = Predictor(model).predict(paths).probabilities

    predictor, arrays = Predictor(model), [np.asarray(Image.open(path)) for path in paths]
    monkeypatch.setattr(Image.Image, "save", lambda *_, **__: pytest.fail("It wrote a file."))
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda array: predictor.predict([array]).probabilities, arrays))
    np.testing.assert_allclose(np.vstack(found), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("backbone", "depth"),
    [("tiny", "head"), ("tiny", "tail"), ("tiny", "full"), ("dinov2_small", "tail")],
)
def test_grad_cam_finds_the_patch_that_decides_the_class(stackfold, backbone, depth):
    def make(seed, corner=None):
        pixels = np.array(picture(seed, size=(84, 84))) // 2 + 40
        if corner is not None:
            pixels[corner[0] : corner[0] + 20, corner[1] : corner[1] + 20] = (255, 255, 0)
        return Image.fromarray(pixels)

    for seed, corner in enumerate(np.random.default_rng(0).integers(0, 64, (12, 2))):
        save(make(seed, corner), Path(f"set/patch/{seed}.png"))
        save(make(100 + seed), Path(f"set/plain/{seed}.png"))
    weights = "none" if backbone == "tiny" else "pretrained"
    options = ["--backbone", backbone, "--weights", weights, "--depth", depth, "--image-size", 84]
    stackfold("train-oof", "--data", "set", *options, "--folds", 2, "--epochs", 1)
    stackfold("train-meta")

    new = save(make(999, (4, 58)), Path("new.png"))
    (found,) = explain(Predictor(Run(Path("runs/set")).model), [new])
    heat = np.asarray(Image.fromarray(found.heat[BLEND]).resize((84, 84)))
    assert found.label == "patch"
    assert heat[4:24, 58:78].mean() > 3 * heat.mean()
    if depth == "head":
        assert "new.png: patch" in stackfold("explain", new).out
        assert Image.open("explanations/new.gradcam.png").width > 600
