import json
from pathlib import Path

import numpy as np
import pytest
from helpers import TINY, features, in_new_process, metrics
from safetensors.numpy import load_file

from stackfold.errors import StackfoldError
from stackfold.members import device

MODEL = Path("runs/photos/model/members/tiny")


@pytest.mark.parametrize(
    ("requested", "gpus", "kind", "precision"),
    [
        ("auto", ["gpu:0"], "gpu", "mixed_float16"),
        ("auto", [], "cpu", "float32"),
        ("gpu", ["gpu:0", "gpu:1"], "gpu", "mixed_float16"),
        ("cpu", ["gpu:0"], "cpu", "float32"),
    ],
)
def test_device_choice(requested, gpus, kind, precision):
    chosen = device.choose(requested, gpus, "tensorflow")
    assert (chosen.kind, chosen.precision) == (kind, precision)


def test_asking_for_an_absent_gpu_is_an_error():
    with pytest.raises(StackfoldError, match="sees no GPU"):
        device.choose("gpu", [], "tensorflow")


@pytest.mark.parametrize("depth", ["tail", "full"])
def test_a_reported_gpu_is_taken_and_trains_in_mixed_precision(
    stackfold, photos, cpu, monkeypatch, depth
):
    import keras

    monkeypatch.setattr(keras.distribution, "list_devices", lambda kind: ["gpu:0"])
    monkeypatch.setattr(device, "start", device.start.__wrapped__)
    options = ["--device", "auto", "--depth", depth, "--folds", 2, "--epochs", 2]
    assert (
        "GPU (tensorflow, mixed precision)"
        in stackfold("run", "--data", photos, *TINY, *options).err
    )
    assert metrics("runs/photos")["stack"]["accuracy"] > 0.8
    start, trained = (
        load_file(MODEL / "network.safetensors"),
        load_file(MODEL / "fold0.safetensors"),
    )
    assert (trained["tail/conv1.kernel"] != start["conv1.kernel"]).any()
    assert keras.config.dtype_policy().name == "float32"


@pytest.mark.parametrize(
    ("recipe", "trained"),
    [
        ("depth: head", set()),
        ("depth: tail", {"conv1"}),
        ("depth: full", {"conv0", "conv1"}),
        ("preset: classic", {"conv0", "bn0", "conv1", "bn1"}),
    ],
)
def test_each_depth_trains_its_own_layers(stackfold, photos, recipe, trained):
    Path("recipe.yaml").write_text(recipe)
    stackfold(
        "run", "--data", photos, *TINY, "--config", "recipe.yaml", "--folds", 2, "--epochs", 1
    )
    start, fold = load_file(MODEL / "network.safetensors"), load_file(MODEL / "fold1.safetensors")
    changed = {
        name for name in start if (fold.get(f"tail/{name}", start[name]) != start[name]).any()
    }
    assert {name.split(".")[0] for name in changed} == trained


def test_each_image_passes_the_trunk_once_and_each_model_is_traced_once(
    stackfold, photos, cpu, monkeypatch
):
    import keras

    from stackfold.members.network import Network

    passed, traced = [], []
    run_trunk, train_step = Network.run_trunk, keras.Model.train_step
    monkeypatch.setattr(Network, "run_trunk", lambda n, x: passed.append(len(x)) or run_trunk(n, x))
    monkeypatch.setattr(
        keras.Model, "train_step", lambda m, x: traced.append(1) or train_step(m, x)
    )
    stackfold("run", "--data", photos, *TINY, "--epochs", 2, "--batch-size", 7)
    assert (sum(passed), len(traced)) == (30, 1)


def test_early_stopping_ends_a_fold_that_gets_worse(stackfold, photos):
    Path("recipe.yaml").write_text(
        "{early_stopping: true, patience: 1, learning_rate: 5, schedule: constant, epochs: 30}"
    )
    stackfold("train-oof", "--data", photos, *TINY, "--config", "recipe.yaml", "--folds", 2)
    watched = json.loads(Path("runs/photos/features/tiny/folds/0.json").read_text())["watched_loss"]
    assert len(watched) < 30
    assert np.argmin(watched) == len(watched) - 2


def test_jax_trains_as_tensorflow_does(stackfold, photos):
    command = ["run", "--data", photos, *TINY, "--folds", 2, "--epochs", 2]
    stackfold(*command, "--run", "tensorflow")
    result = in_new_process(*command, "--run", "jax", KERAS_BACKEND="jax")
    assert "CPU (jax, float32)" in result.stderr
    np.testing.assert_allclose(features("jax"), features("tensorflow"), atol=0.01)
