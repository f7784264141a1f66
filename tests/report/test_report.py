"""The page, drawn from simulated members and from a real run."""

import base64
import io
import os
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from helpers import HEAD, REPOSITORY, TINY, picture, read_table, save, write_table
from PIL import Image
from simulation import INDEPENDENT, as_test_set, simulate

from stackfold import backbones
from stackfold.data.dataset import Dataset, Sample
from stackfold.data.images.decode import Decoding
from stackfold.evaluation.diagnosis import diagnose
from stackfold.evaluation.label_issues import find_label_issues
from stackfold.evaluation.scoring import score_test_set
from stackfold.report.page import ReportInputs, render_report
from stackfold.settings.meta import MetaSettings
from stackfold.stacking.fitting import fit_stack
from stackfold.stacking.records import Timings
from stackfold.store.records import MemberRecord
from stackfold.utils.hashing import file_digest

ODD_NAMES = ("<script>document.title='run'</script>", "=1+1", "$x$", "猫", "007")
RUN = Path("runs/set")
SAVED = REPOSITORY / "tests/fixtures/format2/bundle/members/tiny/member.json"
RECORD = MemberRecord.model_validate_json(SAVED.read_bytes()).model_copy(
    update={
        "name": "x",
        "image_size": (24, 40),
        "weights_id": "",
        "declaration": backbones.registry()["densenet121"].declaration(),
    }
)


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
    assert len(drawn) >= 9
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


def test_predict_adds_larger_sets_for_more_coverage(stackfold, refused, photos):
    stackfold("run", "--data", photos, *HEAD)
    sizes = []
    for coverage in (0.5, 0.96):
        stackfold("predict", photos, "--coverage", coverage, "--out", "sets.csv")
        sizes.append([len(row["prediction_set"].split("|")) for row in read_table("sets.csv")])
    assert set(sizes[0]) <= {1}
    assert sum(sizes[1]) > sum(sizes[0])
    assert "needs 999" in refused("predict", photos, "--coverage", 0.999)
    assert "between 0 and 1" in refused("predict", photos, "--coverage", 90)


def report(shares, n_rows, latencies=None, **settings):
    """Of two simulated members. Every image is the same file."""
    oof, new = (simulate(seed, {"x": 2.0, "y": 1.5}, shares, n_rows) for seed in (0, 1))
    file = save(picture(0, size=(80, 60)), Path("photo.png"))
    samples = (
        Sample(f"{split}{row}", oof.classes[label], "", split, row % 5, file_digest(file), row)
        for split, rows in (("train", oof), ("test", new))
        for row, label in enumerate(rows.labels)
    )
    timings = Timings(members=latencies or {})
    fitted = fit_stack(oof, MetaSettings(learner="mean", **settings), timings=timings)
    evaluation = score_test_set(fitted.stack, as_test_set(new), INDEPENDENT)
    inputs = ReportInputs(
        title="simulated",
        warnings=[],
        dataset=Dataset(oof.classes, tuple(samples)),
        excluded=[],
        copies=[],
        image_files={file_digest(file): file},
        decoding=Decoding(),
        members=[RECORD],
        stack=fitted.stack,
        oof=oof,
        held_out=fitted.held_out,
        evaluation=evaluation,
        label_issues=find_label_issues(oof.labels, fitted.held_out),
        diagnostics=diagnose(fitted.stack, oof, evaluation, latencies),
        member_seconds={"x": 3.0, "y": None},
        member_latencies=latencies or {},
        learner_seconds=fitted.seconds,
        histories={},
    )
    return render_report(inputs), fitted.stack.record


def words(svg):
    return set(ElementTree.fromstring(svg).itertext())


def examples(page):
    section = page.partition('<div class="examples">')[2].partition("</div>")[0]
    found = re.findall(r'jpeg;base64,([^"]+)', section)
    return [Image.open(io.BytesIO(base64.b64decode(content))) for content in found]


def test_the_page_marks_a_recall_target_and_plots_the_members_that_were_timed():
    drawn, record = report((0.8, 0.2), 300, {"x": 12.0}, positive="b", recall=0.975)
    for name in ("roc", "precision-recall"):
        marks = {"target recall 97.5%", f"threshold {record.rule.threshold:.3g}"}
        assert marks <= words(drawn.figures[name])
    assert re.search(r'class="score">[\d.]+% <small>recall', drawn.page)
    assert drawn.page.count("<th>false alarms</th>") == 2
    assert words(drawn.figures["latency"]) & {"x", "y", "this stack"} == {"x"}
    assert [image.size for image in examples(drawn.page)] == [(40, 24)] * 12


def test_the_page_has_what_a_paper_needs():
    drawn, _ = report((0.8, 0.2), 300)
    assert "x [1] (weights from timm/densenet121.ra_in1k, 24 by 40 pixels, frozen" in drawn.page
    assert "y (predictions made elsewhere)" in drawn.page
    assert "<li>Huang et al. (2017)" in drawn.page
    assert re.search(r'data-head="recall">[\d.]+% \(\d+-\d+\)', drawn.page)
    auc = re.search(r"with an AUC of ([\d.]+)", drawn.page)[1]
    assert f"b, AUC {auc}" in words(drawn.figures["roc"])


def test_the_page_stays_small_with_very_many_classes():
    drawn, _ = report([1 / 300] * 300, 600)
    assert "latency" not in drawn.figures
    assert 24 <= len(examples(drawn.page)) <= 72
    assert len(drawn.page) < 1_000_000
