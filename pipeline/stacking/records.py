"""What is saved about a fitted stack. Every value is resolved: nothing here says `auto`."""

import math
from collections.abc import Collection
from typing import Any

from pydantic import BaseModel, ConfigDict

from ..tasks.rule import DecisionRule
from .acceptance import Acceptance
from .decision import Goal
from .drift import Baseline
from .familiarity import Familiarity
from .intervals import Interval
from .pooling import Pooling


class Rivals(BaseModel):
    """The decision rules of what a stack is compared with, each tuned for the stack's own goal.

    Without them, the stack would be credited with its rule, or blamed for it.
    """

    model_config = ConfigDict(frozen=True)

    members: dict[str, DecisionRule]
    #: For the mean of all members, and for the mean of the inputs, which is all that a bundle has.
    mean: DecisionRule
    mean_of_inputs: DecisionRule


class TrainingSummary(BaseModel):
    """What later scores are compared with: the goal's headline score, out of fold."""

    model_config = ConfigDict(frozen=True)

    class_sizes: tuple[int, ...]
    #: The probabilities of a guess that does not look at the image.
    shares: tuple[float, ...]
    stack: Interval
    #: How many independent groups that rests on, if it is known.
    n_groups: int | None
    #: Under a recall target, the share of the other classes that is flagged.
    false_alarms: Interval | None
    members: dict[str, float]


class Timings(BaseModel):
    """The milliseconds that one image was measured to need."""

    model_config = ConfigDict(frozen=True)

    #: What `--max-latency` allows.
    limit: float | None = None
    members: dict[str, float]
    #: Measured only under a limit.
    decoding: float = 0.0
    learner: float = 0.0

    def total(self, members: Collection[str]) -> float:
        """Members run one after another."""
        return math.fsum([self.decoding, self.learner, *(self.members[name] for name in members)])


class Cascade(BaseModel):
    """The order in which members run, and what that gives on the training rows."""

    model_config = ConfigDict(frozen=True)

    #: The members that each stage adds. The last stage is the whole stack.
    stages: tuple[tuple[str, ...], ...]
    #: The share of the images that each stage answers.
    shares: tuple[float, ...]
    #: How many times less of the members' time it needs than the whole stack.
    speedup: float
    #: Its headline score, less that of the whole stack.
    gain: float


class MetaRecord(BaseModel):
    """What fitting the second level decided."""

    model_config = ConfigDict(frozen=True)

    classes: tuple[str, ...]
    #: Every member that was offered.
    members: tuple[str, ...]
    #: The members that the model reads, in the order of its features.
    inputs: tuple[str, ...]
    image_features: bool
    learner: str
    parameters: dict[str, Any]
    temperature: float
    goal: Goal
    rule: DecisionRule
    #: For a latency limit, or a cascade.
    latency: Timings | None
    #: Each learner that was tried, with its cross-validated scores, the best first.
    leaderboard: list[dict[str, Any]]
    #: Each input's share of what the meta-learner relies on.
    importance: dict[str, float]
    training: TrainingSummary
    rivals: Rivals
    #: `None` if no member knows its training images.
    familiarity: Familiarity | None = None
    #: `None` unless the training images came in groups with one label each.
    pooling: Pooling | None = None
    cascade: Cascade | None = None
    #: For each early stage of a cascade, in the members that have run by then.
    early_familiarity: tuple[Familiarity, ...] = ()
    acceptance: Acceptance | None = None
    #: What a batch is compared with to find drift, by measure.
    baselines: dict[str, Baseline] = {}
