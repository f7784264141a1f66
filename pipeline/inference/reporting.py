"""Gathers what the report shows from a run, and writes the results of `evaluate` into it."""

import math

from ..evaluation.diagnosis import diagnose
from ..evaluation.label_issues import find_label_issues
from ..evaluation.scoring import Evaluation
from ..report.page import ReportInputs, render_report
from ..stacking.features import OutOfFold
from ..stacking.stack import Stack
from ..store.meta import MetaFiles
from . import tables


def save_results(files: MetaFiles, stack: Stack, oof: OutOfFold, evaluation: Evaluation) -> None:
    run, inventory, dataset = files.run, files.inventory, files.dataset
    held_out, records = files.held_out(), [record for record in files.members.values() if record]
    issues = find_label_issues(oof.labels, held_out)
    latencies = {name: cost for name, cost in files.costs("latency").items() if cost is not None}
    report = render_report(
        ReportInputs(
            title=run.name,
            dataset=dataset,
            excluded=inventory.excluded,
            copies=inventory.copies,
            image_files=inventory.image_files(),
            decoding=inventory.decoding,
            input_size=max((record.image_size for record in records), key=math.prod, default=None),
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
    scored = dataset.test if len(dataset.test) else dataset.train
    rows = tables.rows(scored.ids, evaluation.predictions, dataset.classes)
    predictions = [[*row, dataset.classes[y]] for row, y in zip(rows, scored.labels, strict=True)]
    run.results.write(
        metrics=evaluation.scores.model_dump(mode="json"),
        predictions=[[*tables.header(dataset.classes), "true_label"], *predictions],
        label_issues=issues.table(dataset.train.ids, dataset.classes),
        page=report.page,
        figures=report.figures,
    )
