"""A run leaves out the weights that can be downloaded again, and a bundle holds them."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
from helpers import REPOSITORY

from stackfold import backbones
from stackfold.members import checkpoints
from stackfold.members.checkpoints import hub
from stackfold.store.tensors import TensorFile

PARITY = np.load(REPOSITORY / "tests" / "fixtures" / "parity.npz")


def test_a_run_predicts_offline_and_a_bundle_also_exports(stackfold, photos, tmp_path, monkeypatch):
    for name in ("config.json", "model.safetensors"):
        PARITY[f"files/vit/{name}"].tofile(name)
    spec = checkpoints.find(str(tmp_path))
    source = replace(spec.checkpoint, repository="me/vit", revision="0" * 40, folder=None)
    monkeypatch.setitem(backbones.registry(), "vit", replace(spec, name="vit", checkpoint=source))
    monkeypatch.setattr(hub, "download", lambda *_, **__: tmp_path / "model.safetensors")
    options = ["--backbone", "vit", "--depth", "head", "--image-size", 40, "--folds", 2]
    stackfold("run", "--data", photos, "--run", "run", "--device", "cpu", *options)
    stackfold("export", "--run", "run", "--out", "bundle")
    assert not list(Path("run").rglob("network.safetensors"))

    monkeypatch.setattr(hub, "download", None)
    shutil.rmtree("cache")
    stackfold("export", "--model", "bundle", "--check", photos, "--out", "again")
    as_keras = ["--format", "keras", "--check", photos, "--out", "model.keras"]
    stackfold("export", "--model", "again", *as_keras)

    read, opened = TensorFile.read, set()
    monkeypatch.setattr(TensorFile, "read", lambda file: opened.add(file.path.stem) or read(file))
    for model in (["--run", "run"], ["--model", "bundle"]):
        stackfold("predict", photos, *model, "--out", f"{model[1]}.csv")
    assert Path("run.csv").read_bytes() == Path("bundle.csv").read_bytes()
    assert "fold0" in opened
    assert "network" not in opened
