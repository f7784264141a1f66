import json
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import tiny

from stackfold import backbones
from stackfold.backbones import BackboneError, Checkpoint

SOURCE = Checkpoint("owner/name", "0" * 40)


@pytest.mark.parametrize("name", sorted(backbones.registry().keys() - {"tiny"}))
def test_a_spec_survives_its_record_and_a_pickle(name):
    spec = backbones.registry()[name]
    assert backbones.from_declaration(json.loads(json.dumps(spec.declaration()))) == spec
    assert pickle.loads(pickle.dumps(spec)) == spec


def test_a_record_of_an_unknown_family_is_refused():
    with pytest.raises(BackboneError, match="family 'future'"):
        backbones.from_declaration(tiny.SPEC.declaration() | {"family": "future"})


def test_the_digest_follows_what_decides_the_features():
    spec = backbones.registry()["dinov2_small"]
    different = [
        spec,
        replace(spec, pooled=spec.pooled[::-1]),
        replace(spec, architecture={**spec.architecture, "heads": 12}),
        replace(spec, checkpoint=replace(spec.checkpoint, mean=(0, 0, 0))),
        replace(spec, checkpoint=replace(spec.checkpoint, std=(1, 1, 1))),
        replace(spec, family=backbones.families()["vit"]),
    ]
    assert len({other.architecture_digest() for other in different}) == len(different)
    assert replace(spec, name="a", priority=0).architecture_digest() == spec.architecture_digest()


def test_the_digest_follows_the_source_code_and_needs_no_keras(tmp_path):
    copy = shutil.copytree(Path(backbones.__file__).parent, tmp_path / "backbones")
    program = (
        "import sys, backbones\n"
        "print(backbones.registry()['dinov2_small'].architecture_digest())\n"
        "assert 'keras' not in sys.modules"
    )

    def digest_after_editing(file):
        with (copy / file).open("a") as source:
            source.write("# edited\n")
        return subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path)

    digests = [digest_after_editing("families/siglip.py")]
    assert digest_after_editing("families/densenet.py") == digests[0]
    digests += map(digest_after_editing, ["families/parts.py", "converters/vit.py", "loading.py"])
    assert len(set(digests)) == 4


@pytest.mark.parametrize("pooled", ["block9.mean", "block1", "block1.class", "final.mean"])
def test_an_unknown_depth_is_refused(pooled):
    with pytest.raises(BackboneError, match=f"cannot pool '{pooled}'"):
        replace(tiny.SPEC, pooled=(pooled,)).build((16, 16))


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("convnext_tiny", {"architecture": "convnext_tiny"}),
        ("dinov2_small", {"model_type": "dinov2", "hidden_size": 384, "num_attention_heads": 6}),
        ("siglip2_base", {"model_type": "siglip", "vision_config": {"model_type": "any"}}),
    ],
)
def test_a_config_gives_the_sizes_that_are_declared(name, config):
    declared, read = backbones.registry()[name], backbones.from_config(name, config, SOURCE)
    for field in ("family", "architecture", "tail_cut", "min_side", "stride"):
        assert getattr(read, field) == getattr(declared, field)


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"model_type": "resnet"}, "'resnet'"),
        ({"model_type": "dinov2_with_registers"}, "'dinov2_with_registers'"),
        ({"architecture": "convnextv2_tiny"}, "'convnextv2_tiny'"),
        ({"architecture": "convnext_tiny", "model_args": {"use_grn": True}}, "use_grn"),
        ({"model_type": "vit", "hidden_act": "quick_gelu"}, "quick_gelu"),
        ({"model_type": "vit", "num_channels": 1}, "num_channels"),
        ({"model_type": "vit", "image_size": [224, 448]}, "image_size"),
        ({"model_type": "vit", "num_hidden_layers": "12"}, "num_hidden_layers"),
        ({"model_type": "vit", "num_attention_heads": 7}, "num_attention_heads"),
        ({"model_type": "vit", "quantization_config": {"bits": 4}}, "quantization_config"),
        ({"model_type": "siglip", "vision_config": {"vision_use_head": False}}, "vision_use_head"),
        ({"model_type": "convnext", "depths": [3, 3]}, "depths"),
        ({"model_type": "convnext", "depths": 3}, "wrong type"),
    ],
)
def test_what_no_builder_supports_is_refused_by_name(config, named):
    with pytest.raises(BackboneError, match=named):
        backbones.from_config("name", config, SOURCE)


@pytest.mark.parametrize(
    ("preprocessor", "mean", "std"),
    [
        ({}, 0.5, 0.5),
        ({"image_mean": 0.2, "image_std": [0.4] * 3, "rescale_factor": 1 / 255}, 0.2, 0.4),
        ({"do_normalize": False}, 0, 1),
        ({"do_rescale": False, "image_mean": 51, "image_std": 102}, 0.2, 0.4),
    ],
)
def test_normalisation_is_restated_for_pixels_of_0_to_1(preprocessor, mean, std):
    read = backbones.read_normalisation({"model_type": "vit"}, preprocessor)
    assert read == ((mean,) * 3, (std,) * 3)
