"""What is saved about a fitted stack. Every value is resolved: nothing here says `auto`."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from ..tasks.rule import DecisionRule
from .decision import Goal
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


class LatencyLimit(BaseModel):
    """The milliseconds allowed for one image, and those that each member was measured to need."""

    model_config = ConfigDict(frozen=True)

    limit: float
    members: dict[str, float]


class MetaRecord(BaseModel):
    """What fitting the second level decided."""

    model_config = ConfigDict(frozen=True)

    classes: tuple[str, ...]
    #: Every member that was offered.
    members: tuple[str, ...]
    #: The members that the learner reads, in the order of its features.
    inputs: tuple[str, ...]
    image_features: bool
    learner: str
    parameters: dict[str, Any]
    temperature: float
    goal: Goal
    rule: DecisionRule
    latency: LatencyLimit | None
    #: Each learner that was tried, with its cross-validated scores, the best first.
    leaderboard: list[dict[str, Any]]
    #: Each input's share of what the meta-learner relies on.
    importance: dict[str, float]
    training: TrainingSummary
    rivals: Rivals
    #: `None` if no member knows its training images, as those of version 0.1.0 do not.
    familiarity: Familiarity | None = None
    #: `None` unless the training images came in groups with one label each.
    pooling: Pooling | None = None
