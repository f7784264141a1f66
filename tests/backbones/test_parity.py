"""The Keras networks against timm and transformers, through scripts/make_parity_fixture.py."""

import hashlib
import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from stackfold import backbones
from stackfold.errors import StackfoldError
from stackfold.members import checkpoints

PARITY = np.load(Path(__file__).parents[1] / "fixtures" / "parity.npz")
SIZE = PARITY["pixels"].shape[:2]
REGISTERED = sorted(backbones.registry().keys() - {"tiny", "patches"})  # That is part of ConvNeXt.
TINY_CHECKPOINTS = sorted({key.split("/")[1] for key in PARITY if key.startswith("files/")})

#: What members of format 1 pool, where their tail starts, and a hash of their saved variables'
#: names, shapes and places in the trunk or tail, taken from version 0.1.0.
FORMAT_1 = {
    "mobilenetv2": (("final",), "block14", "d678e59f680c6f32"),
    "densenet121": (("final",), "transition3", "0493af6de04c90e1"),
    "inceptionresnetv2": (("final",), "block41", "72ff109123cc5395"),
    "convnext_tiny": (("final", "block16.mean"), "block16", "ca1d17275265b80b"),
    "dinov2_small": (
        ("final", "block11.class.norm", "block11.mean.norm"),
        "block11",
        "d9db4b8e0448880a",
    ),
}
FORMAT_1_NAMES = {
    "layernorm_of_block11_class": "layernorm_of_earlier_class",
    "layernorm_of_block11_mean": "layernorm_of_patches",
}


def loaded(spec):
    network = spec.build(SIZE)
    checkpoints.initialise(spec, network, SIZE, "pretrained", seed=0)
    return network


def assert_matches(spec, network, name):
    import keras

    pixels = (PARITY["pixels"] / 255 - spec.checkpoint.mean) / spec.checkpoint.std
    outputs = keras.tree.flatten(network(pixels[None].astype("float32")))
    for entry, output in zip(spec.pooled, outputs, strict=True):
        (vector,) = keras.ops.convert_to_numpy(output)
        sample, expected = vector[:: math.ceil(len(vector) / 64)], PARITY[f"{name}/{entry}"]
        # Tight enough to tell GELU from its tanh approximation.
        assert np.linalg.norm(sample - expected) < 3e-5 * np.linalg.norm(expected), entry


def saved_variables(spec, network, pooled, tail_cut):
    import keras

    outputs = [network.outputs[spec.pooled.index(entry)] for entry in pooled]
    tail = keras.Model(network.get_layer(tail_cut).output, outputs)
    in_use = set(map(id, keras.Model(network.inputs, outputs).weights))
    in_tail = set(map(id, tail.weights))
    return {
        f"{FORMAT_1_NAMES.get(prefix, prefix)}.{v.name}": [list(v.shape), id(v) in in_tail]
        for prefix, layer in spec.name_layers(network).items()
        for v in layer.weights
        if id(v) in in_use
    }


def tiny_checkpoint(name, folder):
    for key in PARITY:
        if key.startswith(f"files/{name}/"):
            PARITY[key].tofile(folder / Path(key).name)
    return checkpoints.find(str(folder))


@pytest.mark.parametrize("name", REGISTERED)
def test_a_registered_backbone_matches_its_reference_and_format_1(name):
    spec = checkpoints.find(name)
    try:
        checkpoints.locate(spec, "pretrained")
    except StackfoldError:
        pytest.skip("needs the pretrained weights, and huggingface.co cannot be reached")
    old_pooled, old_cut, old_hash = FORMAT_1.get(name, ((), "", ""))
    spec = replace(spec, pooled=tuple(dict.fromkeys(spec.pooled + old_pooled)))
    network = loaded(spec)
    assert_matches(spec, network, name)

    named = [v for layer in spec.name_layers(network).values() for v in layer.weights]
    assert sorted(map(id, named)) == sorted(map(id, network.weights))
    assert spec.tail_cut in [layer.name for layer in network.layers]
    # The PyTorch backend refuses to build a layer with a dot in its name.
    assert [layer.name for layer in network.layers if "." in layer.name] == []
    stock = ("keras.src.layers.", "keras.src.ops.")
    assert [op.name for op in network.operations if not type(op).__module__.startswith(stock)] == []
    if name in FORMAT_1:
        variables = json.dumps(saved_variables(spec, network, old_pooled, old_cut), sort_keys=True)
        assert hashlib.sha256(variables.encode()).hexdigest()[:16] == old_hash


@pytest.mark.parametrize("name", TINY_CHECKPOINTS)
def test_a_checkpoint_folder_matches_its_reference_at_every_depth(name, tmp_path):
    spec = tiny_checkpoint(name, tmp_path)
    entries = tuple(key.split("/")[1] for key in PARITY if key.startswith(f"{name}/"))
    assert set(spec.pooled) < set(entries)
    spec = replace(spec, pooled=entries)
    assert_matches(spec, loaded(spec), name)


@pytest.mark.parametrize("name", ["vit", "siglip", "convnext"])
def test_nothing_bypasses_the_tail_cut_and_plain_keras_loads_the_network(name, tmp_path):
    import keras

    spec = tiny_checkpoint(name, tmp_path)
    network = loaded(spec)
    tail = keras.Model(network.get_layer(spec.tail_cut).output, network.outputs[0])
    assert 0 < len(tail.weights) < len(network.weights)
    network.save(tmp_path / "network.keras")
    assert_matches(spec, keras.saving.load_model(tmp_path / "network.keras"), name)


def test_pooling_early_depths_stops_the_network_early(tmp_path):
    spec = replace(tiny_checkpoint("siglip", tmp_path), pooled=("block1.mean",))
    network = loaded(spec)
    assert_matches(spec, network, "siglip")
    assert all(
        name.startswith(("tokens", "encoder.layer.0.")) for name in spec.name_layers(network)
    )
