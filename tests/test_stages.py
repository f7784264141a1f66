"""No finished work is lost, and no stale work is reused."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    HEAD,
    TINY,
    TINY_CLI,
    features,
    in_new_process,
    make_folders,
    metrics,
    picture,
    save,
)

from stackfold.store import files

FAULTY_CLI = [sys.executable, str(Path(__file__).parents[1] / "faults.py")]
TAIL = [*TINY, "--folds", "2", "--epochs", "2"]
RUN = Path("runs/photos")
TWO_MEMBERS = "members: [tiny, {backbone: tiny, name: second, image_size: 24}]"


def contents(run):
    """Every file of a run, but for locks and those that hold timings."""
    return {
        path.relative_to(run): path.read_bytes()
        for path in Path(run).rglob("*")
        if path.is_file()
        and path.suffix not in (".lock", ".part", ".html", ".svg")
        and not path.match("folds/*.json")
        and path.name != "seconds.json"
    }


def stamps(folder, pattern="**/*.*"):
    return {path: path.stat().st_mtime_ns for path in Path(folder).glob(pattern)}


@pytest.fixture
def trunk_passes(cpu, monkeypatch):
    """How many images each call has sent through a trunk."""
    from stackfold.members.network import Network

    passed, run_trunk = [], Network.run_trunk
    monkeypatch.setattr(Network, "run_trunk", lambda n, x: passed.append(len(x)) or run_trunk(n, x))
    return passed


def test_a_run_that_is_stopped_again_and_again_ends_like_an_undisturbed_one(stackfold, monkeypatch):
    command = ["run", "--data", make_folders(Path("photos"), 25), *TAIL]
    stackfold(*command, "--run", "calm")
    monkeypatch.setenv("STACKFOLD_CACHE", "cold")
    # Each attempt gets a little further: from preparing, through chunks and folds, to the scores.
    faults = [
        ("kill", 3),
        ("kill", 7),
        ("kill", 4),
        ("fill_disk", 7),
        ("interrupt", 7),
        ("kill", 4),
    ]
    faults += [("kill", 8), ("kill", 5), ("kill", 4)]
    finished = {}
    for fault, nth in faults:
        result = in_new_process(fault, nth, *command, command=FAULTY_CLI)
        assert result.returncode != 0, (fault, nth)
        assert "Traceback" not in result.stderr
        assert ("Free some disk space" in result.stderr) == (fault == "fill_disk")
        now = stamps(RUN, "features/*/folds/*.json") | stamps("cold", "*/*/*.json")
        assert finished.items() <= now.items()
        finished = now
    assert len(finished) == 2 + 4  # Both folds, and two chunks each of activations and features.
    assert "already trained" in stackfold(*command).err
    assert contents(RUN) == contents("calm")


@pytest.mark.parametrize("overwriting", [False, True])
def test_a_failure_at_any_write_is_recovered_from(stackfold, photos, monkeypatch, overwriting):
    command = ["run", "--data", photos, *HEAD, "--folds", 2, "--overwrite"]
    stackfold(*command, "--run", "older", "--seed", 1)
    command += ["--seed", 2]
    stackfold(*command, "--run", "calm")
    for nth in range(1, 100):
        shutil.rmtree(RUN, ignore_errors=True)
        if overwriting:
            shutil.copytree("older", RUN)
        writes = []

        def fsync(descriptor, writes=writes, nth=nth):
            writes.append(descriptor)
            if len(writes) == nth:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch:
            patch.setattr(files.os, "fsync", fsync)
            stackfold(*command, status=(0, 130))
        if len(writes) < nth:
            break
        stackfold(*command)
        assert contents(RUN) == contents("calm"), nth
    assert nth > 15


def test_a_finished_run_does_no_work_even_after_it_and_its_data_have_moved(stackfold, photos):
    stackfold("run", "--data", photos, *HEAD)
    RUN.rename("moved")
    photos.rename("pictures")
    before = stamps("moved/model") | stamps("moved/features")
    assert "Computing" not in in_new_process("run", "--run", "moved", "--data", "pictures").stderr
    stackfold("run", "--run", "moved")
    assert stamps("moved/model") | stamps("moved/features") == before


def test_adding_a_member_trains_only_it_and_dates_the_stack(stackfold, refused, photos):
    stackfold("run", "--data", photos, *HEAD)
    assert "Stack (test): accuracy" in stackfold("status").out
    before = stamps(RUN / "features/tiny")
    Path("two.yaml").write_text(TWO_MEMBERS)
    stackfold("train-oof", "--run", RUN, "--config", "two.yaml")
    assert stamps(RUN / "features/tiny") == before
    status = stackfold("status").out
    assert ["second", "head", "5/5"] in [line.split()[:3] for line in status.splitlines()]
    assert "out of date" in status
    assert "out of date" in refused("evaluate")
    assert "out of date" in stackfold("predict", photos).err
    stackfold("run", "--run", RUN)
    assert list(metrics(RUN)["members"]) == ["tiny", "second"]


def test_overwriting_a_member_withdraws_the_stack_and_spares_other_files(
    stackfold, refused, photos
):
    stackfold("run", "--data", photos, *HEAD)
    (RUN / "notes.txt").write_text("mine")
    stackfold("train-oof", "--run", RUN, "--image-size", 20, "--overwrite")
    assert not (RUN / "metrics.json").exists()
    assert "out of date" in refused("predict", photos)
    stackfold("run", "--run", RUN, "--folds", 3, "--overwrite")
    assert (RUN / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["features/mine.txt", "run.json"])
def test_a_folder_that_is_not_a_run_is_left_alone(refused, photos, name):
    mine = Path("mine", name)
    mine.parent.mkdir(parents=True)
    mine.write_text("{}")
    before = set(Path("mine").rglob("*"))
    for command in (["run", "--data", photos, "--overwrite"], ["evaluate"], ["train-meta"]):
        assert "run" in refused(*command, "--run", "mine")
    assert set(Path("mine").rglob("*")) == before


def test_a_run_of_a_newer_format_is_refused(stackfold, refused, photos):
    stackfold("prepare", "--data", photos)
    manifest = json.loads((RUN / "run.json").read_text())
    (RUN / "run.json").write_text(json.dumps({**manifest, "format_version": 99}))
    assert "Upgrade stackfold" in refused("status")


def test_a_new_run_sends_only_new_images_through_the_trunk(stackfold, photos, trunk_passes):
    stackfold("run", "--data", photos, *TAIL)
    (photos / "red/00.png").rename(photos / "blue/relabelled.png")
    save(picture(77, 0), photos / "red/new.png")
    stackfold("run", "--data", photos, *TAIL, "--run", "second")
    assert trunk_passes == [30, 1]


def test_a_damaged_chunk_is_computed_again(stackfold, photos):
    stackfold("train-oof", "--data", photos, *HEAD)
    (chunk,) = Path("cache").rglob("*.npy")
    os.truncate(chunk, 200)
    stackfold("train-oof", "--data", photos, *HEAD, "--run", "second")
    np.testing.assert_array_equal(features("second"), features(RUN))


def test_the_cache_is_shown_and_cleared(stackfold, photos):
    assert str(Path("cache").resolve()) in stackfold("run", "--data", photos, *HEAD).err
    Path("cache/mine.txt").write_text("mine")
    assert " MB in " in stackfold("cache").out
    stackfold("cache", "clear")
    assert [path.name for path in Path("cache").iterdir()] == ["mine.txt"]
    stackfold("predict", photos)


def test_too_little_disk_space_is_noticed_before_the_trunk_pass(refused, photos, monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    assert "STACKFOLD_CACHE" in refused("run", "--data", photos, *HEAD)
    assert not list(Path("cache").rglob("*.npy"))


def test_running_out_of_gpu_memory_names_the_batch_size(refused, photos, cpu, monkeypatch):
    import keras
    import tensorflow as tf

    def exhausted(*arguments):
        raise tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor")

    monkeypatch.setattr(keras.Model, "train_on_batch", exhausted)
    assert "--batch-size 12" in refused("run", "--data", photos, *TAIL, "--batch-size", 24)


def test_members_train_side_by_side_from_a_cold_start(stackfold, photos):
    Path("two.yaml").write_text(TWO_MEMBERS)
    options = ["--data", "photos", "--config", "two.yaml", "--weights", "none", "--depth", "head"]
    processes = [
        subprocess.Popen([*TINY_CLI, "train-oof", *options, "--backbone", name])
        for name in ("tiny", "second")
    ]
    assert [process.wait() for process in processes] == [0, 0]
    assert "on tiny, second" in stackfold("train-meta", "--learner", "mean").out


def test_a_second_process_on_one_member_is_told_so(stackfold, refused, photos):
    stackfold("prepare", "--data", photos, *HEAD)
    command = ["train-oof", "--run", str(RUN)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*FAULTY_CLI, "pause", "1", *command], **pipes) as first:
        assert first.stdout.readline() == "paused\n"
        assert "already training tiny" in refused(*command)
        first.kill()
    stackfold(*command)


def test_a_change_that_no_member_sees_keeps_them(stackfold, photos):
    (photos / "red/bad.png").write_text("broken")
    stackfold("run", "--data", photos, *HEAD)
    (photos / "red/bad.png").unlink()
    assert "already trained" in stackfold("run", "--data", photos, "--overwrite").err


def test_a_run_without_its_manifest_is_not_cleared(stackfold, refused, photos):
    stackfold("run", "--data", photos, *HEAD)
    manifest = Path("runs/photos/run.json")
    manifest.write_text(manifest.read_text().replace('"epochs"', '"epoch"'))
    assert "damaged" in refused("status")
    manifest.unlink()
    assert "left alone" in refused("run", "--data", photos, *HEAD)
    assert features("runs/photos").shape == (24, 3)


def test_a_refused_device_is_not_remembered(stackfold, refused, photos, cpu):
    assert "sees no GPU" in refused("run", "--data", photos, *HEAD, "--device", "gpu")
    stackfold("run", "--data", photos)
