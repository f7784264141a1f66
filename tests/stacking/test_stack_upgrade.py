"""The second level that version 0.1.0 saved."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import features, probabilities, read_table
from safetensors.numpy import load_file

from stackfold.stacking.features import MetaFeatures, OutOfFold
from stackfold.stacking.format1 import upgrade
from stackfold.stacking.stack import Stack

FIXTURES = Path(__file__).parents[1] / "fixtures/format1"
RUN = FIXTURES / "run"
MEMBERS = ("tiny", "tuned", "knn")


def upgraded(model, oof=None, held_out=None):
    record = json.loads((model / "meta.json").read_text(encoding="utf-8"))
    arrays = (load_file(model / f"{name}.safetensors") for name in ("meta", "conformal"))
    stack = upgrade(record, *arrays, oof, held_out)
    return Stack.restore(stack.record, stack.arrays())


def from_the_run():
    rows = [row for row in read_table(RUN / "samples.csv") if row["split"] == "train"]
    classes, labels = np.unique([row["label"] for row in rows], return_inverse=True)
    folds = np.array([int(row["fold"]) for row in rows])
    members = MetaFeatures({name: features(RUN, name) for name in MEMBERS})
    oof = OutOfFold(members, labels, np.arange(len(rows)), folds, tuple(classes), 0)
    return upgraded(RUN / "model", oof, np.load(RUN / "meta/oof.npy"))


@pytest.mark.parametrize("load", [from_the_run, lambda: upgraded(FIXTURES / "bundle")])
def test_it_predicts_as_it_did(load):
    stack, test = load(), MetaFeatures({name: features(RUN, name, "test") for name in MEMBERS})
    found, saved = stack.predict(test), RUN / "test_predictions.csv"
    np.testing.assert_allclose(found.probabilities, probabilities(saved), atol=1e-5)
    assert [stack.classes[n] for n in found.labels] == [row["label"] for row in read_table(saved)]

    on_truth = np.sort(load_file(RUN / "model/conformal.safetensors")["on_truth"])
    # Of 24 scores, 80% of new ones reach the fifth lowest.
    np.testing.assert_equal(stack.prediction_sets(test, 0.8), found.probabilities >= on_truth[4])
