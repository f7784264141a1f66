from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY
from PIL import Image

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
