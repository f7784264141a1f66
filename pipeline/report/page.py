"""Lays out `report.html`: one page that works offline."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

import jinja2
import numpy as np

from .. import __version__
from ..data.dataset import Dataset, Exclusion
from ..data.images.decode import Decoding
from ..evaluation.diagnosis import Diagnostics
from ..evaluation.label_issues import LabelIssues
from ..evaluation.scoring import Evaluation
from ..stacking.features import OutOfFold
from ..stacking.stack import Stack
from ..store.records import MemberRecord
from ..tasks import names
from . import methods, tables, text, verdict
from .gallery import Gallery, data_url
from .layout import percent


@dataclass(frozen=True)
class ReportInputs:
    title: str
    warnings: Sequence[str]
    dataset: Dataset
    excluded: Sequence[Exclusion]
    #: The ids of each picture that the source holds more than once.
    copies: Sequence[Sequence[str]]
    #: Where each image is, by the hash of its content.
    image_files: Mapping[str, Path]
    decoding: Decoding
    #: All but the imported ones.
    members: Sequence[MemberRecord]
    stack: Stack
    oof: OutOfFold
    #: The stack's cross-validated probabilities for the training rows.
    held_out: np.ndarray
    evaluation: Evaluation
    label_issues: LabelIssues
    diagnostics: Diagnostics
    #: Each member's training time. An imported one has none.
    member_seconds: Mapping[str, float | None]
    #: Milliseconds for one image, of the members that were timed.
    member_latencies: Mapping[str, float]
    learner_seconds: Mapping[str, float]
    #: For each fold of a member that was trained in epochs, its `loss` and `watched_loss`.
    histories: Mapping[str, Sequence[Mapping[str, Sequence[float]]]]


@dataclass(frozen=True)
class Report:
    page: str
    #: The page's figures as SVG, by name.
    figures: Mapping[str, bytes]


def render_report(inputs: ReportInputs) -> Report:
    dataset, scores, issues = inputs.dataset, inputs.evaluation.scores, inputs.label_issues
    predictions, record = inputs.evaluation.predictions, inputs.stack.record
    scored = dataset.scored
    by_confidence = np.argsort(-predictions.confidence, kind="stable")
    mistakes = by_confidence[~dataset.task.hits(scored.labels, predictions.labels)[by_confidence]]
    gallery = Gallery(dataset.classes, dataset.task, inputs.image_files, inputs.decoding)
    figures, cascade = _figures(inputs), scores.cascade or inputs.diagnostics.cascade
    size = max((member.image_size for member in inputs.members), key=math.prod, default=None)

    template = resources.files("stackfold.report").joinpath("page.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {
        "percent": percent,
        "name": _name,
        "score_name": names.score_name,
    }
    environment.globals |= {"score_text": names.score_text, "gain_text": names.gain_text}
    page = environment.from_string(template).render(
        inputs=inputs,
        version=__version__,
        scores=scores,
        record=record,
        warnings=[_lines(message) for message in dict.fromkeys(inputs.warnings)],
        said=verdict.wording(scores),
        methods=methods.methods(dataset, scores, record, inputs.members),
        references=methods.references(inputs.members),
        tables={
            "confusions": tables.confusions(scores),
            "classes": tables.classes(scores),
            "clusters": tables.clusters(scores),
            "coverage": tables.coverage(inputs.diagnostics.coverage),
            "members": tables.members(
                scores, record, inputs.diagnostics, inputs.member_seconds, inputs.member_latencies
            ),
            "cascade": cascade and tables.cascade(cascade),
            "learners": tables.learners(record, inputs.learner_seconds),
        },
        input_size=size,
        rule_note=text.rule_note(scores.goal),
        figures={name: data_url("svg+xml", svg) for name, svg in figures.items()},
        mistakes=gallery.cards(scored, mistakes, predictions.labels, predictions.probabilities),
        suspects=gallery.cards(dataset.train, issues.suspects, issues.suggested, inputs.held_out),
        examples=gallery.examples(dataset.train, size) if size else {},
        summary=text.data_heading(dataset),
        reasons=Counter(text.kind_of(item.reason) for item in inputs.excluded).most_common(),
    )
    return Report(page, figures)


def _figures(inputs: ReportInputs) -> dict[str, bytes]:
    # Matplotlib takes a while to import, and only this stage needs it.
    from . import curves, drawing, figures

    dataset, scores, diagnostics = inputs.dataset, inputs.evaluation.scores, inputs.diagnostics
    truth, predictions = inputs.evaluation.data.truth, inputs.evaluation.predictions
    classes, members = dataset.classes, inputs.oof.features.members
    hits = dataset.task.hits(truth, predictions.labels)
    train, test = (
        dataset.task.class_sizes(s.labels, len(classes)) for s in (dataset.train, dataset.test)
    )
    histories = {name: folds for name, folds in inputs.histories.items() if folds}
    with drawing.style():
        drawn = {
            "reliability": curves.reliability(predictions.confidence, hits),
            "referral": curves.referral(predictions.confidence, hits),
            "member-confidence": figures.member_confidence(inputs.oof),
            "class-balance": figures.class_balance(train, test, classes),
        }
        if scores.confusion_matrix:
            drawn["confusion"] = figures.confusion(truth, predictions.labels, classes)
        if scores.stack.auc is not None:
            drawn["roc"], drawn["precision-recall"] = curves.roc_and_precision_recall(
                truth, predictions.probabilities, scores
            )
        if len(members) > 1:
            drawn["shared-errors"] = figures.shared_errors(diagnostics.shared_errors, list(members))
        if histories:
            drawn["learning-curves"] = figures.learning_curves(histories)
        if diagnostics.latencies and len(members) > 1:
            drawn["latency"] = figures.latency(diagnostics.latencies, inputs.stack.record)
        return {name: drawing.as_file(figure, "svg") for name, figure in drawn.items()}


def _lines(message: str) -> str:
    return "\n".join(map(text.printable, message[:2000].splitlines()))


def _name(name: str) -> str:
    """Cut short, so that no set of names can make the page too large."""
    return text.printable(name if len(name) <= 200 else f"{name[:100]}…{name[-99:]}")
