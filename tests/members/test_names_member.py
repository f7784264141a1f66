"""Class names from the command line, with a tiny SigLIP in the place of the real one."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import sentencepiece
from helpers import (
    CLASSES,
    TINY,
    features,
    make_folders,
    make_rows,
    make_tagged,
    picture,
    probabilities,
    read_table,
    save,
    write_table,
)
from safetensors.numpy import load_file

from stackfold.backbones.siglip2_base import SPEC
from stackfold.backbones.siglip_text_tower import TEXT_TOWER
from stackfold.data.images.decode import Decoding
from stackfold.errors import StackfoldError
from stackfold.inference.class_names import ImageEncoder
from stackfold.members import text_tower
from stackfold.members.kinds import names
from stackfold.members.trunks import Trunk

PARITY = np.load(Path(__file__).parents[1] / "fixtures" / "parity.npz")
NAMED = ["--classes", ",".join(CLASSES)]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder, tokenizer = tmp_path_factory.mktemp("siglip"), io.BytesIO()
    PARITY["files/siglip/model.safetensors"].tofile(folder / "model.safetensors")
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([" ".join(CLASSES)]),
        model_writer=tokenizer,
        model_type="word",
        vocab_size=7,
        pad_id=3,
        minloglevel=2,
    )
    (folder / "tokenizer.model").write_bytes(tokenizer.getvalue())
    return folder


@pytest.fixture
def siglip(checkpoint, monkeypatch):
    """The options that train it. The tests share a cache, which saves building it each time."""
    sizes = {"patch": 5, "blocks": 3, "heads": 2, "width": 8, "mlp_width": 12}
    for spec in (SPEC, TEXT_TOWER):
        monkeypatch.setitem(vars(spec), "architecture", {**spec.architecture, **sizes})
    monkeypatch.setitem(vars(SPEC), "stride", 5)
    monkeypatch.setitem(vars(SPEC), "pooled", ("final", "block2.mean"))
    monkeypatch.setattr("stackfold.inference.class_names.USUAL_SIDE", 32)
    monkeypatch.setenv("STACKFOLD_CACHE", str(checkpoint / "cache"))
    shutil.copytree(checkpoint, "weights", ignore=shutil.ignore_patterns("cache"))
    options = ["--weights", "weights", "--depth", "head", "--image-size", "32", "--device", "cpu"]
    return ["--backbone", SPEC.name, *options]


@pytest.fixture
def read(siglip, monkeypatch):
    """A text tower that knows what the colours look like. Returns the captions that it has read."""
    files = [save(picture([9, n], n % 3), Path(f"seen/{n}.png")) for n in range(30)]
    encoder = ImageEncoder((32, 32), Decoding(), str(Path("weights").absolute()))
    found = encoder.features(files, pytest.fail)[1][:, :8]
    means = (found / np.linalg.norm(found, axis=1, keepdims=True)).reshape(10, 3, 8).mean(axis=0)
    seen = []

    def vectors(captions, weights):
        seen.extend(captions)
        return np.array([means[[name in c for name in CLASSES].index(True)] for c in captions])

    monkeypatch.setattr(text_tower, "caption_vectors", vectors)
    return seen


@pytest.fixture
def rows():
    return make_rows(Path(), 30)


def kind_in(run="runs/set", member=SPEC.name):
    return json.loads(Path(run, "model/members", member, "member.json").read_bytes())["kind"]


def unreachable(*arguments):
    raise StackfoldError("There is no connection.")


def test_predict_labels_each_image_by_itself_with_no_run(stackfold, read, photos):
    Path("photos/red/broken.png").write_bytes(b"no image")
    options = [*NAMED, "--weights", "weights"]
    said = stackfold("predict", photos, *options, "--out", "all.csv", "--sort-into", "by", status=2)
    assert "no score stands behind them" in said.err
    assert "broken.png cannot be read" in said.err
    table = read_table("all.csv")
    assert np.mean([row["label"] == Path(row["image"]).parent.name for row in table]) > 0.6
    assert len(list(Path("by").rglob("*.png"))) == len(table) == 30
    stackfold("predict", photos / "blue", *options, "--out", "few.csv")
    np.testing.assert_array_equal(probabilities("few.csv"), probabilities("all.csv")[:10])
    assert not Path("runs").exists()


@pytest.mark.parametrize("other", [("--run", "run"), ("--coverage", "0.9"), ("--group", "lot")])
def test_predict_refuses_what_needs_a_trained_model(refused, other):
    assert f"cannot go with {other[0]}" in refused("predict", ".", *NAMED, *other)


def test_a_model_predicts_explains_and_exports_with_no_text_tower(
    stackfold, siglip, read, rows, monkeypatch
):
    said = stackfold("run", "--data", write_table(Path("set.csv"), rows), *siglip).err
    assert "starting from the class names" in said
    saved = load_file(f"runs/set/model/members/{SPEC.name}/fold0.safetensors")
    assert saved["head/vectors"].shape == (3, 8)
    monkeypatch.setattr(text_tower, "caption_vectors", unreachable)
    shutil.rmtree("weights")
    tested = [row["image"] for row in rows if row["split"] == "test"]
    stackfold("export", "--out", "bundle")
    stackfold("predict", *tested, "--model", "bundle", "--out", "again.csv")
    scored = probabilities("runs/set/test_predictions.csv")
    np.testing.assert_allclose(probabilities("again.csv"), scored, atol=1e-3)
    stackfold("explain", tested[0], "--model", "bundle")
    stackfold("export", "--format", "onnx", "--out", "model.onnx")  # It checks itself.


def test_1_a_folds_labels_do_not_weigh_its_own_class_names(stackfold, siglip, read, rows):
    moved = {"red": "green", "green": "blue", "blue": "red"}
    wrong = [{**row, "label": moved[row["label"]]} if row["fold"] == 1 else row for row in rows]
    for name, table in (("a", rows), ("b", wrong)):
        stackfold("train-oof", "--data", write_table(Path(f"{name}.csv"), table), *siglip)
    in_fold = np.array([row["fold"] == 1 for row in rows if row["split"] == "train"])
    before, after = features("runs/a", SPEC.name), features("runs/b", SPEC.name)
    assert kind_in("runs/a") == "names"
    np.testing.assert_array_equal(before[in_fold], after[in_fold])
    assert np.abs(before[~in_fold] - after[~in_fold]).max() > 0.01


def test_auto_trains_without_a_tower_and_keeps_that_choice(stackfold, refused, siglip, rows):
    command = ["train-oof", "--data", write_table(Path("set.csv"), rows), *siglip]
    Path("weights/tokenizer.model").rename("aside")
    assert "tokenizer.model beside it" in refused(*command, "--class-names", "on", "--run", "on")
    assert "goes on without the class names" in stackfold(*command).err
    Path("aside").rename("weights/tokenizer.model")
    assert "already trained" in stackfold(*command).err
    assert kind_in() == "frozen"
    assert "--overwrite" in refused(*command, "--class-names", "on")
    stackfold(*command, "--class-names", "on", "--overwrite")
    assert kind_in() == "names"


@pytest.mark.parametrize("case", ["off", "numbers", "large", "several labels"])
def test_no_tower_is_fetched_where_names_are_not_used(stackfold, siglip, read, monkeypatch, case):
    rows = make_tagged(Path(), 40) if case == "several labels" else make_rows(Path(), 30)
    if case == "numbers":
        rows = [{**row, "label": CLASSES.index(row["label"])} for row in rows]
    if case == "large":
        monkeypatch.setattr(names, "SMALL_CLASS", 8)
    switch = ["--class-names", "off" if case == "off" else "auto"]
    stackfold("train-oof", "--data", write_table(Path("set.csv"), rows), *siglip, *switch)
    assert (kind_in(), read) == ("frozen", [])


def test_descriptions_stand_in_for_codes_and_are_saved(stackfold, siglip, read):
    Path("classes.txt").write_text("0: red\n1: green\n2: blue\n7: grey", "utf-8")
    data = make_folders(Path("set"), 6, ("0", "1", "2"))
    said = stackfold("train-oof", "--data", data, *siglip, "--classes", "classes.txt").err
    assert "--classes names 7" in said
    assert set(read) == set(CLASSES)
    Path("classes.txt").unlink()
    assert "already trained" in stackfold("train-oof", "--run", "runs/set", *siglip).err


def test_on_brings_its_member_into_any_run(stackfold, refused, siglip, rows):
    command = ["prepare", "--data", write_table(Path("set.csv"), rows), "--class-names", "on"]
    assert "needs pretrained weights" in refused(*command, *TINY)
    stackfold(*command, "--preset", "fast")
    assert SPEC.name in stackfold("status").out


def test_a_run_reuses_the_features_of_first_guesses(stackfold, siglip, monkeypatch):
    files = sorted(make_folders(Path("set"), 6, seed=77).rglob("*.png"))
    monkeypatch.setattr("stackfold.inference.class_names.automatic_size", lambda *_: (32, 32))
    ImageEncoder.like_a_run(files, str(Path("weights").absolute())).features(files, pytest.fail)
    monkeypatch.setattr(Trunk, "__call__", lambda *_: pytest.fail("computed again"))
    monkeypatch.setattr("stackfold.members.trained.TrainedMember.measure_latency", lambda _: 1.0)
    stackfold("train-oof", "--data", "set", *siglip, "--class-names", "off")
