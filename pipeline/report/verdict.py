"""The answer in plain words: the score, whether to trust it, and what to do next."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from ..data.dataset import Grouping
from ..errors import count, some
from ..evaluation.results import AcceptedScores, Scores
from ..tasks.names import score_text
from .advice import advice, is_guessing
from .details import details
from .doubts import Doubt, Level, doubts
from .layout import printable
from .phrases import (
    ANY_RUN,
    command,
    guess_name,
    images_in_groups,
    recall_is,
    score_is,
    target,
    with_interval,
)

_MOST_STEPS = 3
_GUESSING = " It has not been shown to do better than guessing."
_OPENINGS = {
    Level.UNSOUND: "Do not trust this score.",
    Level.FLATTERED: "This score may be too high.",
    Level.ROUGH: "Take this score as rough.",
}


@dataclass(frozen=True)
class Wording:
    """The terminal and notebooks show all of it but the details, which only the report has."""

    score: str
    #: Under `--accept`: how many answers can be relied on.
    accepted: str
    trust: str
    #: The most useful first.
    steps: list[str]
    details: list[str]

    def text(self, run: Path | None = None) -> str:
        flag = f"--run {shlex.quote(run.as_posix())}" if run else ANY_RUN
        steps = [f"  {n}. {step.replace(ANY_RUN, flag)}" for n, step in enumerate(self.steps, 1)]
        lines = [self.score, self.accepted, self.trust, "What to do next:" * bool(steps), *steps]
        return "\n".join(filter(None, lines))


def wording(scores: Scores) -> Wording:
    if scores.groups and not scores.are_true:
        return _without_a_score(scores.groups)
    found = sorted(doubts(scores), key=lambda doubt: -doubt.level)
    gravest = [doubt for doubt in found if doubt.level == found[0].level][:2]
    # A sound score comes before a better one, and a better one before a more exact one.
    steps = [doubt.remedy for doubt in found if doubt.level > Level.ROUGH]
    steps += [*advice(scores), *(doubt.remedy for doubt in found)]
    steps = list(dict.fromkeys(filter(None, steps)))
    return Wording(
        score=_score(scores) + _by_group(scores) + _GUESSING * is_guessing(scores),
        accepted=_accepted(scores.accepted, scores.goal.positive) if scores.accepted else "",
        trust=_trust(scores, gravest),
        steps=steps[:_MOST_STEPS],
        details=[
            *(doubt.reason for doubt in found[len(gravest) :]),
            *details(scores),
            *steps[_MOST_STEPS:],
        ],
    )


def _without_a_score(groups: Grouping) -> Wording:
    names = some(map(printable, groups.parted))
    return Wording(
        score="No true score can be given: the classes cannot be told from the clips or subjects.",
        accepted="",
        trust=(
            f"Each of {names} ({printable(groups.parted_by)}) is all or most of a class, so its "
            "images lie on both sides of the split. A model that only knew them again would seem "
            "perfect."
        ),
        steps=[
            "Add images so that each class has at least three clips, patients or parts.",
            f"Or score this model on others: {command('evaluate --data FOLDER')}",
            f"If these images are in fact independent: {command('run --group none --resplit')}",
        ],
        details=[printable(groups.summary)],
    )


def _score(scores: Scores) -> str:
    verdict, goal, place = scores.verdict, scores.goal, _place(scores)
    overall = f"The stack's {score_is(scores, verdict.interval)}, {place}."
    if goal.positive is None or goal.recall is None:
        guess = score_text(verdict.score, getattr(scores.largest_class, verdict.score))
        return f"{overall} Always guessing {guess_name(scores)} gives {guess}."
    name, n_positives = printable(goal.positive), scores.per_class[goal.positive].support
    if verdict.sensitivity is None or verdict.specificity is None:
        share = "all" if n_positives else "none"
        return f"Recall and false alarms need both kinds, and {share} are '{name}'. {overall}"
    return (
        f"The stack's recall of '{name}' {recall_is(verdict.sensitivity, verdict.specificity)} of "
        f"the other images. That is {place}, with '{name}' on "
        f"{images_in_groups(n_positives, verdict.n_positive_groups)}. "
        f"The target is a recall of {target(goal.recall)}."
    )


def _by_group(scores: Scores) -> str:
    if not (found := scores.by_group):
        return ""
    groups = count(found.n_groups, "group")
    return f" With one answer for each group, {score_is(scores, found.interval)}, on {groups}."


def _accepted(found: AcceptedScores, positive: str | None) -> str:
    aim = f"For {target(found.target)} right, it accepts"
    if found.accuracy is None:
        return f"{aim} none of these answers."
    said = (
        f"{aim} {found.share:.1%} of these answers and refers the rest. {found.n_right:,} of "
        f"the {found.n_accepted:,} are right: {with_interval(found.accuracy)}."
    )
    sides = {f"'{printable(positive or '')}'": found.of_positives, "the others": found.of_others}
    for name, side in sides.items():
        if side:
            counts = f"{side.passed:,} pass, {side.checked:,} check, {side.rejected:,} reject"
            said += f" Of {name}: {counts}."
    return said


def _place(scores: Scores) -> str:
    images = images_in_groups(scores.n_images, scores.verdict.n_groups)
    if scores.scored_on != "test":
        return f"by cross-validation on {images}"
    if scores.verdict.without_relatives:
        return f"on a test set of {images}"
    return f"on {images} that it has not seen"


def _trust(scores: Scores, gravest: list[Doubt]) -> str:
    if gravest:
        return " ".join([_OPENINGS[gravest[0].level], *(doubt.reason for doubt in gravest)])
    trust = "You can trust this score for new images like these"
    if scores.groups and scores.groups.source != "given" and not scores.groups.n_tied:
        return f"{trust}, unless several show one patient, part or scene: name those with --group."
    return f"{trust}."
