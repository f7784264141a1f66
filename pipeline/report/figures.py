"""The report's figures. Each stays small and legible, whatever the number of classes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from sklearn.metrics import precision_recall_curve, roc_curve

from .drawing import canvas, short

_MOST_CURVES = 6
_MOST_NAMED = 25
_MOST_POINTS = 300
_FAINT: dict[str, Any] = {"color": "#999999", "linestyle": ":", "linewidth": 1}


def confusion(matrix: np.ndarray, classes: Sequence[str]) -> Figure:
    """With many classes, only those of the commonest confusions."""
    shares = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    shown = np.arange(len(classes))
    if len(classes) > _MOST_NAMED:
        errors = matrix - np.diag(matrix.diagonal())
        worst = np.argsort(-errors, axis=None, kind="stable")[: _MOST_NAMED**2]
        pairs = np.column_stack(np.unravel_index(worst, errors.shape))
        shown = np.sort(list(dict.fromkeys(pairs.ravel().tolist()))[:_MOST_NAMED])
    side = float(np.clip(2.6 + 0.2 * len(shown), 3.4, 7.5))
    figure = canvas(side + 0.4, side)
    axes, part = figure.subplots(), np.ix_(shown, shown)
    _heat_map(
        axes, shares[part], matrix[part].astype(str), [classes[index] for index in shown.tolist()]
    )
    axes.set(xlabel="predicted", ylabel="true")
    if len(shown) < len(classes):
        axes.set_title(f"The {len(shown)} most confused of {len(classes):,} classes")
    return figure


def shared_errors(shares: np.ndarray, members: Sequence[str]) -> Figure:
    figure = canvas(height=3.8)
    axes = figure.subplots()
    _heat_map(axes, shares, np.char.mod("%.0f%%", 100 * shares), members)
    axes.set(ylabel="of this one's mistakes", xlabel="the share that this one makes too")
    return figure


def _heat_map(axes: Axes, shares: np.ndarray, cells: np.ndarray, names: Sequence[str]) -> None:
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    labels, size = [short(name) for name in names], 9 if len(names) < 10 else 7.5
    axes.set_xticks(range(len(names)), labels, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), labels)
    axes.tick_params(labelsize=size, length=0)
    for row, column in np.argwhere(shares > 0):
        colour = "white" if shares[row, column] > 0.55 else "black"
        text = axes.text(column, row, cells[row, column], ha="center", va="center", size=size)
        text.set(color=colour, in_layout=False)


def _one_against_rest(
    truth: np.ndarray, probabilities: np.ndarray, classes: Sequence[str], positive: str | None
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each curve: whether each case is positive, and its score."""
    present = [c for c in np.unique(truth) if positive in (None, classes[c])]
    if len(present) <= _MOST_CURVES:
        return {classes[c]: (truth == c, probabilities[:, c]) for c in present}
    rows = np.arange(len(truth))[:: 1 + probabilities.size // 2_000_000]
    is_true = truth[rows, None] == np.arange(len(classes))
    return {"all classes pooled": (is_true.ravel(), probabilities[rows].ravel())}


def curves(
    truth: np.ndarray, probabilities: np.ndarray, classes: Sequence[str], positive: str | None
) -> tuple[Figure, Figure]:
    """ROC, and precision against recall."""
    roc, precision_recall = canvas().subplots(), canvas().subplots()
    problems = _one_against_rest(truth, probabilities, classes, positive)
    for is_positive, score in problems.values():
        roc.plot(*_thinned(*roc_curve(is_positive, score)[:2]))
        precision, recall, _ = precision_recall_curve(is_positive, score, drop_intermediate=True)
        precision_recall.plot(*_thinned(recall, precision))
    # Passed outright, since a line's own label is hidden if it begins with an underscore.
    names = [short(name) for name in problems]
    roc.legend(roc.lines, names, loc="lower right")
    precision_recall.legend(precision_recall.lines, names, loc="lower left")
    roc.plot((0, 1), (0, 1), **_FAINT)
    return (
        _in_percent(roc, "false alarms among the others", "recall"),
        _in_percent(precision_recall, "recall", "precision"),
    )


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


def member_confidence(
    members: Mapping[str, np.ndarray], labels: np.ndarray, classes: Sequence[str]
) -> Figure:
    """Quartiles of the true class's probability, for the hardest classes."""
    on_truth = {name: p[np.arange(len(labels)), labels] for name, p in members.items()}
    overall = np.bincount(labels, np.mean(list(on_truth.values()), axis=0)) / np.maximum(
        np.bincount(labels), 1
    )
    shown = [c for c in np.argsort(overall) if (labels == c).any()][:12]
    axes = canvas(height=1.8 + len(shown) * (0.12 + 0.05 * len(members))).subplots()
    for index, (name, values) in enumerate(on_truth.items()):
        low, median, high = np.transpose(
            [np.quantile(values[labels == c], (0.25, 0.5, 0.75)) for c in shown]
        )
        places = np.arange(len(shown)) + 0.7 * ((index + 0.5) / len(members) - 0.5)
        spread = np.abs([median - low, high - median])
        axes.errorbar(
            median, places, xerr=spread, fmt="o", markersize=3, linewidth=1, label=short(name)
        )
    axes.set_yticks(range(len(shown)), [short(classes[c]) for c in shown])
    axes.set(
        xlim=(-0.02, 1.02), ylim=(len(shown) - 0.5, -0.5), xlabel="probability of the true class"
    )
    figure = _figure_of(axes)
    figure.legend(loc="outside upper center", ncols=2, fontsize=8)
    return figure


def learning_curves(histories: Mapping[str, Sequence[Mapping[str, Sequence[float]]]]) -> Figure:
    axes = canvas(height=3.8).subplots()
    for index, (name, folds) in enumerate(histories.items()):
        for fold, history in enumerate(folds):
            for key, dashes in (("loss", "-"), ("watched_loss", "--")):
                values, label = history[key], short(name) if (fold, key) == (0, "loss") else None
                look: dict[str, Any] = {
                    "color": f"C{index}",
                    "linewidth": 1,
                    "marker": ".",
                    "markersize": 3,
                }
                axes.plot(np.arange(len(values)) + 1, values, dashes, label=label, **look)
    axes.set(xlabel="epoch", ylabel="loss", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure = _figure_of(axes)
    figure.legend(loc="outside upper center", ncols=2, fontsize=8)
    return figure


def class_balance(train: np.ndarray, test: np.ndarray, classes: Sequence[str]) -> Figure:
    order = np.argsort(-train, kind="stable")
    is_named = len(classes) <= _MOST_NAMED
    axes = canvas(height=1.3 + 0.18 * len(classes) if is_named else 3).subplots()
    if is_named:
        axes.barh(range(len(order)), train[order], label="training")
        axes.barh(range(len(order)), test[order], left=train[order], label="test")
        axes.set_yticks(range(len(order)), [short(classes[index]) for index in order])
        axes.set(xlabel="images", ylim=(len(order) - 0.4, -0.6))
    else:
        axes.stairs(train[order], fill=True, label="training")
        axes.stairs((train + test)[order], baseline=train[order], fill=True, label="test")
        axes.set(xlabel="classes, the largest first", ylabel="images")
    figure = _figure_of(axes)
    figure.legend(loc="outside upper center", ncols=2)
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
    return _figure_of(axes)


def _figure_of(axes: Axes) -> Figure:
    assert isinstance(axes.figure, Figure)
    return axes.figure
