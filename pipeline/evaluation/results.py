"""The scores of a stack. `Scores.model_dump(mode="json")` is what metrics.json holds."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, SerializerFunctionWrapHandler, model_serializer

from ..data.dataset import Grouping
from ..stacking.decision import Goal
from ..stacking.intervals import Interval
from ..stacking.records import Cascade


class _Result(BaseModel):
    model_config = ConfigDict(frozen=True)

    @model_serializer(mode="wrap")
    def _omit_what_does_not_apply(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """An optional field without a value is left out. A required one is written as null."""
        fields = type(self).model_fields
        return {k: v for k, v in dump(self).items() if v is not None or fields[k].is_required()}


class ModelScores(_Result):
    #: With several labels, the share of the images that get all of them right.
    accuracy: float
    balanced_accuracy: float
    macro_f1: float
    #: `None` if only one class occurs.
    auc: float | None
    log_loss: float
    #: Under a recall target: the shares of the positive class, and of the rest, that are flagged.
    recall: float | None = None
    false_alarms: float | None = None
    #: With several labels.
    mean_average_precision: float | None = None
    #: With grades: quadratic kappa, the mean error in grades, and the share within one grade.
    kappa: float | None = None
    mae: float | None = None
    within_one: float | None = None


class GroupScores(ModelScores):
    """With each patient or part as one case."""

    n_groups: int
    #: The groups whose images have different labels, and which are left out.
    n_mixed: int
    #: Of the verdict's score.
    interval: Interval
    sensitivity: Interval | None = None
    specificity: Interval | None = None


class ErrorCluster(_Result):
    """A group with more than its share of the errors."""

    group: str
    n_images: int
    n_errors: int
    share_of_images: float
    share_of_errors: float
    #: How many of the ten most confident errors it holds.
    n_most_confident: int
    #: The chance that any group would stand out as much.
    p_value: float
    #: Its commonest error.
    label: str
    answer: str


class CorrectionCounts(_Result):
    """What has been done to the scored images since the split was fixed."""

    #: By corrections.csv.
    n_relabelled: int = 0
    n_left_out: int = 0
    #: In the user's own files.
    n_relabelled_in_data: int | None = None
    n_removed_from_data: int | None = None


class ClassScores(_Result):
    #: Either is `None` where it would divide by zero.
    precision: float | None
    recall: float | None
    support: int
    #: With several labels: the probability from which an image gets this one.
    threshold: float | None = None
    precision_interval: Interval | None = None
    recall_interval: Interval | None = None


class Decisions(_Result):
    """Under a recall target: images by what is done with them."""

    #: Accepted as another class, referred, and accepted as the positive class.
    passed: int
    checked: int
    rejected: int


class AcceptedScores(_Result):
    """The answers that `--accept` does not refer."""

    target: float
    n_accepted: int
    n_right: int
    share: float
    #: `None` if none is accepted.
    accuracy: Interval | None
    of_positives: Decisions | None = None
    of_others: Decisions | None = None


class Comparison(_Result):
    """How much better the stack is than a rival, and how often chance gives so large a gap."""

    name: str
    gain: float
    p_value: float
    log_loss_gain: float
    log_loss_p_value: float
    #: The upper end of the gain's 95% interval.
    most_gain: float | None = None


class WithoutRelatives(_Result):
    """The verdict's scores on the images that have no relative among the training images."""

    n_images: int
    n_groups: int
    interval: Interval | None
    sensitivity: Interval | None = None
    specificity: Interval | None = None


class PeaksInBoxes(_Result):
    """How often the explanation of a right answer peaks in one of the user's boxes for it."""

    share: float
    #: How often a random point would.
    by_chance: float
    n_labels: int


class Verdict(_Result):
    """The figures behind the verdict's sentences."""

    #: What `interval` and `out_of_fold` measure. So do the comparisons' gains, except under a
    #: recall target, where they are in the mean of recall and specificity.
    score: str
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
    corrections: CorrectionCounts | None = None
    #: The training labels that look wrong.
    n_suspects: int | None = None
    peaks_in_boxes: PeaksInBoxes | None = None
    #: How many times a typical image's side is shrunk, unless the run has the member `patches`.
    shrunk_by: float | None = None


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
    #: Rows are true classes, and columns are predicted ones. Multi-label data has none.
    confusion_matrix: list[list[int]] | None = None
    by_group: GroupScores | None = None
    error_clusters: list[ErrorCluster] | None = None
    #: The same among the training images, out of fold, where the others are of a test set.
    training_error_clusters: list[ErrorCluster] | None = None
    #: The share of the images that are unlike the training images.
    unfamiliar: float | None = None
    accepted: AcceptedScores | None = None
    #: The cascade that was scored, with the share of the training images that each stage answers.
    cascade: Cascade | None = None

    @property
    def are_true(self) -> bool:
        """False where the data allows no true score, as with one clip for each class."""
        return self.groups is None or self.groups.has_true_score
