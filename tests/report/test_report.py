"""The report, the verdict, label issues, prediction sets and Grad-CAM."""

import base64
import os
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import (
    HEAD,
    TINY,
    make_folders,
    make_rows,
    metrics,
    picture,
    read_table,
    save,
    write_table,
)
from PIL import Image
from scipy import stats
from scipy.special import softmax

from stackfold import stages
from stackfold.data.dataset import Row
from stackfold.evaluation.diagnosis import label_issues
from stackfold.evaluation.uncertainty import interval, paired_p_value
from stackfold.inference.explain import BLEND, explain
from stackfold.inference.predictor import FirstLevel
from stackfold.report import drawing, figures, verdict
from stackfold.settings import presets
from stackfold.stacking.conformal import Conformal
from stackfold.store.run import Run

ODD_NAMES = ("<script>document.title='run'</script>", "=1+1", "$x$", "猫", "007")
RUN = Path("runs/set")


def simulated(rng, sizes, skill):
    """Labels, and calibrated probabilities that know each class as well as `skill` says."""
    labels, skill = np.repeat(np.arange(len(sizes)), sizes), np.asarray(skill)
    signal = rng.normal(size=(len(labels), len(sizes))) + np.diag(skill)[labels]
    return labels, softmax(skill * signal - skill**2 / 2 + np.log(sizes), axis=1)


@pytest.fixture
def odd_run(stackfold):
    rows = [
        {"image": save(picture(i, i % 5 % 3), Path(f"@猫&{i}.png")), "label": ODD_NAMES[i % 5]}
        for i in range(60)
    ]
    Path("two.yaml").write_text("members: [tiny, {backbone: tiny, name: frozen, depth: head}]")
    options = [*TINY[2:], "--config", "two.yaml", "--folds", 2, "--epochs", 1]
    stackfold("run", "--data", write_table(Path("set.csv"), rows), *options)
    return RUN / "report.html"


def test_the_page_is_whole_and_names_stay_text(odd_run):
    page = odd_run.read_text(encoding="utf-8")
    assert "<script" not in page
    assert not re.search(r'(src|href)="(?!data:)', page)
    drawn = {file.read_bytes() for file in RUN.glob("figures/*.svg")}
    assert len(drawn) == 9
    assert drawn == set(map(base64.b64decode, re.findall(r'svg\+xml;base64,([^"]+)', page)))
    assert page.count("data:image/jpeg") >= 2
    labels = set(ElementTree.parse(RUN / "figures/report-confusion.svg").getroot().itertext())
    assert set(ODD_NAMES[1:]) <= labels

    issues = read_table(RUN / "label_issues.csv")
    assert {row["label"] for row in issues} == {"'=1+1", *ODD_NAMES} - {"=1+1"}
    assert all(row["id"].startswith("'@") for row in issues)


def test_a_browser_shows_the_names_and_runs_nothing(odd_run):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if not browser:
        pytest.skip("needs Chromium on the PATH")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync user-data-dir=profile dump-dom"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " no-sandbox"
    command = [browser, *(f"--{flag}" for flag in flags.split()), odd_run.resolve().as_uri()]
    shown = subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout
    assert "<title>set: stackfold report</title>" in shown
    for name in ("&lt;script&gt;document.title='run'&lt;/script&gt;", *ODD_NAMES[1:]):
        assert f"<td>{name}</td>" in shown


def test_a_run_without_its_images_or_a_test_set_still_has_a_report(stackfold, photos):
    stackfold("train-oof", "--data", photos, *HEAD, "--test-size", 0)
    shutil.rmtree(photos)
    stackfold("train-meta")
    stackfold("evaluate")
    assert "by cross-validation on 30 images" in Path("runs/photos/report.html").read_text("utf-8")


def test_figures_stay_small_with_very_many_classes():
    classes = [f"class {n}" for n in range(1000)]
    labels, found = simulated(np.random.default_rng(0), [3] * 1000, [3.0] * 1000)
    matrix = np.zeros((1000, 1000), int)
    np.add.at(matrix, (labels, found.argmax(axis=1)), 1)
    with drawing.style():
        drawn = [figures.confusion(matrix, classes), *figures.curves(labels, found, classes, None)]
        assert sum(len(drawing.as_file(figure, "svg")) for figure in drawn) < 500_000


class TestUncertainty:
    def test_independent_images_give_wilsons_interval(self):
        expected = stats.binomtest(170, 200).proportion_ci(method="wilson")
        found = interval(np.arange(200) < 170, np.arange(200))
        assert found == pytest.approx((0.85, *expected), abs=1e-3)

    def test_repeating_a_groups_images_proves_nothing_more(self):
        hits, gains = np.arange(40) < 30, np.r_[np.ones(6), -np.ones(2), np.zeros(32)]
        units, repeated = np.arange(40), np.repeat(np.arange(40), 25)
        assert interval(hits[repeated], repeated) == pytest.approx(interval(hits, units))
        assert paired_p_value(gains[repeated], repeated) == paired_p_value(gains, units)
        assert paired_p_value(gains, units) == pytest.approx(stats.binomtest(6, 8).pvalue, abs=0.03)
        assert paired_p_value(gains[repeated], np.arange(1000)) < 0.001

    def test_the_verdict_in_words(self, stackfold):
        for file in sorted(make_folders(Path("set"), 30, ["red", "green"]).glob("red/*"))[:10]:
            file.unlink()
        printed = stackfold("run", "--data", "set", *HEAD).out
        assert "Taking 'red' as positive, sensitivity is" in printed
        assert "taken as independent" in printed
        assert "far below" not in printed

        scores = metrics(RUN)
        scores["members"]["other"] = scores["mean"]
        scores["verdict"]["members_used"].append("other")
        scores["verdict"] |= {"interval": (0.7, 0.65, 0.75), "out_of_fold": (0.95, 0.93, 0.97)}
        scores["verdict"]["against_mean"] |= {"gain": 0.05, "p_value": 0.01}
        said = " ".join(verdict.sentences(scores, has_groups=True))
        assert "far below the out-of-fold score of 95.0%" in said
        assert "really beats the plain mean" in said
        assert "tiny alone is cheaper" in said
        assert "independent" not in said


def test_flipped_labels_rank_high_and_a_rare_hard_class_does_not():
    rng = np.random.default_rng(0)
    labels, found = simulated(rng, [480, 480, 40], [3.0, 3.0, 0.7])
    flipped = rng.choice(960, 50, replace=False)
    labels[flipped] = 1 - labels[flipped]
    suspicion, suggested = label_issues(labels, found)
    top = np.argsort(-suspicion)
    assert np.isin(flipped, top[:100]).mean() > 0.85
    assert (suggested[flipped] == 1 - labels[flipped]).mean() > 0.9
    assert (labels[top[:40]] == 2).sum() <= 4


@pytest.mark.parametrize("n_rare", [12, 60])
def test_prediction_sets_cover_a_rare_class_too(n_rare):
    rng, covered = np.random.default_rng(0), []
    for _ in range(40):
        calibration, (labels, found) = (
            simulated(rng, [600, 400, n_rare], [2.0, 2.0, 1.0]) for _ in "ab"
        )
        hits = Conformal.calibrate(*calibration).sets(found, 0.9)[np.arange(len(labels)), labels]
        covered.append(np.bincount(labels, hits) / np.bincount(labels))
    assert np.mean(covered, axis=0) == pytest.approx(0.91, abs=0.04)


def test_predict_adds_larger_sets_for_more_coverage(stackfold, refused, photos):
    stackfold("run", "--data", photos, *HEAD)
    sizes = []
    for coverage in (0.5, 0.999):
        stackfold("predict", photos, "--coverage", coverage, "--out", "sets.csv")
        sizes.append([len(row["prediction_set"].split("|")) for row in read_table("sets.csv")])
    assert (set(sizes[0]), set(sizes[1])) == ({1}, {3})
    assert "between 0 and 1" in refused("predict", photos, "--coverage", 90)


@pytest.mark.parametrize(
    ("backbone", "depth"),
    [("tiny", "head"), ("tiny", "tail"), ("tiny", "full"), ("dinov2_small", "tail")],
)
def test_grad_cam_finds_the_patch_that_decides_the_class(stackfold, backbone, depth):
    def make(seed, corner=None):
        pixels = np.array(picture(seed, size=(84, 84))) // 2 + 40
        if corner is not None:
            pixels[corner[0] : corner[0] + 20, corner[1] : corner[1] + 20] = (255, 255, 0)
        return Image.fromarray(pixels)

    for seed, corner in enumerate(np.random.default_rng(0).integers(0, 64, (12, 2))):
        save(make(seed, corner), Path(f"set/patch/{seed}.png"))
        save(make(100 + seed), Path(f"set/plain/{seed}.png"))
    weights = "none" if backbone == "tiny" else "pretrained"
    options = ["--backbone", backbone, "--weights", weights, "--depth", depth, "--image-size", 84]
    stackfold(
        "train-oof", "--data", "set", *options, "--folds", 2, "--epochs", 1, "--device", "cpu"
    )
    stackfold("train-meta")

    new = save(make(999, (4, 58)), Path("new.png"))
    members = FirstLevel(
        stages.load_stack(Run(RUN)), [backbone], presets.resolve([{"device": "cpu"}])
    )
    (found,) = explain(members, [Row("new", new)], pytest.fail)
    heat = np.asarray(Image.fromarray(found.heat[BLEND]).resize((84, 84)))
    assert found.label == "patch"
    assert heat[4:24, 58:78].mean() > 3 * heat.mean()
    if depth == "head":
        assert "new.png: patch" in stackfold("explain", new).out
        assert Image.open("explanations/new.gradcam.png").width > 600


@pytest.mark.parametrize(
    "goal", [["--metric", "balanced_accuracy"], ["--positive", "red", "--recall", 0.3]]
)
def test_the_stack_is_not_credited_with_its_decision_rule(stackfold, goal):
    rows = [
        row for i, row in enumerate(make_rows(Path(), 160, 2, tint=6)) if i % 8 in (0, 1, 3, 5, 7)
    ]
    Path("twins.yaml").write_text("members: [tiny, {backbone: tiny, name: twin}]")
    options = [*HEAD[2:], "--config", "twins.yaml", "--learner", "mean", *goal]
    stackfold("run", "--data", write_table(Path("set.csv"), rows), *options)
    scores = metrics(RUN)
    assert scores["stack"]["accuracy"] != scores["mean"]["accuracy"]
    assert (
        scores["verdict"]["against_best_member"]["gain"]
        == scores["verdict"]["against_mean"]["gain"]
        == 0
    )
