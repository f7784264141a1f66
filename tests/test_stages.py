"""No finished work is lost, and no stale work is reused."""

import itertools
import json
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from helpers import (
    HEAD,
    TINY,
    TINY_CLI,
    features,
    files_of,
    in_new_process,
    interrupted_at,
    make_folders,
    metrics,
    picture,
    read_table,
    save,
)

from stackfold import stages
from stackfold.store.cache import ActivationCache

FAULTY_CLI = [sys.executable, str(Path(__file__).with_name("faults.py"))]
TAIL = [*TINY, "--folds", "2", "--epochs", "2"]
RUN = Path("runs/photos")
TWO_MEMBERS = "members: [tiny, {backbone: tiny, name: second, image_size: 24}]"


def contents(run):
    """Every file of a run, but for locks, drafts and those that hold timings."""
    return {
        path.relative_to(run): path.read_bytes()
        for path in Path(run).rglob("*")
        if path.is_file()
        and ".stackfold" not in path.parts
        and path.suffix not in (".part", ".html", ".svg")
        and not path.match("folds/*.json")
        and path.name not in ("seconds.json", "latency.json", "results.json")
    }


def stamps(folder, pattern="**/*.*"):
    return {path: path.stat().st_mtime_ns for path in Path(folder).glob(pattern)}


def zero_half(path):
    content = path.read_bytes()
    path.unlink()
    path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))


@pytest.fixture
def trunk_passes(monkeypatch):
    """How many images each chunk of a trunk's outputs has added to the cache."""
    passed, add = [], ActivationCache.add

    def counted(cache, digests, arrays):
        if "record" not in arrays:  # The thumbnails that groups are found by.
            passed.append(len(digests))
        add(cache, digests, arrays)

    monkeypatch.setattr(ActivationCache, "add", counted)
    return passed


def test_a_run_that_is_stopped_again_and_again_ends_like_an_undisturbed_one(stackfold, monkeypatch):
    command = ["run", "--data", make_folders(Path("photos"), 25), *HEAD, "--folds", 2]
    stackfold(*command, "--run", "calm")
    shutil.copytree("cache/stackfold-models", "cold/stackfold-models")  # Spares starting Keras.
    monkeypatch.setenv("STACKFOLD_CACHE", "cold")
    # Each attempt gets a little further: from preparing, through chunks and folds, to the scores.
    faults = [("kill", 3), ("kill", 11), ("kill", 10), ("fill_disk", 5), ("interrupt", 7)]
    faults += [("kill", 9), ("kill", 12)]
    finished = {}
    for fault, nth in faults:
        result = in_new_process(fault, nth, *command, command=FAULTY_CLI)
        assert result.returncode != 0, (fault, nth)
        assert "Traceback" not in result.stderr
        assert ("Free some disk space" in result.stderr) == (fault == "fill_disk")
        now = stamps(RUN, "features/*/folds/*.json") | stamps("cold", "*/*/*.safetensors")
        assert finished.items() <= now.items()
        finished = now
    assert len(finished) == 2 + 2 + 1  # Both folds, both chunks, and the thumbnails.
    assert "already trained" in stackfold(*command).err
    assert contents(RUN) == contents("calm")


@pytest.mark.parametrize("overwriting", [False, True])
def test_12_a_failure_at_any_step_loses_nothing(stackfold, photos, overwriting):
    command = ["run", "--data", photos, *HEAD, "--folds", 2, "--learner", "mean"]
    stackfold(*command, "--run", "older", "--seed", 1)
    command += ["--resplit", "--seed", 2] if overwriting else []
    if overwriting:  # So that it has the same earlier version.
        shutil.copytree("older", "calm")
    stackfold(*command, "--run", "calm")
    older = files_of("older")
    for nth in itertools.count(1, 2 if overwriting else 3):
        shutil.rmtree(RUN, ignore_errors=True)
        if overwriting:
            shutil.copytree("older", RUN)
        with interrupted_at(nth) as written:
            stackfold(*command, status=(0, 130))
        if len(written) < nth:
            break
        if overwriting:
            stackfold("status")
            assert files_of(RUN) == older or contents(RUN) == contents("calm"), nth
        stackfold(*command)
        assert contents(RUN) == contents("calm"), nth
    assert nth > 30


def test_12_an_overwrite_that_fails_keeps_the_model_and_resumes(
    stackfold, refused, photos, monkeypatch
):
    stackfold("run", "--data", photos, *HEAD)
    before = files_of(RUN)
    Path("weights").mkdir()
    Path("weights/tiny.safetensors").write_text("not weights")
    save(picture(77, 0), photos / "red/new.png")
    assert "damaged" in refused("run", "--run", RUN, "--weights", "weights", "--overwrite")
    assert files_of(RUN) == before

    with monkeypatch.context() as patch:
        patch.setattr(stages, "evaluate", mock.Mock(side_effect=KeyboardInterrupt))
        stackfold("run", "--run", RUN, "--overwrite", status=130)
    assert files_of(RUN) == before
    assert "is unfinished" in stackfold("status").out
    stackfold("evaluate")
    assert "already trained" in stackfold("run", "--run", RUN, "--overwrite").err
    assert len(read_table(RUN / "samples.csv")) == 31


@pytest.mark.parametrize("harm", [zero_half, Path.unlink])
def test_12_no_damaged_file_is_used_and_run_makes_it_again(stackfold, photos, harm):
    stackfold("run", "--data", photos, *HEAD, "--folds", 2, "--learner", "tied", "--run", "whole")
    answer, whole = stackfold("predict", photos / "red", "--run", "whole").out, contents("whole")
    for name in {*whole, Path("report.html"), Path("features/tiny/folds/0.json")} - {
        Path("run.json")
    }:
        shutil.rmtree(RUN, ignore_errors=True)
        shutil.copytree("whole", RUN)
        harm(RUN / name)
        assert stackfold("predict", photos / "red", status=(0, 2)).out in ("", answer), name
        other_fold = (
            stamps(RUN, "model/members/tiny/fold[!0].safetensors") if "0" in name.name else {}
        )
        stackfold("run", "--run", RUN)
        assert contents(RUN) == whole, name
        assert (RUN / "report.html").read_text(encoding="utf-8").endswith("</html>")
        assert other_fold.items() <= stamps(RUN).items(), name


def test_overwrite_retrains_a_member_whose_trunk_stays_the_same(stackfold, photos):
    stackfold("run", "--data", photos, *HEAD)
    before = features(RUN)
    stackfold("run", "--run", RUN, "--head", "knn", "--overwrite")
    assert np.abs(features(RUN) - before).max() > 0.01


def test_a_folder_of_the_run_may_be_a_link(stackfold, photos):
    stackfold("run", "--data", photos, *HEAD)
    (RUN / "model").symlink_to((RUN / "model").rename("elsewhere").resolve())
    stackfold("run", "--run", RUN, "--image-size", 20, "--overwrite")
    stackfold("predict", photos)
    assert (RUN / "model").is_symlink()


def test_12_a_damaged_cache_is_computed_again(stackfold, photos):
    stackfold("train-oof", "--data", photos, *HEAD)
    cached = list(Path("cache").rglob("*.safetensors"))
    assert len(cached) == 4  # The weights, their counted work, the graph and one chunk.
    for path in cached:
        zero_half(path)
    stackfold("train-oof", "--data", photos, *HEAD, "--run", "second")
    np.testing.assert_array_equal(features("second"), features(RUN))


def test_a_dropped_member_leaves_the_stack_and_is_kept_until_it_is_removed(
    stackfold, refused, photos
):
    Path("two.yaml").write_text(TWO_MEMBERS)
    both = ["run", "--data", photos, "--config", "two.yaml", "--learner", "mean"]
    stackfold(*both, "--weights", "none", "--depth", "head")
    assert "second leaves the stack" in stackfold("run", "--run", RUN, "--backbone", "tiny").err
    assert list(metrics(RUN)["members"]) == ["tiny"]
    assert "not in the stack: second" in stackfold("status").out
    assert "already trained" in stackfold("train-oof", "--run", RUN, "--backbone", "second").err
    stackfold("run", "--run", RUN)
    assert list(metrics(RUN)["members"]) == ["tiny", "second"]

    assert "The stack uses second" in refused("remove-member", "second")
    stackfold("run", "--run", RUN, "--backbone", "tiny")
    stackfold("remove-member", "second")
    assert not list(RUN.rglob("second"))
    stackfold("predict", photos)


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
    stackfold("run", "--run", RUN, "--folds", 3, "--resplit")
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


def test_the_cache_is_shown_and_cleared(stackfold, photos):
    assert str(Path("cache").resolve()) in stackfold("run", "--data", photos, *HEAD).err
    Path("cache/mine.txt").write_text("mine")
    assert " MB in " in stackfold("cache").out
    stackfold("cache", "clear")
    assert [path.name for path in Path("cache").iterdir()] == ["mine.txt"]
    stackfold("predict", photos)


def test_too_little_disk_space_is_noticed_before_the_trunk_pass(
    refused, photos, monkeypatch, trunk_passes
):
    usage = shutil.disk_usage(".")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    assert "STACKFOLD_CACHE" in refused("run", "--data", photos, *HEAD)
    assert trunk_passes == []
    assert not list(Path("cache/stackfold-models").rglob("*.safetensors"))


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
    with subprocess.Popen([*FAULTY_CLI, "pause", "6", *command], **pipes) as first:
        assert first.stdout.readline() == "paused\n"
        assert "already training tiny" in refused(*command)
        first.kill()
    stackfold(*command)


def test_a_change_that_no_member_sees_keeps_them(stackfold, photos):
    (photos / "red/bad.png").write_text("broken")
    stackfold("run", "--data", photos, *HEAD)
    (photos / "red/bad.png").unlink()
    assert "already trained" in stackfold("run", "--data", photos).err


def test_a_run_without_its_manifest_is_not_cleared(stackfold, refused, photos):
    stackfold("run", "--data", photos, *HEAD)
    manifest = Path("runs/photos/run.json")
    manifest.write_text(manifest.read_text().replace('"members"', '"member"'))
    assert "damaged" in refused("status")
    manifest.unlink()
    assert "left alone" in refused("run", "--data", photos, *HEAD)
    assert features("runs/photos").shape == (24, 3)


def test_a_refused_device_is_not_remembered(stackfold, refused, photos, cpu):
    assert "sees no GPU" in refused("run", "--data", photos, *HEAD, "--device", "gpu")
    stackfold("run", "--data", photos)
