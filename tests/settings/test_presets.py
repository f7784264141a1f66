from pathlib import Path

import pytest

from stackfold.errors import StackfoldError
from stackfold.settings import presets
from stackfold.settings.layers import requested

THE_THREE = ["mobilenetv2", "densenet121", "inceptionresnetv2"]
NEWER = ["convnext_tiny", "dinov2_small"]


def resolve(text="", saved=None, **flags):
    Path("settings.yaml").write_text(text)
    return presets.resolve(requested(flags, Path("settings.yaml")), saved)


@pytest.mark.parametrize(
    ("name", "backbones", "depths"),
    [
        ("fast", [THE_THREE[0], *NEWER], ["head"] * 3),
        ("balanced", [*THE_THREE, *NEWER, "siglip2_base"], ["tail"] + ["head"] * 5),
        (
            "best",
            [*THE_THREE, *NEWER, "siglip2_base", "patches"],
            ["tail", *["head"] * 3, "tail", "head", "head"],
        ),
        ("classic", THE_THREE, ["full"] * 3),
    ],
)
def test_presets(name, backbones, depths):
    members = resolve(preset=name).members
    assert ([m.backbone for m in members], [m.depth for m in members]) == (backbones, depths)
    assert not any(member.flips for member in members)  # A class may be 'left' or 'right'.


def test_classic_is_the_textbook_recipe():
    config = resolve(preset="classic")
    recipe = config.training
    assert [member.batch_size for member in config.members] == [10, 16, 16]
    assert (recipe.epochs, recipe.optimizer, config.meta.learner) == (10, "adam", "logreg")
    assert (recipe.early_stopping, recipe.augment, recipe.head_start) == (True, False, "random")


def test_flags_override_the_file_which_overrides_the_preset():
    config = resolve("preset: classic\nepochs: 3\nbatch_size: 4", epochs="5")
    assert {(m.depth, m.epochs, m.batch_size) for m in config.members} == {("full", 5, 4)}


def test_members_have_their_own_settings():
    config = resolve(
        "image_size: 96\n"
        "members: [mobilenetv2, {backbone: mobilenetv2, name: big, image_size: 8x9}]"
    )
    assert [(m.name, m.image_size) for m in config.members] == [
        ("mobilenetv2", (96, 96)),
        ("big", (8, 9)),
    ]


def test_a_later_stage_starts_from_the_saved_settings():
    saved = resolve(preset="classic", image_size="96", folds="3")
    assert resolve(saved=saved).flat() == saved.flat()
    fresh = resolve(preset="fast", image_size="96", folds="3")
    assert resolve(saved=saved, preset="fast").flat() == fresh.flat()


@pytest.mark.parametrize(
    "text", ["", "image_size: 96\nlearner: mean", "members: [{backbone: densenet121, epochs: 2}]"]
)
def test_overrides_say_no_more_than_it_takes(text):
    config = resolve(text, preset="classic")
    layer = presets.overrides(config)
    assert presets.resolve([{"preset": "classic", **layer}]) == config
    assert set(layer) == {line.split(":")[0] for line in text.splitlines()}


@pytest.mark.parametrize(
    ("backbone", "name"),
    [
        ("MobileNetV2", "mobilenetv2"),
        ("hf:google/ViT-base.224@main", "vit-base-224"),
        ("models/My Net.onnx", "my-net"),
    ],
)
def test_a_member_is_named_after_its_backbone(backbone, name):
    (member,) = presets.choose_members(resolve(), [backbone])
    assert member.name == name
    assert Path(member.backbone).is_absolute() == backbone.endswith(".onnx")


def test_paths_in_a_file_are_relative_to_it():
    Path("project").mkdir()
    Path("project/c.yaml").write_text("data: photos")
    config = presets.resolve(requested({}, Path("project/c.yaml")))
    assert config.data.data == str(Path("project/photos").resolve())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(encoding):
    Path("c.yaml").write_bytes("# größer\r\nlearning_rate: 1e-3\r\n".encode(encoding))
    assert presets.resolve(requested({}, Path("c.yaml"))).training.learning_rate == 0.001


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch: 3", "Did you mean 'epochs'"),
        ("members: [{backbone: mobilenetv2, dept: head}]", "Did you mean 'depth'"),
        ("depth: tial", "Did you mean 'tail'"),
        ("preset: clasic", "Did you mean 'classic'"),
        ("epochs: many", "'epochs' cannot be 'many'"),
        ("epochs: 2.5", "'epochs' cannot be 2.5"),
        ("epochs: true", "it takes a number"),
        ("folds: 1", "greater than or equal to 2"),
        ("test_size: 20", "less than 1"),
        ("learning_rate: .nan", "finite"),
        ("image_size: big", "height x width"),
        ("image_size: 99999", "2048"),
        ("members: mobilenetv2", "takes a list"),
        ("members: []", "at least 1"),
        ("members: [mobilenetv2, mobilenetv2]", "its own name"),
        ("members: [{backbone: mobilenetv2, name: ../up}]", "lower-case letters"),
        ("epochs: 1\nepochs: 2", "duplicate key"),
        ("epochs: [", "not valid YAML"),
        ("epochs: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("- epochs", "'setting: value'"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(StackfoldError, match=message):
        resolve(text)
