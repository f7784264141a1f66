"""Gathers what the report shows from a run, and writes the results of `evaluate` into it."""

import math
from dataclasses import replace

import numpy as np

from ..evaluation.clusters import find_error_clusters
from ..evaluation.diagnosis import diagnose
from ..evaluation.label_issues import LabelIssues, find_label_issues
from ..evaluation.results import CorrectionCounts, Scores
from ..evaluation.scoring import Evaluation
from ..report.page import ReportInputs, render_report
from ..settings.marks import PATCHES
from ..stacking.features import OutOfFold
from ..stacking.stack import Predictions, Stack
from ..store.inventory import Inventory
from ..store.meta import MetaFiles
from ..store.records import MemberRecord
from . import tables
from .marks import peaks_in_boxes


def save_results(files: MetaFiles, stack: Stack, oof: OutOfFold, evaluation: Evaluation) -> Scores:
    run, inventory, dataset = files.run, files.inventory, files.dataset
    held_out, records = files.held_out(), [record for record in files.members.values() if record]
    issues = find_label_issues(oof.labels, held_out, oof.task)
    scores = _with_findings_of_run(evaluation.scores, inventory, stack, oof, held_out, issues)
    seen = {
        "peaks_in_boxes": peaks_in_boxes(files, stack, evaluation.predictions.labels),
        "shrunk_by": _shrunk_by(inventory, records),
    }
    scores = scores.model_copy(update={"verdict": scores.verdict.model_copy(update=seen)})
    evaluation = replace(evaluation, scores=scores)
    latencies = {name: cost for name, cost in files.costs("latency").items() if cost is not None}
    report = render_report(
        ReportInputs(
            title=run.name,
            warnings=[message for stage in run.warnings().values() for message in stage],
            dataset=dataset,
            excluded=inventory.excluded,
            copies=inventory.copies,
            image_files=inventory.image_files(),
            decoding=inventory.decoding,
            members=records,
            stack=stack,
            oof=oof,
            held_out=held_out,
            evaluation=evaluation,
            label_issues=issues,
            diagnostics=diagnose(stack, oof, evaluation, latencies),
            member_seconds=files.costs("seconds"),
            member_latencies=latencies,
            learner_seconds=files.learner_seconds(),
            histories={
                record.name: [run.features(record.name).fold_log(k) for k in range(record.n_folds)]
                for record in records
                if record.fine_tuning
            },
        )
    )
    scored = dataset.scored
    truth = dataset.task.decode(scored.labels, dataset.classes)
    answers = tables.answers(evaluation.predictions, dataset.classes)
    rows = (
        {"image": name, **tables.cells(answer, dataset.classes, true_label=label, group=group)}
        for name, answer, label, group in zip(
            scored.ids, answers, truth, scored.groups, strict=True
        )
    )
    run.results.write(
        metrics=evaluation.scores.model_dump(mode="json"),
        predictions=list(tables.with_header(rows)),
        label_issues=issues.table(dataset.train.ids, dataset.classes),
        page=report.page,
        figures=report.figures,
    )
    run.versions.keep_results(inventory)
    return evaluation.scores


def _with_findings_of_run(
    scores: Scores,
    inventory: Inventory,
    stack: Stack,
    oof: OutOfFold,
    held_out: np.ndarray,
    issues: LabelIssues,
) -> Scores:
    """What only a run can add to the scores: its corrections, and its out-of-fold mistakes."""
    changes = {name: n for name, n in inventory.test_changes()._asdict().items() if n}
    corrections = CorrectionCounts(**changes) if changes else None
    found = {"corrections": corrections, "n_suspects": len(issues.suspects)}
    verdict = scores.verdict.model_copy(update=found)
    clusters = None
    if scores.scored_on == "test":
        answers = Predictions(held_out, stack.record.rule.decide(held_out), oof.task)
        clusters = find_error_clusters(oof.groups, oof.labels, answers, oof.classes)
    return scores.model_copy(update={"verdict": verdict, "training_error_clusters": clusters})


def _shrunk_by(inventory: Inventory, records: list[MemberRecord]) -> float | None:
    if not (records and inventory.typical_size) or PATCHES in (r.backbone for r in records):
        return None
    most_pixels = max(math.prod(record.network_size) for record in records)
    return round(math.sqrt(math.prod(inventory.typical_size) / most_pixels), 1)
