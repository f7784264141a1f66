"""A cascade of real members, from `train-meta` to `predict`."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from helpers import as_typed, make_rows, metrics, picture, probabilities, read_table, write_table

from stackfold import StackClassifier, cli
from stackfold.graphs.runtime import open_session
from stackfold.inference.export.formulas import inputs_of
from stackfold.inference.predictor import Predictor
from stackfold.members.trained import TrainedMember
from stackfold.report import page
from stackfold.store.run import Run

CONFIG = """
{weights: none, depth: head, device: cpu, members:
 [{backbone: tiny, name: cheap, image_size: 8}, {backbone: tiny, name: costly, image_size: 24}]}
"""
CASCADE = ["--cascade", "--learner", "mean", "--accept", 0.8]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cascade")
    rows = make_rows(folder, 300, tint=25)
    (folder / "two.yaml").write_text(CONFIG)
    options = ["--data", write_table(folder / "set.csv", rows), "--config", folder / "two.yaml"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STACKFOLD_CACHE", str(folder / "cache"))
        assert cli.main(as_typed(["train-oof", *options, "--run", folder / "run"])) == 0
    for name, latency in (("cheap", 1), ("costly", 30)):
        Run(folder / "run").features(name).write_cost("latency", latency)
    return folder


@pytest.fixture
def run(stackfold, trained):
    shutil.copytree(trained / "run", "runs/set")
    assert "times less" in stackfold("train-meta", *CASCADE).out
    return Run(Path("runs/set"))


def test_6_predict_skips_members_and_gives_what_evaluate_scored(
    stackfold, run, trained, monkeypatch
):
    stackfold("evaluate")
    stackfold("export", "--out", "bundle")
    assert metrics(run.path)["cascade"]["stages"] == [["cheap"], ["costly"]]
    seen, predict, scored = Counter(), TrainedMember.predict, run.path / "test_predictions.csv"

    def counted(member, pixels):
        seen[member.record.name] += len(pixels)
        return predict(member, pixels)

    monkeypatch.setattr(TrainedMember, "predict", counted)
    for options in ([], ["--model", "bundle", "--coverage", 0.9]):
        stackfold("predict", scored, "--images", trained, "--out", "again.csv", *options)
        np.testing.assert_allclose(probabilities("again.csv"), probabilities(scored), atol=1e-3)
        for ours, theirs in zip(read_table("again.csv"), read_table(scored), strict=True):
            assert all(ours[c] == theirs[c] for c in ("label", "refer", "unfamiliar"))
        assert options or 0 < seen["costly"] < seen["cheap"] == 60


def test_the_report_reckons_with_the_cascades_own_time(stackfold, run, monkeypatch):
    shown = []
    monkeypatch.setattr(page, "_figures", lambda inputs: shown.append(inputs.diagnostics) or {})
    assert "costly alone" not in stackfold("evaluate").out
    speedup = run.model.stack().record.cascade.speedup
    assert shown[0].latencies.chosen.latency == pytest.approx(31 / speedup)


def test_16_an_answer_does_not_depend_on_its_batch(run, trained):
    predictor, paths = Predictor(run.model), sorted(trained.glob("*.png"))[-70:]
    together = predictor.predict(paths)
    alone = type(together).joined([predictor.predict([path]) for path in paths])
    np.testing.assert_allclose(alone.probabilities, together.probabilities, atol=1e-6)
    np.testing.assert_array_equal(alone.refer, together.refer)

    model = StackClassifier.load(run.path)
    np.testing.assert_array_equal(model.refer(paths), together.refer)
    sets = model.prediction_sets(paths, 0.9)
    np.testing.assert_array_equal(sets, predictor.predict(paths, 0.9).sets)


def test_the_onnx_file_flags_the_images_that_predict_does(stackfold, run, trained):
    stackfold("export", "--format", "onnx", "--out", "model.onnx")
    # Only the costly member can see a fine pattern.
    pattern = 40 * (np.indices((24, 24)).sum(axis=0) % 2 - 0.5)[..., None]
    plain = [np.asarray(picture(n, n % 3, (24, 24), tint=25)) for n in range(1000, 1100)]
    images = [(x + k * pattern).clip(0, 255).astype(np.uint8) for x in plain for k in (0, 5)]
    predictor = Predictor(run.model)
    decoded, found = [*map(predictor.decode, images)], predictor.predict(images)
    feed = {n: np.stack([d.pixels[f] for d in decoded]) for n, f in inputs_of(predictor).items()}
    flags = open_session(Path("model.onnx").read_bytes()).run(["unfamiliar", "refer"], feed)
    assert found.unfamiliar.any()
    np.testing.assert_array_equal(flags, [found.unfamiliar, found.refer])


def test_3_the_test_labels_choose_nothing(stackfold, run, trained):
    rows = read_table(trained / "set.csv")
    for row in rows:
        row["label"] = "red" if row["split"] == "test" else row["label"]
    data = ["--data", write_table(Path("other.csv"), rows), "--images", trained]
    stackfold("train-oof", *data, "--config", trained / "two.yaml", "--run", "other")
    for name in ("cheap", "costly"):
        Run(Path("other")).features(name).write_cost("latency", run.features(name).cost("latency"))
    stackfold("train-meta", "--run", "other", *CASCADE)
    ours, theirs = (each.model.stack() for each in (run, Run(Path("other"))))
    assert ours.record == theirs.record
    np.testing.assert_equal(ours.arrays(), theirs.arrays())
