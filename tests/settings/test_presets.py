from pathlib import Path

import pytest

from stackfold.errors import StackfoldError
from stackfold.settings import presets

THE_THREE = ["mobilenetv2", "densenet121", "inceptionresnetv2"]
NEWER = ["convnext_tiny", "dinov2_small"]


def resolve(text="", saved=None, **flags):
    Path("settings.yaml").write_text(text)
    return presets.resolve(presets.requested(flags, Path("settings.yaml")), saved)


@pytest.mark.parametrize(
    ("name", "backbones", "depths"),
    [
        ("fast", [THE_THREE[0], *NEWER], ["head"] * 3),
        ("balanced", THE_THREE + NEWER, ["tail"] * 3 + ["head", "tail"]),
        ("best", THE_THREE + NEWER, ["tail"] * 3 + ["head", "tail"]),
        ("classic", THE_THREE, ["full"] * 3),
    ],
)
def test_presets(name, backbones, depths):
    members = resolve(preset=name).members
    assert ([m.backbone for m in members], [m.depth for m in members]) == (backbones, depths)
    assert any(member.flips for member in members) == (name == "best")
    assert not any(member.flips for member in resolve(preset=name, flips=False).members)


def test_classic_is_the_textbook_recipe():
    config = resolve(preset="classic")
    assert [member.batch_size for member in config.members] == [10, 16, 16]
    assert (config.epochs, config.optimizer, config.learner) == (10, "adam", "logreg")
    assert (config.early_stopping, config.augment, config.head_start) == (True, False, "random")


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
    assert resolve(saved=saved).saved() == saved.saved()
    fresh = resolve(preset="fast", image_size="96", folds="3")
    assert resolve(saved=saved, preset="fast").saved() == fresh.saved()


def test_paths_in_a_file_are_relative_to_it():
    Path("project").mkdir()
    Path("project/c.yaml").write_text("data: photos")
    config = presets.resolve(presets.requested({}, Path("project/c.yaml")))
    assert config.data == str(Path("project/photos").resolve())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(encoding):
    Path("c.yaml").write_bytes("# größer\r\nlearning_rate: 1e-3\r\n".encode(encoding))
    assert presets.resolve(presets.requested({}, Path("c.yaml"))).learning_rate == 0.001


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
