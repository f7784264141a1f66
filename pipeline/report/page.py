"""Gathers the evidence about a run, and writes `report.html` and `label_issues.csv`."""

import base64
import io
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from .. import __version__
from ..data.dataset import Dataset, Split
from ..data.images.decode import UnreadableImage, decode
from ..evaluation import diagnosis
from ..evaluation.scoring import Scored
from ..evaluation.uncertainty import interval
from ..inference.predictor import Stack
from ..stacking.features import OutOfFold
from ..store.run import Run
from ..utils.hashing import is_unchanged
from . import text, verdict

_PICTURES = 12
_PICTURE_SIDE = 200
_SUSPECT = 0.3
_COVERAGES = (0.8, 0.9, 0.95)


def write_report(
    run: Run, stack: Stack, oof: OutOfFold, scored: Scored, scores: Mapping[str, Any]
) -> None:
    dataset, held_out, has_test = run.dataset(), run.stack_oof(), scores["scored_on"] == "test"
    gallery = _Gallery(dataset, run.image_files(), stack.record.white_level)

    suspicion, suggested = diagnosis.label_issues(oof.labels, held_out)
    ranking = np.argsort(-suspicion, kind="stable")
    train, classes = dataset.train, dataset.classes
    issues = (
        (
            train.ids[r],
            classes[train.labels[r]],
            classes[suggested[r]],
            round(float(suspicion[r]), 4),
        )
        for r in ranking
    )
    run.results.write_label_issues([("id", "label", "suggested_label", "suspicion"), *issues])
    suspects = ranking[suspicion[ranking] > _SUSPECT]

    answers = scored.answers
    confidence = answers.probabilities[np.arange(len(answers.labels)), answers.labels]
    mistakes = [r for r in np.argsort(-confidence) if answers.labels[r] != scored.truth[r]]
    rows = dataset.test if has_test else train

    figures, excluded = _figures(run, dataset, oof, scored, confidence, scores), run.excluded()
    template = resources.files("stackfold.report").joinpath("page.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"percent": text.percent, "name": _name}
    page = environment.from_string(template).render(
        title=run.path.resolve().name,
        version=__version__,
        sentences=verdict.sentences(scores, dataset.has_groups),
        scores=scores,
        record=stack.record,
        member_seconds={name: run.features(name).seconds() for name in scores["members"]},
        learner_seconds=run.learner_seconds(),
        contributions=diagnosis.contributions(oof),
        per_class=sorted(scores["per_class"].items(), key=lambda item: _recall(item[1])),
        figures={name: _data_url("svg+xml", svg) for name, svg in figures.items()},
        coverage=[_coverage(stack, scored, target) for target in _COVERAGES] if has_test else [],
        mistakes=gallery.cards(rows, mistakes, answers.labels, answers.probabilities),
        suspects=gallery.cards(train, suspects, suggested, held_out),
        n_suspects=len(suspects),
        summary=text.data_heading(dataset),
        copies=run.copies(),
        excluded=excluded,
        reasons=Counter(text.kind_of(item.reason) for item in excluded).most_common(),
    )
    run.results.write_report(page, figures)


def _figures(
    run: Run,
    dataset: Dataset,
    oof: OutOfFold,
    scored: Scored,
    confidence: np.ndarray,
    scores: Mapping[str, Any],
) -> dict[str, bytes]:
    # Matplotlib takes a while to import, and only this stage needs it.
    from . import drawing, figures

    classes, members, truth = dataset.classes, oof.evidence.members, scored.truth
    hits = scored.answers.labels == truth
    train, test = (
        np.bincount(s.labels, minlength=len(classes)) for s in (dataset.train, dataset.test)
    )
    logs = {name: run.features(name).fold_logs() for name in members}
    histories = {name: folds for name, folds in logs.items() if folds and "loss" in folds[0]}
    with drawing.style():
        drawn = {
            "confusion": figures.confusion(np.array(scores["confusion_matrix"]), classes),
            "reliability": figures.reliability(confidence, hits),
            "referral": figures.referral(confidence, hits),
            "member-confidence": figures.member_confidence(members, oof.labels, classes),
            "class-balance": figures.class_balance(train, test, classes),
        }
        if len(set(truth)) > 1:
            drawn["roc"], drawn["precision-recall"] = figures.curves(
                truth, scored.answers.probabilities, classes, scores["verdict"].get("positive")
            )
        if len(members) > 1:
            drawn["shared-errors"] = figures.shared_errors(
                diagnosis.shared_errors(oof), list(members)
            )
        if histories:
            drawn["learning-curves"] = figures.learning_curves(histories)
        return {name: drawing.as_file(figure, "svg") for name, figure in drawn.items()}


def _coverage(stack: Stack, scored: Scored, target: float) -> dict[str, Any]:
    sets = stack.prediction_sets(scored.answers.probabilities, target)
    covered, sizes = sets[np.arange(len(sets)), scored.truth], sets.sum(axis=1)
    return {
        "target": target,
        "reached": interval(covered, scored.units),
        "size": sizes.mean(),
        "handed_over": (sizes != 1).mean(),
        "accuracy": covered[sizes == 1].mean() if (sizes == 1).any() else None,
    }


class _Gallery:
    def __init__(self, dataset: Dataset, files: Mapping[str, Path], white: float | None) -> None:
        self._classes, self._files, self._white = dataset.classes, files, white

    def cards(
        self, split: Split, rows: Iterable[int], answers: np.ndarray, probabilities: np.ndarray
    ) -> list[dict[str, Any]]:
        return [
            {
                "id": split.ids[row],
                "label": self._classes[split.labels[row]],
                "answer": self._classes[answers[row]],
                "confidence": probabilities[row, answers[row]],
                "picture": self._thumbnail(split.digests[row]),
            }
            for row in list(rows)[:_PICTURES]
        ]

    def _thumbnail(self, digest: str) -> str | None:
        """Nothing, if the run has been parted from its images."""
        with suppress(OSError, UnreadableImage):
            if is_unchanged(self._files[digest], digest):
                decoded = decode(self._files[digest], (_PICTURE_SIDE, _PICTURE_SIDE), self._white)
                content = io.BytesIO()
                Image.fromarray(decoded.in_proportion()).save(content, "JPEG", quality=80)
                return _data_url("jpeg", content.getvalue())
        return None


def _recall(scores: Mapping[str, Any]) -> float:
    return 2 if scores["recall"] is None else scores["recall"]


def _name(name: str) -> str:
    """Cut short, so that no set of names can make the page too large."""
    return text.printable(name if len(name) <= 200 else f"{name[:100]}…{name[-99:]}")


def _data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
