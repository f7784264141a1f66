"""The answer in plain words, for the terminal and the page."""

import math

from ..errors import count, some
from ..evaluation.results import Comparison, ErrorCluster, Scores, WithoutRelatives
from ..evaluation.significance import SIGNIFICANCE
from ..stacking.intervals import Interval
from ..tasks import MULTILABEL, ORDINAL
from ..tasks.names import gain_text, score_name, score_text
from .layout import printable

_GAP_WORTH_TELLING = 0.03
_CLUSTERS_NAMED = 2
_UNFAMILIAR_WORTH_A_WARNING = 0.05
# With fewer test groups than this, the out-of-fold score is given too.
_FEW_GROUPS = 30


def sentences(scores: Scores) -> list[str]:
    """The score first, and then what qualifies it."""
    return [
        *(_recall(scores) if scores.goal.recall else _headline(scores)),
        *_against_guessing(scores),
        *_corrections(scores),
        *_by_group(scores),
        *_without_relatives(scores),
        *_out_of_fold(scores),
        *_gap(scores),
        *_unfamiliar(scores),
        *_clusters(scores),
        *_against_rivals(scores),
        *_grouping(scores),
    ]


def complement(interval: Interval) -> Interval:
    """The false alarms, from the specificity."""
    return Interval(1 - interval.value, 1 - interval.high, 1 - interval.low)


def target(share: float) -> str:
    """As the user gave it: 99.5% must not be rounded to 100%."""
    return f"{100 * share:g}%"


def chance(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"


def _with_interval(interval: Interval, score: str = "accuracy") -> str:
    value, low, high = (score_text(score, number) for number in interval)
    return f"{value} (95% interval {low} to {high})"


def _score_is(scores: Scores, interval: Interval) -> str:
    return f"{score_name(scores.verdict.score)} is {_with_interval(interval, scores.verdict.score)}"


def images_in_groups(n_images: int, n_groups: int | None) -> str:
    images = count(n_images, "image")
    return (
        images
        if n_groups is None or n_groups == n_images
        else f"{images} in {count(n_groups, 'group')}"
    )


def _place(scores: Scores) -> str:
    images = images_in_groups(scores.n_images, scores.verdict.n_groups)
    if scores.scored_on == "test":
        return f"on {images} that it has not seen"
    return f"by cross-validation on {images}"


def _guess(scores: Scores) -> float:
    return getattr(scores.largest_class, scores.verdict.score)


def guess_name(scores: Scores) -> str:
    """What the baseline always answers."""
    if scores.goal.recall:
        return repr(scores.goal.positive)
    return {MULTILABEL: "every label", ORDINAL: "the middle grade"}.get(
        scores.goal.task, "the largest class"
    )


def _headline(scores: Scores) -> list[str]:
    verdict, stack = scores.verdict, scores.stack
    lines = [
        f"The stack's {_score_is(scores, verdict.interval)}, {_place(scores)}. Always guessing "
        f"{guess_name(scores)} gives {score_text(verdict.score, _guess(scores))}."
    ]
    if stack.mean_average_precision is not None:
        lines.append(
            f"Its mean average precision is {stack.mean_average_precision:.1%}, and it gets every "
            f"label right on {stack.accuracy:.1%} of the images."
        )
        recalls = {printable(name): of_class.recall for name, of_class in scores.per_class.items()}
        if never := [name for name, recall in recalls.items() if recall == 0]:
            lines.append(f"It never finds {some(never)}.")
        if absent := [name for name, recall in recalls.items() if recall is None]:
            lines.append(f"No image here has {some(absent)}, so the means leave that out.")
    if stack.mae is not None:
        lines.append(
            f"On average it is {stack.mae:.2f} grades off. It is exact on {stack.accuracy:.1%} of "
            f"the images, and within one grade on {stack.within_one:.1%}."
        )
    if verdict.positive is not None and verdict.sensitivity and verdict.specificity:
        lines.append(
            f"Taking '{printable(verdict.positive)}' as positive, sensitivity is "
            f"{_with_interval(verdict.sensitivity)} and specificity is "
            f"{_with_interval(verdict.specificity)}."
        )
    return lines


def _recall(scores: Scores) -> list[str]:
    verdict, goal = scores.verdict, scores.goal
    assert goal.positive is not None and goal.recall is not None
    name, n_positives = printable(goal.positive), scores.per_class[goal.positive].support
    rule = (
        f"The target is a recall of {target(goal.recall)}. To reach it, an image is labelled "
        f"'{name}' from a probability of {verdict.threshold:.3g}, a threshold set out of fold."
    )
    accuracy = f"Under this rule its {_score_is(scores, verdict.interval)}"
    if verdict.sensitivity is None or verdict.specificity is None:
        share = "all" if n_positives else "none"
        unknown = f"Recall and false alarms need images of both kinds, and {share} are '{name}'."
        return [unknown, rule, f"{accuracy}, {_place(scores)}."]
    lines = [
        f"The stack's recall of '{name}' is {_with_interval(verdict.sensitivity)}, with false "
        f"alarms on {_with_interval(complement(verdict.specificity))} of the other images. That "
        f"is {_place(scores)}, with '{name}' on "
        f"{images_in_groups(n_positives, verdict.n_positive_groups)}.",
        rule,
        f"{accuracy}. Its AUC, which no threshold affects, is {scores.stack.auc:.3f}.",
    ]
    if verdict.sensitivity.high < goal.recall < 1:
        lines.insert(2, "The recall falls clearly short of the target on these images.")
    return lines


def _against_guessing(scores: Scores) -> list[str]:
    verdict, auc = scores.verdict, scores.stack.auc
    # A recall target gives up accuracy on purpose, so then only the ranking can tell.
    if not scores.goal.recall and verdict.interval.low > _guess(scores):
        return []
    if auc is None:  # With a single class to score, nothing can beat guessing that class.
        return []
    if not verdict.beats_chance_ranking:
        return ["It has not been shown to do better than guessing."]
    ranks_well = (
        "The interval reaches down to the score of guessing, but the stack does tell the "
        f"classes apart: its AUC is {auc:.3f}."
    )
    return [] if scores.goal.recall else [ranks_well]


def _without_relatives(scores: Scores) -> list[str]:
    rest = scores.verdict.without_relatives
    if rest is None:
        return []
    if rest.interval is None:
        return ["Every image scored has a relative in training, so the score may be far too high."]
    return [
        f"{scores.n_images - rest.n_images:,} of the images scored have a relative in training, "
        f"which can flatter the score. On the other "
        f"{images_in_groups(rest.n_images, rest.n_groups)}, "
        f"{_score_of_rest(scores, rest, rest.interval)}."
    ]


def _score_of_rest(scores: Scores, rest: WithoutRelatives, accuracy: Interval) -> str:
    if scores.goal.recall and rest.sensitivity and rest.specificity:
        return (
            f"recall is {_with_interval(rest.sensitivity)}, with false alarms on "
            f"{_with_interval(complement(rest.specificity))}"
        )
    return _score_is(scores, accuracy)


def _out_of_fold(scores: Scores) -> list[str]:
    verdict = scores.verdict
    n_test, n_training = verdict.n_groups, verdict.out_of_fold_groups
    if scores.scored_on != "test" or n_test is None or n_test >= _FEW_GROUPS:
        return []
    found = _score_is(scores, verdict.out_of_fold)
    if alarms := verdict.out_of_fold_false_alarms:
        found = f"the target costs false alarms on {_with_interval(alarms)}, and {found}"
    few = count(n_test, "image" if n_test == scores.n_images else "group")
    more = f" ({count(n_training, 'independent group')})" if n_training else ""
    return [f"The test set has only {few}. Out of fold, on the training set{more}, {found}."]


def _gap(scores: Scores) -> list[str]:
    test, out_of_fold = scores.verdict.interval, scores.verdict.out_of_fold
    # The intervals are lopsided, so take the side of each that faces the other.
    lower, upper = sorted((test, out_of_fold))
    margin = math.hypot(lower.high - lower.value, upper.value - upper.low)
    if scores.scored_on != "test" or upper.value - lower.value <= max(margin, _GAP_WORTH_TELLING):
        return []
    side = "below" if test is lower else "above"
    cause = (
        "The test images differ from the training ones, or the training images resemble each "
        "other. Expect the lower score on new images."
        if test is lower
        else "The test images may be easier than the training ones, or resemble them too closely."
    )
    other = score_text(scores.verdict.score, out_of_fold.value)
    return [f"The test score is far {side} the out-of-fold score of {other}. {cause}"]


def _corrections(scores: Scores) -> list[str]:
    if not (changed := scores.verdict.corrections):
        return []
    which = "test" if scores.scored_on == "test" else "scored"
    parts = [
        *([f"changes {count(n, f'{which} label')}"] if (n := changed.n_relabelled) else []),
        *([f"leaves out {count(n, f'{which} image')}"] if (n := changed.n_left_out) else []),
    ]
    return [
        f"corrections.csv {' and '.join(parts)}. That flatters the score if they were found among "
        "the model's mistakes."
    ]


def _by_group(scores: Scores) -> list[str]:
    if not (found := scores.by_group):
        return []
    line = (
        f"With one answer for each group, {_score_is(scores, found.interval)}, on "
        f"{count(found.n_groups, 'group')}."
    )
    if found.sensitivity and found.specificity:
        line += (
            f" Sensitivity is {_with_interval(found.sensitivity)} and specificity is "
            f"{_with_interval(found.specificity)}."
        )
    if found.n_mixed:
        line += f" That leaves out {count(found.n_mixed, 'group')} whose images differ in label."
    return [line]


def _unfamiliar(scores: Scores) -> list[str]:
    if scores.unfamiliar is None:
        return []
    line = (
        f"{scores.unfamiliar:.1%} of these images are unfamiliar, where about 1% of those like "
        "the training images would be."
    )
    has_drifted = scores.unfamiliar > max(_UNFAMILIAR_WORTH_A_WARNING, 2 / scores.n_images)
    return [f"{line} The data may have drifted." if has_drifted else line]


def usual_error(cluster: ErrorCluster) -> str:
    label, answer = (
        f"'{printable(x)}'" if x else "no label" for x in (cluster.label, cluster.answer)
    )
    return f"{label} taken for {answer}"


def _clusters(scores: Scores) -> list[str]:
    places = {"": scores.error_clusters, ", out of fold,": scores.training_error_clusters}
    findings = [
        f"'{printable(c.group)}'{place} has {c.share_of_images:.0%} of the images but "
        f"{c.share_of_errors:.0%} of the mistakes, mostly {usual_error(c)}"
        for place, clusters in places.items()
        for c in (clusters or [])[:_CLUSTERS_NAMED]
        if c.p_value < SIGNIFICANCE
    ]
    advice = "Look at what sets such a group apart: the model may have learnt that, not the label."
    return [f"Mistakes cluster in groups: {'; '.join(findings)}. {advice}"] if findings else []


def _against_rivals(scores: Scores) -> list[str]:
    if len(scores.members) < 2:
        return []
    verdict = scores.verdict
    member, used = verdict.against_best_member.name, verdict.members_used
    rival = f"{member}, the best single member out of fold"
    # A stack that leaves the member out, as under a latency limit, need not cost more than it.
    cheaper = f"{member} alone is cheaper, and would do: train-meta --combine {member}"
    simpler = "The mean is simpler, and would do: train-meta --learner mean"
    is_simple = scores.learner == "mean" or len(used) == 1
    of_member = _comparison(
        verdict.against_best_member, scores, rival, cheaper if member in used else ""
    )
    of_mean = _comparison(
        verdict.against_mean, scores, "the plain mean of the members", "" if is_simple else simpler
    )
    return [f"It uses only {rival}." if used == (member,) else of_member, of_mean]


def _comparison(test: Comparison, scores: Scores, rival: str, alternative: str) -> str:
    measure = " in the mean of recall and specificity" if scores.goal.recall else ""
    figures = f"({gain_text(scores.verdict.score, test.gain)}{measure}, {chance(test.p_value)})"
    is_clear = test.p_value < SIGNIFICANCE
    if is_clear and test.gain > 0:
        return f"It really beats {rival} {figures}."
    finding = f"It {'is worse than' if is_clear else 'does not clearly beat'} {rival} {figures}."
    if not is_clear and test.log_loss_p_value < SIGNIFICANCE and test.log_loss_gain > 0:
        finding += " Its probabilities are better, though."
        alternative = alternative.replace("would do", "would do for labels")
    return f"{finding} {alternative}".strip()


def _grouping(scores: Scores) -> list[str]:
    if scores.groups is None:
        return []
    summary = printable(scores.groups.summary)
    if scores.groups.source == "given" or (
        scores.groups.source == "found" and scores.groups.n_tied
    ):
        return [summary]
    return [
        f"{summary} If several images come from one patient, part or scene, the score may be too "
        "high: name what ties them with --group."
    ]
