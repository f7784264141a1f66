"""The reasons not to take a score at face value."""

import math
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from ..errors import count
from ..evaluation.results import Scores
from ..tasks.names import score_text
from .layout import printable
from .phrases import changes_to, command, images_in_groups, recall_is, score_is, with_interval

_GAP_WORTH_TELLING = 0.03
_UNFAMILIAR_WORTH_TELLING = 0.05
_FEW_GROUPS = 30
_FEW_BOXES = 10


class Level(IntEnum):
    ROUGH = 1
    FLATTERED = 2
    UNSOUND = 3


class Doubt(NamedTuple):
    level: Level
    reason: str
    #: What the user can do about it, if anything.
    remedy: str = ""


def doubts(scores: Scores) -> list[Doubt]:
    checks = (_leak, _changed_labels, _gap, _few_groups, _few_positives, _unfamiliar, _elsewhere)
    return [doubt for check in checks for doubt in check(scores)]


def _leak(scores: Scores) -> Iterator[Doubt]:
    if (rest := scores.verdict.without_relatives) is None:
        return
    remedy = (
        "Keep related images on one side of your split, or leave the split to stackfold: "
        + command("run --split-from none --resplit")
    )
    if rest.interval is None:
        yield Doubt(Level.UNSOUND, "Every image scored has a relative in training.", remedy)
        return
    found = score_is(scores, rest.interval)
    if scores.goal.recall and rest.sensitivity and rest.specificity:
        found = f"recall {recall_is(rest.sensitivity, rest.specificity)}"
    reason = (
        f"{scores.n_images - rest.n_images:,} of the images have a relative in training. "
        f"On the other {images_in_groups(rest.n_images, rest.n_groups)}, {found}."
    )
    # Where the others score about the same, a new split would cost the user's own for nothing.
    matters = rest.interval.low < scores.verdict.interval.low - _GAP_WORTH_TELLING
    yield Doubt(Level.FLATTERED, reason, remedy if matters else "")


def _changed_labels(scores: Scores) -> Iterator[Doubt]:
    if changed := scores.verdict.corrections:
        done = changes_to(changed, "test image" if scores.scored_on == "test" else "scored image")
        reason = f"You {done}, which flatters it if you found them among the model's mistakes."
        yield Doubt(Level.FLATTERED, reason)


def _gap(scores: Scores) -> Iterator[Doubt]:
    test, out_of_fold = scores.verdict.interval, scores.verdict.out_of_fold
    # The intervals are lopsided, so take the side of each that faces the other.
    lower, upper = sorted((test, out_of_fold))
    margin = math.hypot(lower.high - lower.value, upper.value - upper.low)
    if scores.scored_on != "test" or upper.value - lower.value <= max(margin, _GAP_WORTH_TELLING):
        return
    other = f"the out-of-fold score of {score_text(scores.verdict.score, out_of_fold.value)}"
    if test is lower:
        yield Doubt(
            Level.ROUGH,
            f"It is far below {other}: the test images differ from the training ones, or those "
            "resemble each other. Expect the lower score on new images.",
            "Add training images that were taken as the test images were.",
        )
    else:
        yield Doubt(
            Level.FLATTERED,
            f"It is far above {other}: the test images may be easier than the training ones.",
        )


def _few_groups(scores: Scores) -> Iterator[Doubt]:
    verdict, n_groups = scores.verdict, scores.verdict.n_groups
    if n_groups is None or n_groups >= _FEW_GROUPS:
        return
    are_images = n_groups == scores.n_images
    reason = f"It rests on only {count(n_groups, 'image' if are_images else 'group')}."
    if scores.scored_on == "test":
        found = score_is(scores, verdict.out_of_fold)
        if alarms := verdict.out_of_fold_false_alarms:
            found = f"the target costs false alarms on {with_interval(alarms)}, and {found}"
        n_training = verdict.out_of_fold_groups
        size = f" ({count(n_training, 'independent group')})" if n_training else ""
        reason += f" Out of fold, on the training set{size}, {found}."
    more = "more images" if are_images else "images of further patients, parts or scenes"
    yield Doubt(Level.ROUGH, reason, f"For a narrower interval, add {more}.")


def _few_positives(scores: Scores) -> Iterator[Doubt]:
    n_groups, name = scores.verdict.n_positive_groups or 0, printable(scores.goal.positive or "")
    if scores.goal.recall and n_groups < _FEW_GROUPS <= (scores.verdict.n_groups or 0):
        yield Doubt(
            Level.ROUGH,
            f"Only {count(n_groups, 'independent case')} of '{name}' could be scored.",
            f"For a narrower interval, add images of '{name}'.",
        )


def _elsewhere(scores: Scores) -> Iterator[Doubt]:
    peaks = scores.verdict.peaks_in_boxes
    if peaks and peaks.n_labels >= _FEW_BOXES and peaks.share < 0.5:
        yield Doubt(
            Level.FLATTERED,
            "It may be right for another reason: it looks inside your boxes for only "
            f"{peaks.share:.0%} of its right answers.",
            f"See what else gives the label away: {command('explain IMAGES --out FOLDER')}",
        )


def _unfamiliar(scores: Scores) -> Iterator[Doubt]:
    if (scores.unfamiliar or 0) > max(_UNFAMILIAR_WORTH_TELLING, 2 / scores.n_images):
        yield Doubt(
            Level.ROUGH,
            f"{scores.unfamiliar:.1%} of these images are unfamiliar, where about 1% would be "
            "usual, so the data may have drifted.",
            "Add training images that were taken as the test images were.",
        )
