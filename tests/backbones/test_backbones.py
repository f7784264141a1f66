import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import HEAD, features, in_new_process, metrics
from safetensors.numpy import save_file

from stackfold import backbones
from stackfold.errors import StackfoldError
from stackfold.members import weights
from stackfold.settings.schema import PRETRAINED, Member

PARITY = np.load(Path(__file__).parents[1] / "fixtures" / "parity.npz")
REGISTERED = sorted(backbones.registry())
MOBILENET = [*HEAD[2:], "--backbone", "mobilenetv2", "--image-size", 32, "--folds", 2]


def checkpoint(name):
    try:
        return weights.locate(backbones.get(name), PRETRAINED)
    except StackfoldError:
        return pytest.skip("needs the pretrained weights, and huggingface.co cannot be reached")


@pytest.mark.parametrize("name", REGISTERED)
def test_converted_network_matches_its_reference(name, cpu):
    import keras

    from stackfold.members.network import Network

    keras.layers.Conv2D(1, 1)  # Shifts Keras's automatic layer names.
    pixels = PARITY["pixels"]
    member = Member(name=name, backbone=name, depth="tail", image_size=pixels.shape[:2])
    network = Network(backbones.get(name), member, cpu)
    network.initialise(checkpoint(name), seed=0)
    pooled = keras.ops.convert_to_numpy(network.tail(network.trunk(pixels[None].astype("float32"))))
    assert np.linalg.norm(pooled[0] - PARITY[name]) < 1e-4 * np.linalg.norm(PARITY[name])
    assert len(network.variables) == len(network.trunk.weights) + len(network.tail.weights)
    # The PyTorch backend refuses to build a layer with a dot in its name.
    assert [layer.name for layer in network.body.layers if "." in layer.name] == []

    assert network.is_translatable
    on_runtime = network.frozen_tail()(network.run_trunk(pixels[None]))  # Rounded at the cut.
    assert np.linalg.norm(on_runtime - pooled) < 2e-3 * np.linalg.norm(pooled)


@pytest.mark.parametrize("name", ["convnext_tiny", "dinov2_small"])
def test_the_newer_networks_train_at_any_size(stackfold, photos, name):
    options = [*HEAD[2:], "--backbone", name, "--image-size", "33x40", "--folds", 2, "--epochs", 1]
    stackfold("run", "--data", photos, *options, "--depth", "tail")
    assert metrics("runs/photos")["stack"]["accuracy"] > 0.6


def test_a_local_folder_and_the_offline_cache_give_the_same_features(stackfold, photos):
    Path("mine").mkdir()
    shutil.copy(checkpoint("mobilenetv2"), "mine/mobilenetv2.safetensors")
    stackfold("run", "--data", photos, "--run", "local", *MOBILENET, "--weights", "mine")
    options = ["--run", "hub", *MOBILENET, "--weights", "pretrained"]
    offline = in_new_process("run", "--data", photos, *options, HF_HUB_OFFLINE="1")
    assert offline.returncode == 0, offline.stderr
    np.testing.assert_array_equal(features("local", "mobilenetv2"), features("hub", "mobilenetv2"))

    shutil.rmtree("mine")
    assert "photos/red/00.png" in stackfold(
        "predict", "photos/red/00.png", "--run", "local"
    ).out.replace("\\", "/")


def test_a_failed_download_is_an_error(photos):
    command = ["run", "--data", photos, *HEAD, "--weights", "pretrained"]
    result = in_new_process(*command, HF_HUB_OFFLINE="1", HF_HUB_CACHE="empty")
    assert result.returncode == 2
    assert "could not be downloaded" in result.stderr
    assert "Traceback" not in result.stderr
    assert not list(Path("runs").rglob("*.npy"))


def test_missing_or_wrong_local_weights_are_refused(refused, photos):
    Path("mine").mkdir()
    command = ["run", "--data", photos, *HEAD, "--weights", "mine"]
    assert "tiny.safetensors" in refused(*command)
    save_file({"other.weight": np.zeros(3, dtype="float32")}, "mine/tiny.safetensors")
    assert "another network" in refused(*command)
    Path("mine/tiny.safetensors").write_bytes(b"<html>")
    assert "damaged" in refused(*command)
