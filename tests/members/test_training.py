import json
import platform
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import TINY, features, in_new_process, metrics, picture, probabilities, save
from PIL import ImageOps
from safetensors.numpy import load_file, save_file

from stackfold.errors import StackfoldError
from stackfold.graphs.builder import Graph, tensor
from stackfold.members import device, trunk_pass

NORM_PARTS = ("weight", "bias", "running_mean", "running_var")
MODEL = Path("runs/photos/model/members/tiny")


@pytest.mark.parametrize(
    ("requested", "has_gpu", "policy"),
    [
        ("auto", True, "mixed_float16"),
        ("auto", False, "float32"),
        ("gpu", True, "mixed_float16"),
        ("cpu", True, "float32"),
    ],
)
def test_device_choice(cpu, monkeypatch, requested, has_gpu, policy):
    monkeypatch.setattr(device, "has_gpu", lambda: has_gpu)
    assert device.choose(requested).dtype_policy == policy


def test_a_card_that_goes_unused_is_explained(cpu, monkeypatch, caplog):
    monkeypatch.setattr(device, "has_gpu", lambda: False)
    monkeypatch.setattr(shutil, "which", lambda name: f"/usr/bin/{name}")
    monkeypatch.setattr(platform, "system", lambda: "Linux")
    monkeypatch.setattr(device, "_has_cudnn", lambda: False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert device.choose("auto") == device.CPU
    assert "NVIDIA card goes unused" in caplog.text
    with pytest.raises(StackfoldError, match=r"sees no GPU.*\[gpu\]"):
        device.choose("gpu")
    monkeypatch.setattr(platform, "system", lambda: "Windows")
    with pytest.raises(StackfoldError, match="KERAS_BACKEND=torch"):
        device.choose("gpu")


def test_apples_gpu_counts_under_pytorch(monkeypatch):
    available = {
        name: SimpleNamespace(is_available=lambda n=name: n == "mps") for name in ("cuda", "mps")
    }
    torch = SimpleNamespace(cuda=available["cuda"], backends=SimpleNamespace(mps=available["mps"]))
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setattr(device, "start_keras", lambda: "torch")
    assert device.choose("gpu") == device.GPU


@pytest.mark.parametrize("depth", ["head", "tail", "full"])
def test_a_reported_gpu_is_taken_and_trains_in_mixed_precision(
    stackfold, photos, cpu, monkeypatch, depth
):
    import keras

    from stackfold.members.network import Network

    monkeypatch.setattr(keras.distribution, "list_devices", lambda kind: ["gpu:0"])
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
    assert depth == "head" or (trained["tail/conv1.kernel"] != start["conv1.kernel"]).any()
    assert keras.config.dtype_policy().name == "float32"

    # Prediction loads each fold once, however many images follow, and a CPU agrees with it.
    assigned, assign = [], Network.assign
    monkeypatch.setattr(Network, "assign", lambda *given: assigned.append(1) or assign(*given))
    stackfold("predict", *[photos] * 5, "--out", "gpu.csv", "--device", "gpu")
    assert len(assigned) == {"head": 1, "tail": 3, "full": 2}[depth]
    stackfold("predict", *[photos] * 5, "--out", "cpu.csv", "--device", "cpu")
    np.testing.assert_allclose(probabilities("gpu.csv"), probabilities("cpu.csv"), atol=0.03)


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


def test_each_image_is_decoded_once_for_all_members_and_each_model_is_traced_once(
    stackfold, photos, cpu, monkeypatch
):
    import keras

    decoded, traced = [], []
    load_sizes, train_step = trunk_pass.load_sizes, keras.Model.train_step
    monkeypatch.setattr(trunk_pass, "load_sizes", lambda *a: decoded.append(1) or load_sizes(*a))
    monkeypatch.setattr(
        keras.Model, "train_step", lambda m, x: traced.append(1) or train_step(m, x)
    )
    Path("two.yaml").write_text(
        "members: [tiny, {backbone: tiny, name: b, depth: head, image_size: 20}]"
    )
    options = ["--config", "two.yaml", "--weights", "none", "--epochs", 2, "--batch-size", 7]
    stackfold("run", "--data", photos, *options, "--max-resolution", 32)
    assert (len(decoded), len(traced)) == (30, 1)


@pytest.mark.parametrize("depth", ["head", "tail", "full"])
def test_with_flips_an_image_and_its_mirror_get_one_answer(stackfold, photos, depth):
    image = picture(7)
    pair = save(image, Path("a.png")), save(ImageOps.mirror(image), Path("b.png"))
    gaps = {}
    for flag in ("--flips", "--no-flips"):
        options = ["--run", flag[2:], "--depth", depth, "--epochs", 1, "--folds", 2]
        stackfold("run", "--data", photos, *TINY, flag, *options)
        stackfold("predict", *pair, "--run", flag[2:], "--out", "pair.csv")
        gaps[flag] = np.ptp(np.log(probabilities("pair.csv")), axis=0).max()
    assert gaps["--flips"] < 1e-3 < gaps["--no-flips"]


@pytest.mark.parametrize("name", ["convnext_tiny", "dinov2_small"])
def test_the_newer_networks_train_at_any_size(stackfold, photos, name):
    options = [*TINY[2:], "--backbone", name, "--image-size", "33x40", "--folds", 2, "--epochs", 1]
    stackfold("run", "--data", photos, *options, "--depth", "tail", "--precision", "float32")
    assert metrics("runs/photos")["stack"]["accuracy"] > 0.6


def test_an_onnx_file_is_a_frozen_member_that_the_run_keeps(stackfold, refused, photos):
    graph = Graph()
    maps = graph.op(
        "Relu", graph.op("Conv", "x", np.random.default_rng(0).normal(size=(8, 3, 3, 3)))
    )
    model = graph.model([tensor("x", np.float32, [1, 3, 20, 24])], [tensor(maps, np.float32)])
    Path("Mine.onnx").write_bytes(model.SerializeToString())
    stackfold("run", "--data", photos, "--backbone", "Mine.onnx")
    assert metrics("runs/photos")["members"]["mine"]["accuracy"] > 0.8
    Path("Mine.onnx").unlink()
    assert "already trained" in stackfold("run", "--data", photos).err
    stackfold("export", "--format", "onnx", "--out", "stack.onnx")
    assert "mine is an ONNX file" in refused("export", "--format", "keras", "--out", "stack.keras")


def test_weights_from_a_folder_are_not_needed_again(stackfold, refused, photos):
    Path("mine").mkdir()
    command = ["run", "--data", photos, *TINY, "--depth", "head", "--weights", "mine"]
    assert "tiny.safetensors" in refused(*command)
    rng, tensors = np.random.default_rng(0), {}
    for block, (before, after) in enumerate([(3, 8), (8, 16)]):
        tensors[f"conv{block}.weight"] = rng.normal(size=(after, before, 3, 3)).astype("float32")
        for name in (f"conv{block}.bias", *(f"bn{block}.{part}" for part in NORM_PARTS)):
            tensors[name] = np.ones(after, "float32")
    save_file(tensors, "mine/tiny.safetensors")
    stackfold(*command)
    shutil.rmtree("mine")
    shutil.rmtree("cache")
    assert ",red," in stackfold("predict", photos / "red/00.png").out


def test_a_failed_download_is_an_error(photos):
    command = ["run", "--data", photos, *TINY, "--weights", "pretrained"]
    result = in_new_process(*command, HF_HUB_OFFLINE="1", HF_HUB_CACHE="empty")
    assert result.returncode == 2
    assert "could not be downloaded" in result.stderr
    assert "Traceback" not in result.stderr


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
    result = in_new_process(
        *command, "--run", "jax", KERAS_BACKEND="jax", STACKFOLD_CACHE="jax cache"
    )
    assert result.returncode == 0, result.stderr
    np.testing.assert_allclose(features("jax"), features("tensorflow"), atol=0.01)
