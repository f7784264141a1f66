"""The scores of a stack. `Scores.model_dump(mode="json")` is what metrics.json holds."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, SerializerFunctionWrapHandler, model_serializer

from ..data.dataset import Grouping
from ..stacking.decision import Goal
from ..stacking.intervals import Interval


class _Result(BaseModel):
    model_config = ConfigDict(frozen=True)

    @model_serializer(mode="wrap")
    def _omit_what_does_not_apply(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """An optional field without a value is left out. A required one is written as null."""
        fields = type(self).model_fields
        return {k: v for k, v in dump(self).items() if v is not None or fields[k].is_required()}


class ModelScores(_Result):
    accuracy: float
    balanced_accuracy: float
    macro_f1: float
    #: `None` if only one class occurs.
    auc: float | None
    log_loss: float
    #: Under a recall target: the shares of the positive class, and of the rest, that are flagged.
    recall: float | None = None
    false_alarms: float | None = None


class ClassScores(_Result):
    #: Either is `None` where it would divide by zero.
    precision: float | None
    recall: float | None
    support: int


class Comparison(_Result):
    """How much better the stack is than a rival, and how often chance gives so large a gap."""

    name: str
    gain: float
    p_value: float
    log_loss_gain: float
    log_loss_p_value: float


class WithoutRelatives(_Result):
    """The verdict's scores on the images that have no relative among the training images."""

    n_images: int
    n_groups: int
    interval: Interval | None
    sensitivity: Interval | None = None
    specificity: Interval | None = None


class Verdict(_Result):
    """The figures behind the verdict's sentences."""

    #: What `interval` and `out_of_fold` measure. So do the comparisons' gains, except under a
    #: recall target, where they are in the mean of recall and specificity.
    score: Literal["accuracy", "balanced_accuracy"]
    interval: Interval
    #: The independent groups that it rests on. An image that is tied to no other counts as one.
    n_groups: int | None = None
    out_of_fold: Interval
    out_of_fold_groups: int | None = None
    against_best_member: Comparison
    against_mean: Comparison
    members_used: tuple[str, ...]
    #: Whether the probabilities rank images better than chance, whatever the labels score.
    beats_chance_ranking: bool | None = None
    positive: str | None = None
    sensitivity: Interval | None = None
    specificity: Interval | None = None
    n_positive_groups: int | None = None
    #: Under a recall target: the probability from which an image is labelled positive.
    threshold: float | None = None
    out_of_fold_false_alarms: Interval | None = None
    without_relatives: WithoutRelatives | None = None


class Scores(_Result):
    """A stack beside its members and the baselines, each under a rule tuned for the same goal.

    Example:
        >>> scores = Scores.model_validate_json(Path("runs/photos/metrics.json").read_bytes())
        >>> scores.stack.accuracy, scores.verdict.interval.low
    """

    scored_on: Literal["test", "cross-validation"]
    learner: str
    n_images: int
    goal: Goal = Goal()
    stack: ModelScores
    mean: ModelScores
    members: dict[str, ModelScores]
    #: Guessing. To reach a recall target, a guess has to answer the positive class instead.
    largest_class: ModelScores
    verdict: Verdict
    groups: Grouping | None = None
    classes: tuple[str, ...]
    per_class: dict[str, ClassScores]
    #: Rows are true classes, and columns are predicted ones.
    confusion_matrix: list[list[int]]
