"""The report's figures. Each stays small and legible, whatever the number of classes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..evaluation.diagnosis import Latencies
from ..stacking.features import OutOfFold
from ..stacking.records import MetaRecord
from ..tasks.metrics import confusion_matrix
from ..tasks.names import score_name, score_text
from .drawing import LIMIT_LINE, canvas, figure_of, short

_MOST_NAMED = 25


def confusion(truth: np.ndarray, predicted: np.ndarray, classes: Sequence[str]) -> Figure:
    """With many classes, only those of the commonest confusions."""
    matrix = confusion_matrix(truth, predicted, len(classes))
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


def member_confidence(oof: OutOfFold) -> Figure:
    """Quartiles of each class's probability on its own images, for the hardest classes."""
    members, classes = oof.features.members, oof.classes
    rows = [np.flatnonzero(oof.task.column(oof.labels, c) == 1) for c in range(len(classes))]
    present = [c for c in range(len(classes)) if len(rows[c])]
    shown = sorted(present, key=lambda c: sum(p[rows[c], c].mean() for p in members.values()))[:12]
    axes = canvas(height=1.8 + len(shown) * (0.12 + 0.05 * len(members))).subplots()
    for index, (name, values) in enumerate(members.items()):
        low, median, high = np.transpose(
            [np.quantile(values[rows[c], c], (0.25, 0.5, 0.75)) for c in shown]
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
    figure = figure_of(axes)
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
    figure = figure_of(axes)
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
    figure = figure_of(axes)
    figure.legend(loc="outside upper center", ncols=2)
    return figure


def latency(latencies: Latencies, record: MetaRecord) -> Figure:
    """The out-of-fold score against the time for one image, for stacks of some of the members."""
    axes = canvas(5.6, 3.8).subplots()
    _, times, accuracies = zip(*latencies.frontier, strict=True)
    axes.step(times, accuracies, where="post", color="#999999", linewidth=1)
    stacks = [subset for subset in latencies.subsets if len(subset.members) > 1]
    if stacks:
        _, times, accuracies = zip(*stacks, strict=True)
        axes.plot(times, accuracies, ".", color="#999999", label="several members")
    for members, time, accuracy in latencies.subsets:
        if len(members) == 1:
            colour = f"C{record.members.index(members[0])}"  # As in the other figures.
            axes.plot(time, accuracy, "o", color=colour, label=short(members[0]))
    if chosen := latencies.chosen:
        look: dict[str, Any] = {"markersize": 13, "markerfacecolor": "none", "label": "this stack"}
        axes.plot(chosen.latency, chosen.score, "*k", **look)
    if record.latency and record.latency.limit:
        axes.axvline(record.latency.limit, label="limit", **LIMIT_LINE)
    score = score_name(record.goal.headline)
    axes.set(xlabel="latency: ms for one image", ylabel=f"out-of-fold {score}", xlim=(0, None))
    axes.yaxis.set_major_formatter(lambda value, _: score_text(record.goal.headline, value))
    figure = figure_of(axes)
    figure.legend(loc="outside right upper", fontsize=8)
    return figure
