"""What the report shows beyond the scores: the members' worth and cost, and the coverage."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..stacking.cascading import Planner
from ..stacking.features import OutOfFold
from ..stacking.intervals import Interval, interval
from ..stacking.records import Cascade
from ..stacking.stack import Stack
from ..stacking.subsets import SubsetScorer, latency_of
from .scoring import Evaluation, LabelledFeatures

_COVERAGES = (0.8, 0.9, 0.95)


class Contribution(NamedTuple):
    """What a simple stack loses without a member, out of fold."""

    #: Of the verdict's score.
    score: float
    log_loss: float


class Coverage(NamedTuple):
    """How prediction sets did on the test set."""

    target: float
    reached: Interval
    mean_size: float
    #: The share of the images whose set is not exactly one class, and the accuracy on the rest.
    handed_over: float
    accuracy: float | None


class TimedStack(NamedTuple):
    members: tuple[str, ...]
    #: Milliseconds for one image.
    latency: float
    #: The verdict's score, out of fold.
    score: float


@dataclass(frozen=True)
class Latencies:
    #: Stacks of the members that could be timed, the quickest first.
    subsets: list[TimedStack]
    #: The fitted stack, unless one of its inputs could not be timed.
    chosen: TimedStack | None

    @property
    def frontier(self) -> list[TimedStack]:
        """Those that score more than every quicker one."""
        kept = self.subsets[:1]
        for subset in self.subsets:
            if subset.score > kept[-1].score:
                kept.append(subset)
        return kept


@dataclass(frozen=True)
class Diagnostics:
    #: Empty with a single member.
    contributions: dict[str, Contribution]
    #: Of the images that the row's member gets wrong, the share that the column's does too.
    shared_errors: np.ndarray
    #: Empty without a test set, and with several labels.
    coverage: list[Coverage]
    latencies: Latencies | None
    #: What `--cascade` would give, if the stack is not one and would be quicker for it.
    cascade: Cascade | None = None


def diagnose(
    stack: Stack,
    oof: OutOfFold,
    evaluation: Evaluation,
    member_latencies: Mapping[str, float] | None = None,
) -> Diagnostics:
    """`member_latencies` holds the milliseconds for one image, of any members that were timed."""
    scorer = SubsetScorer(oof.splittable(), stack.record.goal)
    members = oof.features.members
    timed = {name: ms for name, ms in (member_latencies or {}).items() if name in members}
    has_test = evaluation.scores.scored_on == "test"
    return Diagnostics(
        _contributions(scorer),
        _shared_errors(oof),
        _coverages(stack, evaluation.data) if has_test and stack.conformal else [],
        _latencies(stack, scorer, timed) if timed else None,
        None if stack.record.cascade else _cascade(stack, oof, timed),
    )


def _cascade(stack: Stack, oof: OutOfFold, timed: Mapping[str, float]) -> Cascade | None:
    of_whole = stack.predict(oof.features).probabilities
    return Planner(oof, stack.record.goal, stack.record.inputs, of_whole).plan(timed)


def _contributions(scorer: SubsetScorer) -> dict[str, Contribution]:
    names = scorer.oof.features.members.keys()
    if len(names) < 2:
        return {}
    whole, without = scorer.score(names), {name: scorer.score(names - {name}) for name in names}
    return {
        name: Contribution(whole.score - rest.score, rest.log_loss - whole.log_loss)
        for name, rest in without.items()
    }


def _shared_errors(oof: OutOfFold) -> np.ndarray:
    answers = map(oof.task.plain_rule.decide, oof.features.members.values())
    wrong = np.array([~oof.task.hits(oof.labels, predicted) for predicted in answers], float)
    return wrong @ wrong.T / np.maximum(wrong.sum(axis=1, keepdims=True), 1)


def _coverages(stack: Stack, data: LabelledFeatures) -> list[Coverage]:
    by_target = zip(_COVERAGES, stack.prediction_sets_for(data.features, _COVERAGES), strict=True)
    return [_coverage(data, target, sets) for target, sets in by_target]


def _coverage(data: LabelledFeatures, target: float, sets: np.ndarray) -> Coverage:
    covered, sizes = sets[np.arange(len(sets)), data.truth], sets.sum(axis=1)
    accuracy = float(covered[sizes == 1].mean()) if (sizes == 1).any() else None
    reached = interval(covered, data.units)
    return Coverage(target, reached, float(sizes.mean()), float((sizes != 1).mean()), accuracy)


def _latencies(stack: Stack, scorer: SubsetScorer, timed: Mapping[str, float]) -> Latencies:
    subsets = [
        TimedStack(subset.members, latency_of(subset.members, timed), subset.score)
        for subset in scorer.within(timed)
    ]
    inputs, chosen = stack.record.inputs, None
    if timed.keys() >= set(inputs):
        # In a cascade, an image takes the time of the stages up to the one that answers.
        shares = stack.record.cascade.shares if stack.record.cascade else (1.0,)
        mean = np.cumsum([latency_of(names, timed) for names in stack.stages]) @ shares
        chosen = TimedStack(inputs, float(mean), stack.record.training.stack.value)
        # The simple stack of the same members would be a second score for one thing.
        subsets = [chosen, *(other for other in subsets if set(other.members) != set(inputs))]
    return Latencies(sorted(subsets, key=lambda subset: subset.latency), chosen)
