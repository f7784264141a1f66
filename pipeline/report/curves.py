"""The figures that show what happens as a threshold on the probabilities moves."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from ..evaluation.results import Scores
from ..tasks import UNKNOWN
from .drawing import LIMIT_LINE, canvas, figure_of, short
from .phrases import target

_MOST_CURVES = 6
_MOST_POINTS = 300
_MOST_POOLED_CASES = 2_000_000
_FAINT: dict[str, Any] = {"color": "#999999", "linestyle": ":", "linewidth": 1}


def roc_and_precision_recall(
    truth: np.ndarray, probabilities: np.ndarray, scores: Scores
) -> tuple[Figure, Figure]:
    """Under a recall target, both mark the target and where the threshold landed."""
    roc, precision_recall = canvas().subplots(), canvas().subplots()
    positive = scores.verdict.positive
    problems = _one_against_rest(truth, probabilities, scores)
    areas = []
    for is_positive, score in problems.values():
        found, false = _flagged(is_positive, score)
        recall, precision = np.r_[0, found / found[-1]], found / (found + false)
        false_alarms = np.r_[0, false / false[-1]]
        areas.append(np.trapezoid(recall, false_alarms))
        roc.plot(*_thinned(false_alarms, recall))
        precision_recall.plot(*_thinned(recall, np.r_[precision[0], precision]))
    names = [short(name) for name in problems]

    if scores.goal.recall and positive is not None:
        stack = scores.stack
        roc.axhline(scores.goal.recall, **LIMIT_LINE)
        precision_recall.axvline(scores.goal.recall, **LIMIT_LINE)
        roc.plot(stack.false_alarms or 0, stack.recall or 0, "oC3")
        precision_recall.plot(stack.recall or 0, scores.per_class[positive].precision or 0, "oC3")
        threshold = scores.verdict.threshold
        names += [f"target recall {target(scores.goal.recall)}", f"threshold {threshold:.3g}"]
    # Passed outright, since a line's own label is hidden if it begins with an underscore.
    with_areas = [f"{name}, AUC {area:.3f}" for name, area in zip(names, areas, strict=False)]
    roc.legend(roc.lines, with_areas + names[len(areas) :], loc="lower right")
    precision_recall.legend(precision_recall.lines, names, loc="lower left")
    roc.plot((0, 1), (0, 1), **_FAINT)
    return (
        _in_percent(roc, "false alarms among the others", "recall"),
        _in_percent(precision_recall, "recall", "precision"),
    )


def _one_against_rest(
    truth: np.ndarray, probabilities: np.ndarray, scores: Scores
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each curve: whether each case is positive, and its score."""
    task, classes = scores.goal.task, scores.classes
    shown = [
        c
        for c, name in enumerate(classes)
        if scores.per_class[name].support and scores.verdict.positive in (None, name)
    ]
    is_pooled = len(shown) > _MOST_CURVES
    step = 1 + is_pooled * probabilities.size // _MOST_POOLED_CASES
    cases = {}
    for c in range(len(classes)) if is_pooled else shown:
        has = task.column(truth[::step], c)
        cases[classes[c]] = has[has != UNKNOWN] == 1, probabilities[::step, c][has != UNKNOWN]
    if is_pooled:
        is_positive, score = map(np.concatenate, zip(*cases.values(), strict=True))
        return {"all classes pooled": (is_positive, score)}
    return {name: case for name, case in cases.items() if not case[0].all()}


def _flagged(is_positive: np.ndarray, score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positives and the negatives that reach each threshold, from the highest down.

    scikit-learn has these curves, but takes longer to import than all figures take to draw.
    """
    _, steps = np.unique(-score, return_inverse=True)
    return np.bincount(steps, is_positive).cumsum(), np.bincount(steps, ~is_positive).cumsum()


def reliability(confidence: np.ndarray, hits: np.ndarray) -> Figure:
    axes = canvas().subplots()
    bins = np.minimum((confidence * 10).astype(int), 9)
    sizes = np.bincount(bins)
    x, y = (
        np.bincount(bins, values)[sizes > 0] / sizes[sizes > 0] for values in (confidence, hits)
    )
    axes.plot((0, 1), (0, 1), **_FAINT)
    axes.plot(x, y, linewidth=1)
    axes.scatter(x, y, 10 + 250 * sizes[sizes > 0] / len(hits), clip_on=False)
    return _in_percent(axes, "confidence (area shows the number of images)", "share that is right")


def referral(confidence: np.ndarray, hits: np.ndarray) -> Figure:
    axes = canvas().subplots()
    kept = np.arange(1, len(hits) + 1)
    accuracy = np.cumsum(hits[np.argsort(-confidence, kind="stable")]) / kept
    enough = kept >= 0.1 * len(hits)
    axes.plot(*_thinned(1 - kept[enough] / len(hits), accuracy[enough]), clip_on=False)
    figure = _in_percent(axes, "least confident images handed to a person", "accuracy on the rest")
    axes.set_ylim(max(0, accuracy[enough].min() - 0.03), 1.002)
    axes.grid(alpha=0.3)
    return figure


def _thinned(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Points at even steps along the curve."""
    length = np.r_[0, np.cumsum(np.hypot(np.diff(x), np.diff(y)))]
    kept = np.unique(np.searchsorted(length, np.linspace(0, length[-1], _MOST_POINTS)))
    return x[kept], y[kept]


def _in_percent(axes: Axes, x: str, y: str) -> Figure:
    axes.set(xlabel=x, ylabel=y, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    return figure_of(axes)
