"""What every task provides, and all that follows from that alike for each."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from . import metrics
from .metrics import Credit
from .rule import DecisionRule

#: In targets: it is not known whether the image has this label.
UNKNOWN = -1

Scores = dict[str, float | None]


class Findings(NamedTuple):
    """What a source says of one image: the classes that it has, and those that it may have."""

    present: Sequence[str] = ()
    unknown: Sequence[str] = ()


class Question(NamedTuple):
    """A choice of one answer out of several, for the rows whose answer is known."""

    rows: np.ndarray
    #: (rows,): the index of the right answer.
    answers: np.ndarray
    #: (rows, answers).
    probabilities: np.ndarray


class Task(ABC):
    """All that differs between single-label, multi-label and ordinal data.

    A *label* is the text that a table shows for one image. *Targets* are labels as numbers, with a
    row for each image, and predicted labels take the same form. Probabilities always have the
    shape (images, classes).

    Example:
        >>> targets = MULTILABEL.encode(["miner|rust", "(none)"], ["miner", "phoma", "rust"])
        >>> MULTILABEL.scores(targets, probabilities, predicted)["macro_f1"]
    """

    #: As `--task` has it.
    name: ClassVar[str]
    #: What turns logits into probabilities.
    link: ClassVar[Literal["softmax", "sigmoid"]]
    #: The scores that a table shows. The verdict is about the first.
    shown: ClassVar[tuple[str, ...]]
    #: Whether an image may have several classes, and whether the classes have an order.
    has_several: ClassVar[bool] = False
    is_ordered: ClassVar[bool] = False
    max_classes: ClassVar[int] = 2000

    # How messages speak of the classes, of `guess`, and of `tuned_rule` under a table of scores.
    plural: ClassVar[str] = "classes"
    guess_name: ClassVar[str] = "the largest class"
    rule_note: ClassVar[str] = ""

    @property
    def headline(self) -> str:
        return self.shown[0]

    def __repr__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self)

    def __hash__(self) -> int:
        return hash(self.name)

    # Labels and targets

    def parse(self, cell: str, separator: str | None = None) -> Findings:
        """What a table's cell says. `separator` is a pattern, for a task whose cells are lists."""
        return Findings([] if cell == "[]" else [cell])

    def write(self, findings: Findings) -> str:
        """The label of an image. It is empty if this task has none for these findings."""
        return findings.present[0] if len(findings.present) == 1 and not findings.unknown else ""

    def read(self, cell: str, classes: Collection[str]) -> str:
        """A typed label, in the spelling of `classes`. What matches none is a new class."""
        return cell and spelled(cell, classes)

    def parts(self, label: str) -> list[str]:
        """The classes that one label names."""
        return [label]

    def classes_in(self, labels: Iterable[str]) -> tuple[str, ...]:
        """The classes that occur, sorted as text."""
        return tuple(sorted({name for label in set(labels) for name in self.parts(label)}))

    def ordered(self, classes: Sequence[str], given: Sequence[str]) -> tuple[str, ...]:
        """The classes in the order of the probability columns."""
        return tuple(classes)

    @abstractmethod
    def encode(self, labels: Sequence[str], classes: Sequence[str]) -> np.ndarray:
        """The targets of these labels."""

    @abstractmethod
    def decode(self, targets: np.ndarray, classes: Sequence[str]) -> list[str]:
        """The inverse of `encode`. An image that has no label at all gets the empty text."""

    @abstractmethod
    def column(self, targets: np.ndarray, index: int) -> np.ndarray:
        """Whether each image has this class: 1, 0 or `UNKNOWN`."""

    @abstractmethod
    def class_sizes(self, targets: np.ndarray, n_classes: int) -> np.ndarray:
        """How many images have each class."""

    def shares(self, targets: np.ndarray, n_classes: int, added: float = 0) -> np.ndarray:
        """Each class's probability before an image is seen, with `added` images of each answer."""
        sizes = self.class_sizes(targets, n_classes) + added
        return sizes / sizes.sum()

    def strata(self, targets: np.ndarray) -> np.ndarray:
        """A number for each image. A split gives each of its parts a fair share of each number."""
        return targets

    def strata_of(self, labels: Sequence[str]) -> np.ndarray:
        """The same for labels, as text that a message can show."""
        return np.array(labels)

    # Probabilities

    @abstractmethod
    def questions(self, targets: np.ndarray, probabilities: np.ndarray) -> Iterator[Question]:
        """One in all for single labels, and for several labels a yes or no for each."""

    @abstractmethod
    def logits(self, probabilities: np.ndarray) -> np.ndarray:
        """The inverse of the link."""

    @abstractmethod
    def weights(self, targets: np.ndarray, balanced: bool) -> np.ndarray:
        """Each target's weight in the loss, in the shape of the targets."""

    def on_truth(self, targets: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """(images, questions): the probability of each right answer, or NaN if that is unknown."""
        found = np.full(as_matrix(targets).shape, np.nan)
        for index, (rows, answers, p) in enumerate(self.questions(targets, probabilities)):
            found[rows, index] = p[np.arange(len(rows)), answers]
        return found

    def losses(self, targets: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Each image's log-loss, as the mean over its known answers."""
        return -np.nanmean(metrics.log_probabilities(self.on_truth(targets, probabilities)), axis=1)

    def log_loss(self, targets: np.ndarray, probabilities: np.ndarray) -> float:
        return float(self.losses(targets, probabilities).mean())

    def auc(self, targets: np.ndarray, probabilities: np.ndarray) -> float | None:
        """`None` if only one answer occurs."""
        questions = self.questions(targets, probabilities)
        return metrics.mean_of(metrics.auc(q.answers, q.probabilities) for q in questions)

    # Decisions

    @property
    def plain_rule(self) -> DecisionRule:
        """How probabilities become labels if nothing is tuned."""
        return DecisionRule()

    def tuned_rule(self, targets: np.ndarray, held_out: np.ndarray) -> DecisionRule:
        """The rule for a model that gave these out-of-fold probabilities."""
        return self.plain_rule

    def guess(self, shares: np.ndarray) -> np.ndarray:
        """The one answer for every image that scores best, from (1, classes) shares."""
        return self.plain_rule.decide(shares)

    def confidence(self, probabilities: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """The probability that all of an image's predicted label is right."""
        return np.nanprod(self.on_truth(predicted, probabilities), axis=1)

    # Scores

    def hits(self, targets: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Whether all that is known of an image was predicted."""
        return np.asarray(as_matrix((targets == predicted) | (targets == UNKNOWN)).all(axis=1))

    @abstractmethod
    def credit(self, targets: np.ndarray, predicted: np.ndarray) -> Credit:
        """What each image adds to the headline score."""

    @abstractmethod
    def label_scores(self, targets: np.ndarray, predicted: np.ndarray) -> Scores:
        """Those that depend only on the predicted labels."""

    def ranking_scores(self, targets: np.ndarray, probabilities: np.ndarray) -> Scores:
        """Those that depend only on the order of the probabilities."""
        return {"auc": self.auc(targets, probabilities)}

    def scores(
        self, targets: np.ndarray, probabilities: np.ndarray, predicted: np.ndarray
    ) -> Scores:
        return {
            **self.label_scores(targets, predicted),
            **self.ranking_scores(targets, probabilities),
            "log_loss": self.log_loss(targets, probabilities),
        }

    def merit(
        self, metric: str, targets: np.ndarray, probabilities: np.ndarray, predicted: np.ndarray
    ) -> float:
        """One score, with its sign turned so that more is better."""
        if metric == "log_loss":
            return -self.log_loss(targets, probabilities)
        scores = self.label_scores(targets, predicted)
        value = (scores if metric in scores else self.ranking_scores(targets, probabilities))[
            metric
        ]
        return (value or 0.0) * (-1 if metric == "mae" else 1)


def spelled(name: str, classes: Collection[str]) -> str:
    alike = [known for known in classes if _loose(known) == _loose(name)]
    return alike[0] if len(alike) == 1 else name


@lru_cache(maxsize=4096)  # Every typed label is compared with every class.
def _loose(name: str) -> str:
    """A spreadsheet may change the letter case, or turn 2 into 2.0."""
    name = " ".join(unicodedata.normalize("NFC", name).casefold().split())
    return re.sub(r"^(\d+)[.,]0+$", r"\1", name)


def as_matrix(targets: np.ndarray) -> np.ndarray:
    """(images, questions)."""
    return targets[:, None] if targets.ndim == 1 else targets
