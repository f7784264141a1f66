"""Each image has any number of labels, and some may be unknown.

As text, an image's labels are joined with '|', and an unknown one follows a '?': 'miner|?rust'.
"""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import compress

import numpy as np

from . import metrics
from .base import UNKNOWN, Findings, Question, Scores, Task, spelled
from .metrics import Credit
from .rule import DecisionRule

SEPARATOR, UNKNOWN_MARK = "|", "?"
#: An image that has none of the labels, where the empty text would mean that nobody has looked.
NONE = "(none)"
#: Every label has a head and a meta-learner of its own, so time grows with their number.
MAX_LABELS = 200

_WORDS_FOR_NONE = {NONE, "none", "-"}
# The items of a list as Python or JSON writes it: in quotes, or bare.
_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s,\[\]][^,\[\]]*)""")
# A combination of labels with fewer images is stratified by its rarest label alone.
_COMMON_COMBINATION = 10
# Thresholds are tried as logits, and an image near one counts partly on each side.
_THRESHOLDS, _BLUR = np.linspace(-6, 6, 61), 0.25
_Z = 2.5


def join(present: Iterable[str], unknown: Iterable[str] = ()) -> str:
    parts = [*sorted(set(present)), *(UNKNOWN_MARK + name for name in sorted(set(unknown)))]
    return SEPARATOR.join(parts) or NONE


def split(label: str) -> tuple[list[str], list[str]]:
    """The inverse of `join`."""
    parts = [] if label in ("", NONE) else label.split(SEPARATOR)
    unknown = [part[1:] for part in parts if part.startswith(UNKNOWN_MARK)]
    return [part for part in parts if not part.startswith(UNKNOWN_MARK)], unknown


class MultiLabel(Task):
    """Targets have the shape (images, classes), and hold 1, 0 or `UNKNOWN`."""

    name = "multilabel"
    link = "sigmoid"
    shown = ("macro_f1", "mean_average_precision", "accuracy", "auc", "log_loss")
    has_several = True
    max_classes = MAX_LABELS
    plural = "labels"
    guess_name = "every label"
    rule_note = (
        "Each row has a threshold for each label, tuned out of fold for F1. "
        "Accuracy is the share of the images that get every label right."
    )

    def parse(self, cell: str, separator: str | None = "[;|]") -> Findings:
        if cell.casefold() in _WORDS_FOR_NONE:
            return Findings()
        if cell.startswith("[") and cell.endswith("]"):
            items = ["".join(item) for item in _ITEM.findall(cell)]
        else:
            items = re.split(separator, cell) if separator else [cell]
        names = filter(None, (item.strip(" '\"") for item in items))
        return Findings(*split(SEPARATOR.join(names)))

    def write(self, findings: Findings) -> str:
        return join(findings.present, set(findings.unknown) - set(findings.present))

    def read(self, cell: str, classes: Collection[str]) -> str:
        present, unknown = set[str](), set[str]()
        for part in map(str.strip, cell.split(SEPARATOR)):
            # A class's own name may hold a comma.
            is_class = spelled(part.removeprefix(UNKNOWN_MARK), classes) in classes
            found = Findings(*split(part)) if is_class else self.parse(part, "[;,]")
            present.update(spelled(name, classes) for name in found.present)
            unknown.update(spelled(name, classes) for name in found.unknown)
        is_all_unknown = unknown and not present and unknown >= set(classes)
        return "" if is_all_unknown or not cell else join(present, unknown - present)

    def parts(self, label: str) -> list[str]:
        return split(label)[0]

    def encode(self, labels: Sequence[str], classes: Sequence[str]) -> np.ndarray:
        index = {name: position for position, name in enumerate(classes)}
        targets = np.zeros((len(labels), len(classes)), np.int8)
        for row, (present, unknown) in enumerate(map(split, labels)):
            targets[row, [index[name] for name in unknown if name in index]] = UNKNOWN
            targets[row, [index[name] for name in present]] = 1
        return targets

    def decode(self, targets: np.ndarray, classes: Sequence[str]) -> list[str]:
        return [
            join(compress(classes, row == 1), compress(classes, row == UNKNOWN))
            if row.any()
            else ""
            for row in targets
        ]

    def column(self, targets: np.ndarray, index: int) -> np.ndarray:
        return targets[:, index]

    def class_sizes(self, targets: np.ndarray, n_classes: int) -> np.ndarray:
        return (targets == 1).sum(axis=0)

    def shares(self, targets: np.ndarray, n_classes: int, added: float = 0) -> np.ndarray:
        n_known = (targets != UNKNOWN).sum(axis=0)
        return (self.class_sizes(targets, n_classes) + added) / np.maximum(n_known + 2 * added, 1)

    def strata(self, targets: np.ndarray) -> np.ndarray:
        return np.unique(_representatives(targets), axis=0, return_inverse=True)[1].ravel()

    def strata_of(self, labels: Sequence[str]) -> np.ndarray:
        if not (classes := self.classes_in(labels)):
            return np.full(len(labels), NONE)
        kept = _representatives(self.encode(labels, classes))
        return np.array([join(compress(classes, row)) for row in kept])

    def questions(self, targets: np.ndarray, probabilities: np.ndarray) -> Iterator[Question]:
        for answers, of_yes in zip(targets.T, probabilities.T, strict=True):
            rows = np.flatnonzero(answers != UNKNOWN)
            both = np.column_stack([1 - of_yes[rows], of_yes[rows]])
            yield Question(rows, answers[rows].astype(np.int64), both)

    def logits(self, probabilities: np.ndarray) -> np.ndarray:
        of_yes, of_no = map(metrics.log_probabilities, (probabilities, 1 - probabilities))
        return of_yes - of_no

    def weights(self, targets: np.ndarray, balanced: bool) -> np.ndarray:
        weights = (targets != UNKNOWN).astype(float)
        for column, answers in zip(weights.T, targets.T, strict=True) if balanced else ():
            if (is_known := answers != UNKNOWN).any():
                column[is_known] = metrics.balancing_weights(answers[is_known])
        return weights

    @property
    def plain_rule(self) -> DecisionRule:
        return DecisionRule(thresholds=(0.5,))

    def tuned_rule(self, targets: np.ndarray, held_out: np.ndarray) -> DecisionRule:
        """Each label gets the threshold with the best F1, if it has been learnt at all."""
        thresholds = []
        for _, answers, both in self.questions(targets, held_out):
            if not _is_learnt(answers, both):  # The best F1 would be to name it for every image.
                thresholds.append(0.5)
                continue
            called = _sigmoid((self.logits(both[:, 1:]) - _THRESHOLDS) / _BLUR)
            f1 = 2 * (answers @ called) / (answers.sum() + called.sum(axis=0) + 1e-9)
            # Among equals, the one nearest to a probability of a half.
            best = (f1 - 1e-4 * np.abs(_THRESHOLDS)).argmax()
            thresholds.append(float(_sigmoid(_THRESHOLDS[best])))
        return DecisionRule(thresholds=tuple(thresholds))

    def guess(self, shares: np.ndarray) -> np.ndarray:
        return np.ones(shares.shape, np.int8)  # F1 gives nothing for a label that is never named.

    def credit(self, targets: np.ndarray, predicted: np.ndarray) -> Credit:
        """A label's F1 is twice its hits, over the images that have it plus those said to.

        A label that no image has is left out, so that all models are judged on the same ones.
        """
        has = targets == 1
        called = (predicted == 1) & (targets != UNKNOWN) & has.any(axis=0)
        return Credit(2.0 * (has & called), has.astype(float) + called)

    def label_scores(self, targets: np.ndarray, predicted: np.ndarray) -> Scores:
        by_label = (
            metrics.label_scores(answers, both[:, 1].astype(np.int64))["balanced_accuracy"]
            for _, answers, both in self.questions(targets, predicted)
            if len(answers)
        )
        return {
            "accuracy": float(self.hits(targets, predicted).mean()),
            "balanced_accuracy": metrics.mean_of(by_label),
            "macro_f1": self.credit(targets, predicted).value,
        }

    def ranking_scores(self, targets: np.ndarray, probabilities: np.ndarray) -> Scores:
        by_label = (
            metrics.average_precision(answers == 1, both[:, 1])
            for _, answers, both in self.questions(targets, probabilities)
        )
        return {
            **super().ranking_scores(targets, probabilities),
            "mean_average_precision": metrics.mean_of(by_label),
        }


def _representatives(targets: np.ndarray) -> np.ndarray:
    """Each image's labels if they often come together, and otherwise only the rarest of them."""
    has = targets == 1
    _, combination, sizes = np.unique(has, axis=0, return_inverse=True, return_counts=True)
    rarest = np.where(has, has.sum(axis=0), np.inf).argmin(axis=1)
    is_common = sizes[combination.ravel()] >= _COMMON_COMBINATION
    return has & (is_common[:, None] | (np.arange(has.shape[1]) == rarest[:, None]))


def _is_learnt(answers: np.ndarray, probabilities: np.ndarray) -> bool:
    """Whether the AUC is further above a half than chance takes it."""
    if (auc := metrics.auc(answers, probabilities)) is None:
        return False
    n_yes = int(answers.sum())
    return auc > 0.5 + _Z * math.sqrt((len(answers) + 1) / (12 * n_yes * (len(answers) - n_yes)))


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(x / 2)) / 2
