"""Quick out-of-fold scores for subsets of the members: what each adds, and what it costs."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from .. import learners
from ..errors import StackfoldError
from .decision import Goal
from .features import OutOfFold
from .records import Timings
from .trials import Candidate, cross_validate

# Rows x classes. Past this, `tied` is too slow to fit for every subset, and `weighted` stands in.
_MOST_CELLS_FOR_TIED = 50_000
# Keeping this many subsets of each size tries every subset of five members.
_BEAM_WIDTH = 10


@dataclass(frozen=True)
class SubsetScore:
    members: tuple[str, ...]
    #: The goal's metric, signed so that more is better.
    merit: float
    #: The goal's headline score.
    score: float
    log_loss: float


@dataclass(frozen=True)
class SubsetScorer:
    """Cross-validates a simple stack of any members, and remembers the result."""

    oof: OutOfFold
    goal: Goal
    #: A learner that only combines probabilities. By default, the best that is quick enough.
    learner: str | None = None
    _known: dict[tuple[str, ...], SubsetScore] = field(default_factory=dict)

    def score(self, members: Collection[str]) -> SubsetScore:
        inputs = tuple(name for name in self.oof.features.members if name in members)
        if inputs not in self._known:
            self._known[inputs] = self._cross_validate(inputs)
        return self._known[inputs]

    def within(self, latencies: Mapping[str, float], limit: float = np.inf) -> list[SubsetScore]:
        """Subsets of the timed members that answer in time, the best first.

        Each size grows from the best subsets of the size before, so many members stay affordable.
        """
        found: list[SubsetScore] = []
        beam: list[tuple[str, ...]] = [()]
        while beam:
            grown = {frozenset({*s, name}) for s in beam for name in latencies if name not in s}
            scores = [self.score(s) for s in grown if latency_of(s, latencies) <= limit]
            scores.sort(key=lambda score: (-score.merit, score.members))
            found += scores
            beam = [score.members for score in scores[:_BEAM_WIDTH]]
        return sorted(found, key=lambda s: (-s.merit, latency_of(s.members, latencies)))

    def _cross_validate(self, inputs: tuple[str, ...]) -> SubsetScore:
        labels, goal = self.oof.labels, self.goal
        is_small = len(labels) * len(self.oof.classes) <= _MOST_CELLS_FOR_TIED
        learner = learners.get(self.learner or ("tied" if is_small else "weighted"), goal.task)
        parameters = {"penalty": 10.0} if learner.name == "tied" else {}
        trial = cross_validate(Candidate(learner, inputs), parameters, self.oof, goal)
        return SubsetScore(
            inputs,
            trial.merit(goal, labels),
            goal.score(labels, trial.predicted),
            goal.task.log_loss(labels, trial.held_out),
        )


def latency_of(members: Collection[str], latencies: Mapping[str, float]) -> float:
    """A stack's milliseconds for one image. Its members run one after another."""
    return math.fsum(latencies[name] for name in members)


def check_limit(timings: Timings, limit: float) -> None:
    if not timings.members:
        raise StackfoldError(
            "--max-latency needs members that can be timed, and imported ones have no model to "
            "run. Train a member, or pass --max-latency 0."
        )
    quickest = min(timings.members, key=timings.members.__getitem__)
    if timings.total([quickest]) > limit:
        raise StackfoldError(
            f"No member labels an image within {limit:g} ms. The quickest is {quickest}, at "
            f"{timings.members[quickest]:.1f} ms on this machine, and decoding and the "
            f"meta-learner add {timings.total(()):.1f}. Raise --max-latency, or train a smaller "
            "backbone or at a smaller --image-size."
        )
