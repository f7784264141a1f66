"""Figures as they stand in a sentence."""

from ..errors import count
from ..evaluation.results import CorrectionCounts, ErrorCluster, Scores
from ..stacking.intervals import Interval
from ..tasks.names import score_name, score_text
from .layout import printable

#: Ends each command of the verdict, and gives way to the run's folder where that is known.
ANY_RUN = "--run RUN"


def command(words: str) -> str:
    """Without `--run`, it could change another run, or train the demo."""
    return f"stackfold {words} {ANY_RUN}"


def complement(interval: Interval) -> Interval:
    """The false alarms, from the specificity."""
    return Interval(1 - interval.value, 1 - interval.high, 1 - interval.low)


def target(share: float) -> str:
    """As the user gave it: 99.5% must not be rounded to 100%."""
    return f"{100 * share:g}%"


def chance(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"


def with_interval(interval: Interval, score: str = "accuracy") -> str:
    value, low, high = (score_text(score, number) for number in interval)
    return f"{value} (95% interval {low} to {high})"


def score_is(scores: Scores, interval: Interval) -> str:
    return f"{score_name(scores.verdict.score)} is {with_interval(interval, scores.verdict.score)}"


def recall_is(sensitivity: Interval, specificity: Interval) -> str:
    return (
        f"is {with_interval(sensitivity)}, with false alarms on "
        f"{with_interval(complement(specificity))}"
    )


def images_in_groups(n_images: int, n_groups: int | None) -> str:
    images = count(n_images, "image")
    return (
        images if n_groups in (None, n_images) else f"{images} in {count(n_groups or 0, 'group')}"
    )


def changes_to(changed: CorrectionCounts, images: str) -> str:
    counts = {
        "relabelled": changed.n_relabelled + (changed.n_relabelled_in_data or 0),
        "removed": changed.n_left_out + (changed.n_removed_from_data or 0),
    }
    return " and ".join(f"{verb} {count(n, images)}" for verb, n in counts.items() if n)


def guess_name(scores: Scores) -> str:
    """What the baseline always answers."""
    return repr(scores.goal.positive) if scores.goal.recall else scores.goal.task.guess_name


def usual_error(cluster: ErrorCluster) -> str:
    label, answer = (
        f"'{printable(x)}'" if x else "no label" for x in (cluster.label, cluster.answer)
    )
    return f"{label} taken for {answer}"
