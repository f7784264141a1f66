"""The findings that the report adds below the verdict."""

from collections.abc import Iterator

from ..errors import count, some
from ..evaluation.results import Comparison, Scores
from ..evaluation.significance import SIGNIFICANCE
from ..stacking.intervals import Interval
from ..tasks.names import gain_text
from .layout import printable
from .phrases import chance, score_is, with_interval


def details(scores: Scores) -> list[str]:
    kinds = (_other_scores, _rule, _by_group, _against_rivals, _boxes, _data)
    return [sentence for kind in kinds for sentence in kind(scores)]


def _other_scores(scores: Scores) -> Iterator[str]:
    verdict, stack = scores.verdict, scores.stack
    if stack.mean_average_precision is not None:
        yield (
            f"Its mean average precision is {stack.mean_average_precision:.1%}, and it gets every "
            f"label right on {stack.accuracy:.1%} of the images."
        )
        if absent := [printable(name) for name, s in scores.per_class.items() if s.recall is None]:
            yield f"No image here has {some(absent)}, so the means leave that out."
    if stack.mae is not None:
        yield (
            f"On average it is {stack.mae:.2f} grades off. It is exact on {stack.accuracy:.1%} of "
            f"the images, and within one grade on {stack.within_one:.1%}."
        )
    if never := [printable(name) for name, s in scores.per_class.items() if s.recall == 0]:
        yield f"It never finds {some(never)}."
    if verdict.sensitivity and verdict.specificity and not scores.goal.recall:
        sides = _sides(verdict.sensitivity, verdict.specificity)
        yield f"Taking '{printable(verdict.positive or '')}' as positive, {sides}."


def _sides(sensitivity: Interval, specificity: Interval) -> str:
    return (
        f"sensitivity is {with_interval(sensitivity)} and specificity is "
        f"{with_interval(specificity)}"
    )


def _rule(scores: Scores) -> Iterator[str]:
    if scores.goal.recall:
        yield (
            f"To reach the target, an image is labelled '{printable(scores.goal.positive or '')}' "
            f"from a probability of {scores.verdict.threshold:.3g}, a threshold set out of fold. "
            f"Under this rule its {score_is(scores, scores.verdict.interval)}."
        )


def _by_group(scores: Scores) -> Iterator[str]:
    if (found := scores.by_group) and found.sensitivity and found.specificity:
        yield f"With one answer for each group, {_sides(found.sensitivity, found.specificity)}."
    if found and found.n_mixed:
        mixed = count(found.n_mixed, "group")
        yield f"The score for groups leaves out {mixed} whose images differ in label."


def _against_rivals(scores: Scores) -> Iterator[str]:
    if len(scores.members) < 2:
        return
    best = scores.verdict.against_best_member
    rival = f"{best.name}, the best single member out of fold"
    is_alone = scores.verdict.members_used == (best.name,)
    yield f"It uses only {rival}." if is_alone else _comparison(best, scores, rival)
    yield _comparison(scores.verdict.against_mean, scores, "the plain mean of the members")


def _comparison(test: Comparison, scores: Scores, rival: str) -> str:
    measure = " in the mean of recall and specificity" if scores.goal.recall else ""
    figures = f"({gain_text(scores.verdict.score, test.gain)}{measure}, {chance(test.p_value)})"
    if test.p_value < SIGNIFICANCE:
        return f"It {'really beats' if test.gain > 0 else 'is worse than'} {rival} {figures}."
    finding = f"These images cannot tell it from {rival} {figures}."
    if test.log_loss_p_value < SIGNIFICANCE and test.log_loss_gain > 0:
        return f"{finding} Its probabilities are better, though."
    return finding


def _boxes(scores: Scores) -> Iterator[str]:
    if peaks := scores.verdict.peaks_in_boxes:
        yield (
            f"Its explanation peaks in one of your boxes for {peaks.share:.0%} of "
            f"{count(peaks.n_labels, 'right answer')} on images that it had not seen. A random "
            f"point would for {peaks.by_chance:.0%}."
        )


def _data(scores: Scores) -> Iterator[str]:
    if scores.groups:
        yield printable(scores.groups.summary)
