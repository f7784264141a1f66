"""Time limits, on a clock and a forecast that the tests control."""

import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import TINY, features, make_folders, metrics, picture, save

from stackfold import backbones
from stackfold.members import rehearsal
from stackfold.members.executors import Forecast, Worker
from stackfold.members.kinds.frozen import HeadTrainer
from stackfold.members.sizes import automatic_size
from stackfold.members.trunks import Trunk
from stackfold.planning import schedule
from stackfold.planning.choice import Option, choose
from stackfold.planning.schedule import Schedule
from stackfold.store.run import Run

RUN = Run(Path("runs/photos"))
THREE = "members: [tiny, {backbone: tiny, name: b, image_size: 20}, {backbone: tiny, name: c}]"


def forecast(monkeypatch, seconds):
    def of_jobs(worker):
        return Forecast(sum(map(seconds, worker._jobs.values())) / 30, 30, 0.0)

    monkeypatch.setattr(Worker, "forecast", of_jobs)
    monkeypatch.setattr(schedule, "_FEWEST_TO_FORECAST", 0)


@pytest.fixture
def command(photos, monkeypatch):
    """A member is forecast to take 100 s frozen, and 400 s with its tail."""
    seconds = {"head": 100.0, "tail": 400.0}
    forecast(monkeypatch, lambda job: seconds[job.record.depth])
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


def test_the_best_member_that_fits_leads_and_cheap_ones_fill_the_rest():
    options = [
        [Option("strong", 100, 1.0), Option("strong, small", 20, 0.6)],
        [Option("weak", 60, 0.1)],
        [Option("cheap", 2, 0.1)],
    ]
    chosen = {
        limit: [option.member for option in choose(options, limit)] for limit in (1, 30, 101, 200)
    }
    assert chosen == {
        1: [],
        30: ["strong, small", "cheap"],
        101: ["strong"],
        200: ["strong", "cheap", "weak"],
    }


@pytest.mark.parametrize(
    ("limit", "expected"),
    [(0.01, ["head"]), (300, ["head"] * 2), (800, ["head", "head", "tail"]), (2000, ["tail"] * 3)],
)
def test_the_plan_fits_the_limit_and_is_saved(stackfold, command, limit, expected):
    stackfold(*command, "--time-limit", limit)
    assert sorted(depths()) == expected
    for again in ([*command, "--time-limit", limit], ["run", "--run", RUN.path]):
        assert stackfold(*again).err.count("already trained") == len(expected)


def test_a_longer_limit_adds_to_what_is_trained(stackfold, command):
    stackfold(*command, "--time-limit", 150)
    said = stackfold("run", "--run", RUN.path, "--time-limit", 2000).err
    assert said.count("already trained") == 1
    assert sorted(depths()) == ["head", "tail", "tail"]


def test_members_that_turn_out_too_slow_are_dropped(stackfold, command, monkeypatch):
    def seconds_left(schedule):
        return -1 if list(RUN.path.glob("features/b/folds/*.json")) else 2000

    monkeypatch.setattr(Schedule, "_seconds_left", seconds_left)
    assert "no time left for b, c" in stackfold(*command, "--epochs", 2, "--time-limit", 2000).err
    assert list(metrics(RUN.path)["members"]) == [m.name for m in RUN.config().members] == ["tiny"]


def test_a_long_run_says_so_at_the_start(stackfold, command, monkeypatch):
    forecast(monkeypatch, lambda job: 2400.0)
    said = stackfold(*command, "--depth", "head").err
    assert "Expected time: about 2.0 hours\nWarning: That is over an hour" in said


def test_running_out_of_time_keeps_earlier_folds(stackfold, command):
    stackfold(*command, "--depth", "head")
    for name in ("origin.json", "folds/1.json"):
        (RUN.path / "features/b" / name).unlink()
    assert "no time left for b" in stackfold(*command, "--depth", "head", "--time-limit", 0.01).err
    assert RUN.features("b").finished_folds() == [0]


def test_only_a_size_that_nobody_chose_is_shrunk(stackfold, photos, monkeypatch):
    forecast(monkeypatch, lambda job: job.record.network_size[0])
    command = ["train-oof", "--data", photos, *TINY[:4], "--folds", 2, "--time-limit", 0.01]
    assert "(head, 64x64)" in stackfold(*command, "--run", "a").err
    assert "224x224)" in stackfold(*command, "--run", "b", "--image-size", 224).err


def test_a_tight_limit_prefers_a_small_network_to_a_large_one_on_tiny_images(
    stackfold, photos, monkeypatch
):
    large = replace(backbones.registry()["tiny"], name="large", priority=1.0)
    monkeypatch.setitem(backbones.registry(), "large", large)
    per_pixel = {"tiny": 1000 / 224**2, "large": 10_000 / 224**2}
    forecast(monkeypatch, lambda job: per_pixel[job.name] * np.prod(job.record.network_size))
    options = [*TINY[:4], "--backbone", "large", "--depth", "head", "--time-limit", 1250]
    assert "1250 s: tiny (head, 224x224)\n" in stackfold("run", "--data", photos, *options).err


def test_a_member_is_left_out_if_there_is_no_time_to_time_it(stackfold, command, monkeypatch):
    forecast(monkeypatch, lambda job: 1.0)
    monkeypatch.setattr(schedule, "_TIMING_SHARE", 0)
    stackfold(*command, "--time-limit", 2000)
    assert depths() == ["head"]


def test_a_slow_check_of_the_data_leaves_the_rest_of_the_limit_to_use(
    stackfold, command, monkeypatch
):
    later = SimpleNamespace(monotonic=lambda: time.monotonic() + 1000)
    monkeypatch.setattr(schedule, "time", later)
    stackfold(*command, "--depth", "head", "--time-limit", 2000)
    assert depths() == ["head"] * 3


def test_the_forecast_scales_up_what_it_timed_and_counts_nothing_cached(stackfold, monkeypatch):
    """On this clock an image takes a second, and a head takes two for each row."""
    ticks, call, fit = [], Trunk.__call__, HeadTrainer.fit
    monkeypatch.setattr(Trunk, "__call__", lambda t, x: ticks.append(len(x)) or call(t, x))
    monkeypatch.setattr(HeadTrainer, "fit", lambda t, x: ticks.append(2 * len(x)) or fit(t, x))
    monkeypatch.setattr(rehearsal, "time", SimpleNamespace(monotonic=lambda: sum(ticks)))
    monkeypatch.setattr(schedule, "_FEWEST_TO_FORECAST", 0)
    command = ["train-oof", "--data", make_folders(Path("set"), 24), *TINY, "--depth", "head"]
    command += ["--folds", 2, "--test-size", 0]
    assert "about 180 s" in stackfold(*command, "--run", "cold").err  # 36 images, 2 x 36 rows
    assert "about 145 s" in stackfold(*command, "--run", "cached").err


def test_timing_a_tail_changes_no_result(stackfold, photos, monkeypatch):
    command = ["train-oof", "--data", photos, *TINY, "--folds", 2, "--epochs", 2]
    stackfold(*command, "--run", "plain")
    seconds, time_folds = [], rehearsal.time_folds
    monkeypatch.setattr(rehearsal, "time_folds", lambda *a: seconds.append(time_folds(*a)) or 1)
    assert "tiny (tail" in stackfold(*command, "--run", "timed", "--time-limit", 5000).err
    assert len(seconds) == 2
    assert min(seconds) > 0
    np.testing.assert_array_equal(features("timed"), features("plain"))


@pytest.mark.parametrize(
    ("typical", "most", "size"),
    [
        ((300, 300), 224, (224, 224)),
        ((32, 32), 320, (224, 224)),
        ((256, 512), 224, (160, 320)),
        ((4000, 3000), 224, (256, 192)),
        ((4000, 4000), 320, (320, 320)),
        ((10, 5000), 224, (128, 352)),
    ],
)
def test_the_automatic_size_follows_the_images_shape(typical, most, size):
    assert automatic_size(typical, most) == size


def test_heavy_shrinking_is_pointed_out(prepared):
    for index in range(12):
        save(picture(index, size=(200, 200)), Path(f"set/{index % 2}/{index}.png"))
    assert "shrunk 12 times" in prepared("set", *TINY, "--folds", 2).said
