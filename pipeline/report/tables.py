"""The tables of results, as cells of text that the terminal and the page lay out."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..evaluation.diagnosis import Coverage, Diagnostics
from ..evaluation.results import ErrorCluster, ModelScores, Scores
from ..stacking.decision import Goal
from ..stacking.intervals import Interval
from ..stacking.records import Cascade, MetaRecord
from ..tasks.names import gain_text, score_name, score_text
from .layout import percent
from .phrases import usual_error

_CONFUSIONS_LISTED = 10


class Table(NamedTuple):
    heads: list[str]
    rows: list[list[str]]
    #: The first cell of the row to stress.
    chosen: str | None = None

    def add(self, head: str, cells: Mapping[str, str]) -> None:
        """A further column, from its cells by their row's first."""
        self.heads.append(head)
        for row in self.rows:
            row.append(cells.get(row[0], ""))


def of_scores(title: str, models: Mapping[str, ModelScores], goal: Goal) -> Table:
    columns = (*(("recall", "false_alarms") if goal.recall else ()), *goal.task.shown)
    return Table(
        [title, *(score_name(column, short=True) for column in columns)],
        [[name, *(score_text(c, getattr(of, c)) for c in columns)] for name, of in models.items()],
    )


def members(
    scores: Scores,
    record: MetaRecord,
    diagnostics: Diagnostics,
    seconds: Mapping[str, float | None],
    latencies: Mapping[str, float],
) -> Table:
    stack, worth = f"stack ({scores.learner})", diagnostics.contributions
    models = scores.members | ({"their mean": scores.mean} if worth else {}) | {stack: scores.stack}
    title = "on the test set" if scores.scored_on == "test" else "cross-validated"
    table = of_scores(title, models, scores.goal)
    times = {name: "imported" if s is None else f"{s:.0f} s" for name, s in seconds.items()}
    table.add("training time", times)
    table.add("latency", {name: f"{ms:.1f} ms" for name, ms in latencies.items()})
    if worth:
        shares = {name: percent(share) for name, share in record.importance.items()}
        table.add("importance", dict.fromkeys(worth, "unused") | shares)
        gains = {name: gain_text(scores.verdict.score, w.score) for name, w in worth.items()}
        table.add("adds", {name: gain.removesuffix(" points") for name, gain in gains.items()})
        table.add("cuts log-loss", {name: f"{w.log_loss:z.3f}" for name, w in worth.items()})
    return table._replace(chosen=stack)


def learners(record: MetaRecord, seconds: Mapping[str, float]) -> Table:
    board = {entry["learner"]: ModelScores.model_validate(entry) for entry in record.leaderboard}
    table = of_scores("learners, out of fold", board, record.goal)
    if seconds:
        table.add("time", {name: f"{taken:.1f} s" for name, taken in seconds.items()})
    return table._replace(chosen=record.learner)


def cascade(found: Cascade) -> Table:
    stages = zip(found.stages, found.shares, strict=True)
    rows = [[" + ".join(members), percent(share)] for members, share in stages]
    return Table(["stage of the cascade", "answers"], rows)


def classes(scores: Scores) -> Table:
    """The most often missed first, and last those that were not scored."""
    ranked = sorted(scores.per_class.items(), key=lambda c: (c[1].recall is None, c[1].recall))
    rows = [
        [
            name,
            _with_range(s.precision, s.precision_interval),
            _with_range(s.recall, s.recall_interval),
            f"{s.support:,}",
        ]
        for name, s in ranked
    ]
    table = Table(["class", "precision (95% interval)", "recall", "images"], rows)
    if thresholds := {name: f"{s.threshold:.2f}" for name, s in ranked if s.threshold is not None}:
        table.add("threshold", thresholds)
    return table


def confusions(scores: Scores) -> Table:
    """The largest cells of the confusion matrix, which is too wide for a phone."""
    errors = np.array(scores.confusion_matrix or [[0]])
    np.fill_diagonal(errors, 0)
    pairs = sorted(np.argwhere(errors).tolist(), key=lambda pair: -errors[*pair])
    rows = [
        [scores.classes[true], scores.classes[called], f"{errors[true, called]:,}"]
        for true, called in pairs[:_CONFUSIONS_LISTED]
    ]
    return Table(["commonest mistakes", "taken for", "images"], rows)


def clusters(scores: Scores) -> list[Table]:
    def row(c: ErrorCluster) -> list[str]:
        counts = map(str, (c.n_images, c.n_errors, c.n_most_confident))
        p_value = f"{c.p_value:.3f}" if c.p_value >= 0.001 else "< 0.001"
        return [c.group, *counts, percent(c.share_of_errors), p_value, usual_error(c)]

    heads = ["images", "mistakes", "of the 10 most confident", "of all mistakes", "p", "mostly"]
    found = {
        "test group" if scores.scored_on == "test" else "group": scores.error_clusters,
        "training group, out of fold": scores.training_error_clusters,
    }
    return [Table([title, *heads], list(map(row, of))) for title, of in found.items() if of]


def coverage(found: Sequence[Coverage]) -> Table:
    heads = ["coverage asked for", "reached", "classes a set", "handed to a person"]
    rows = [
        [
            f"{c.target:.0%}",
            _with_range(c.reached.value, c.reached),
            f"{c.mean_size:.2f}",
            percent(c.handed_over),
            percent(c.accuracy),
        ]
        for c in found
    ]
    return Table([*heads, "accuracy on the rest"], rows)


def _with_range(value: float | None, interval: Interval | None) -> str:
    ends = f" ({100 * interval.low:.0f}-{100 * interval.high:.0f})" if interval else ""
    return percent(value) + ends
