"""The fixture holds a corrected run, its data and a bundle as stackfold 0.2.0 wrote them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import REPOSITORY, files_of, metrics, probabilities, read_table

RUN, BUNDLE = Path("old/run"), Path("old/bundle")


@pytest.fixture(autouse=True)
def old():
    shutil.copytree(REPOSITORY / "tests" / "fixtures" / "format2", "old")


def assert_predicts_as_before(stackfold, *model):
    stackfold("predict", "old/images", *model, "--out", "found.csv", "--coverage", 0.8)
    expected = probabilities("old/expected.csv")
    np.testing.assert_allclose(probabilities("found.csv"), expected, atol=1e-4)


def test_a_run_opens_whole(stackfold):
    scores, samples = metrics(RUN), read_table(RUN / "samples.csv")
    assert "Stack (test)" in stackfold("status", "--run", RUN).out
    assert_predicts_as_before(stackfold, "--run", RUN)
    stackfold("compare", "--run", RUN)
    stackfold("evaluate", "--run", RUN)
    assert metrics(RUN)["stack"] == pytest.approx(scores["stack"])
    assert read_table(RUN / "samples.csv") == samples


def test_a_run_reads_its_data_as_before_and_trains_nothing_again(stackfold):
    samples = read_table(RUN / "samples.csv")
    said = stackfold("run", "--run", RUN, "--data", "old/data/set.csv").err
    assert said.count("already trained") == 2
    assert read_table(RUN / "samples.csv") == samples
    assert json.loads((RUN / "run.json").read_text())["format_version"] == 3
    assert_predicts_as_before(stackfold, "--run", RUN)


def test_predicting_leaves_a_run_as_it_is(stackfold):
    before = files_of(RUN)
    assert_predicts_as_before(stackfold, "--run", RUN)
    assert files_of(RUN) == before


def test_a_bundle_opens_and_stays_as_it_is(stackfold):
    before = files_of(BUNDLE)
    assert_predicts_as_before(stackfold, "--model", BUNDLE)
    stackfold("export", "--model", BUNDLE, "--check", "old/images", "--out", "new")
    assert_predicts_as_before(stackfold, "--model", "new")
    assert files_of(BUNDLE) == before
