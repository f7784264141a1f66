"""The fixture holds a run and a bundle as stackfold 0.1.0 wrote them."""

import itertools
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import REPOSITORY, files_of, interrupted_at, metrics, probabilities, read_table

from stackfold import StackClassifier
from stackfold.members.device import CPU
from stackfold.planning.members import MemberPlanner
from stackfold.planning.request import Request
from stackfold.store.meta import MetaFiles
from stackfold.store.run import Run

RUN, BUNDLE = Path("old/run"), Path("old/bundle")


@pytest.fixture(autouse=True)
def old():
    shutil.copytree(REPOSITORY / "tests" / "fixtures" / "format1", "old")


def assert_predicts_as_before(stackfold, *model):
    stackfold("predict", "old/images", *model, "--out", "found.csv", "--coverage", 0.8)
    expected = probabilities("old/expected.csv")
    np.testing.assert_allclose(probabilities("found.csv"), expected, atol=1e-4)


def test_a_run_opens_whole(stackfold):
    scores, samples = metrics(RUN), read_table(RUN / "samples.csv")
    assert "Stack (test)" in stackfold("status", "--run", RUN).out
    assert json.loads((RUN / "run.json").read_text())["format_version"] == 3
    assert_predicts_as_before(stackfold, "--run", RUN)
    stackfold("evaluate", "--run", RUN)
    assert metrics(RUN)["stack"] == pytest.approx(scores["stack"])
    assert metrics(RUN)["members"].keys() == scores["members"].keys()
    assert read_table(RUN / "samples.csv") == samples
    assert StackClassifier.load(RUN).oof_proba_.shape == (24, 3)
    stackfold("train-meta", "--run", RUN, "--learner", "mean", "--combine", "tuned")
    stackfold(
        "export", "--run", RUN, "--check", "old/images", "--format", "onnx", "--out", "m.onnx"
    )


def test_nothing_of_a_converted_run_needs_training_again(stackfold):
    stackfold("status", "--run", RUN)
    run = Run(RUN)
    config, inventory = run.config(), run.data.read()
    planner = MemberPlanner(run, Request(config), inventory, lambda: CPU)
    assert [planner.checked_job(member).is_done for member in config.members] == [True] * 3
    assert MetaFiles(run, inventory).stack_is_current(config.meta)


def test_a_bundle_opens_and_stays_as_it_is(stackfold, refused):
    before = files_of(BUNDLE)
    assert_predicts_as_before(stackfold, "--model", BUNDLE)
    assert files_of(BUNDLE) == before
    for copy in Path("cache").rglob("trunk.safetensors"):
        copy.write_bytes(b"damaged")
    assert_predicts_as_before(stackfold, "--model", BUNDLE)
    stackfold("export", "--model", BUNDLE, "--check", "old/images", "--out", "new")
    assert_predicts_as_before(stackfold, "--model", "new")
    (BUNDLE / "meta.safetensors").write_bytes(b"damaged")
    assert "damaged" in refused("predict", "old/images", "--model", BUNDLE)


def test_files_that_prediction_never_needed_may_be_missing(stackfold, monkeypatch):
    shutil.rmtree(RUN / "meta")
    (RUN / "excluded.csv").unlink()
    monkeypatch.setenv("STACKFOLD_CACHE", "old/expected.csv/not a folder")
    assert_predicts_as_before(stackfold, "--run", RUN)
    assert_predicts_as_before(stackfold, "--model", BUNDLE)


def test_a_read_only_run_is_opened_from_a_copy(stackfold, monkeypatch):
    before, access = files_of(RUN), os.access
    monkeypatch.setattr(os, "access", lambda path, mode: path != RUN and access(path, mode))
    assert_predicts_as_before(stackfold, "--run", RUN)
    assert files_of(RUN) == before


def test_a_run_is_never_left_half_converted(stackfold):
    before, outcomes = files_of(RUN), set()
    shutil.copytree(RUN, "untouched")
    for nth in itertools.count(2, 17):
        shutil.rmtree(RUN)
        shutil.copytree("untouched", RUN)
        with interrupted_at(nth) as written:
            stackfold("status", "--run", RUN, status=(0, 130))
        if len(written) < nth:
            break
        # Once a journal is written, the next command finishes what it lists.
        is_committed = (RUN / ".stackfold" / "journal.json").exists()
        assert is_committed or files_of(RUN) == before
        outcomes.add(is_committed)
        assert_predicts_as_before(stackfold, "--run", RUN)
    assert outcomes == {False, True}
