"""Time limits, on a clock and a forecast that the tests control."""

from pathlib import Path

import pytest
from helpers import TINY, metrics

from stackfold.planning import time_limit as planning
from stackfold.planning.forecast import Machine
from stackfold.planning.time_limit import Option, choose
from stackfold.store.run import Run

RUN = Run(Path("runs/photos"))
THREE = "members: [tiny, {backbone: tiny, name: b, image_size: 20}, {backbone: tiny, name: c}]"


@pytest.fixture
def command(photos, monkeypatch):
    """A member is forecast to take 100 s frozen, and 400 s with its tail."""
    seconds = {"head": 100.0, "tail": 400.0}
    monkeypatch.setattr(Machine, "seconds_for", lambda _, job: seconds[job.record.settings.depth])
    Path("three.yaml").write_text(THREE)
    return [
        "run",
        "--data",
        photos,
        "--config",
        "three.yaml",
        *TINY[2:],
        "--epochs",
        1,
        "--folds",
        2,
    ]


def depths():
    return [member.depth for member in RUN.config().members]


def test_the_cheapest_gain_comes_first():
    options = [
        [Option("strong", 100, 1.0), Option("strong, small", 20, 0.6)],
        [Option("weak", 60, 0.1)],
        [Option("cheap", 2, 0.1)],
    ]
    chosen = {
        limit: [option.member for option in choose(options, limit)] for limit in (1, 30, 110, 200)
    }
    assert chosen == {
        1: [],
        30: ["cheap", "strong, small"],
        110: ["cheap", "strong"],
        200: ["cheap", "strong", "weak"],
    }


@pytest.mark.parametrize(
    ("limit", "expected"),
    [(1, ["head"]), (300, ["head"] * 2), (800, ["head", "head", "tail"]), (2000, ["tail"] * 3)],
)
def test_the_plan_fits_the_limit_and_is_saved(stackfold, command, limit, expected):
    stackfold(*command, "--time-limit", limit)
    assert depths() == expected
    for again in ([*command, "--time-limit", limit], ["run", "--run", RUN.path]):
        assert stackfold(*again).err.count("already trained") == len(expected)


def test_a_longer_limit_adds_to_what_is_trained(stackfold, command):
    stackfold(*command, "--time-limit", 150)
    said = stackfold("run", "--run", RUN.path, "--time-limit", 2000).err
    assert said.count("already trained") == 1
    assert sorted(depths()) == ["head", "tail", "tail"]


def test_members_that_turn_out_too_slow_are_dropped(stackfold, command, monkeypatch):
    def seconds_left(clock):
        return -1 if list(RUN.path.glob("features/b/folds/*.json")) else 2000

    monkeypatch.setattr(planning.Clock, "_seconds_left", seconds_left)
    assert "no time left for b, c" in stackfold(*command, "--epochs", 2, "--time-limit", 2000).err
    assert list(metrics(RUN.path)["members"]) == [m.name for m in RUN.config().members] == ["tiny"]


def test_a_long_run_says_so_at_the_start(stackfold, command, monkeypatch):
    monkeypatch.setattr(Machine, "seconds_for", lambda _, job: 2400.0)
    said = stackfold(*command, "--depth", "head").err
    assert "Expected time: about 2.0 hours\nWarning: That is over an hour" in said


def test_running_out_of_time_keeps_earlier_folds(stackfold, command):
    stackfold(*command, "--depth", "head")
    for name in ("origin.json", "folds/1.json"):
        (RUN.path / "features/b" / name).unlink()
    assert "no time left for b" in stackfold(*command, "--depth", "head", "--time-limit", 0.01).err
    assert RUN.features("b").finished_folds() == [0]


def test_only_a_size_that_nobody_chose_is_shrunk(stackfold, photos):
    command = ["train-oof", "--data", photos, *TINY[:4], "--folds", 2, "--time-limit", 0.01]
    assert "(head, 64x64)" in stackfold(*command, "--run", "a").err
    assert "(head, 224x224)" in stackfold(*command, "--run", "b", "--image-size", 224).err
