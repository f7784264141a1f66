"""Each image has a grade, and a near miss is better than a far one."""

import re
from collections.abc import Sequence

import numpy as np

from ..errors import StackfoldError, some
from .base import Scores
from .metrics import Credit
from .rule import DecisionRule
from .single import SingleLabel

# A hyphen after a letter, as in 'stage-2', is no minus sign.
_NUMBER = re.compile(r"(?:(?<!\w)-)?\d+(?:[.,]\d+)?")


class Ordinal(SingleLabel):
    """The classes are in the order of their grades, and each is one step from the next."""

    name = "ordinal"
    shown = ("kappa", "mae", "within_one", "accuracy", "auc", "log_loss")
    is_ordered = True
    plural = "grades"
    guess_name = "the middle grade"
    rule_note = "Each row answers with the grade at the least expected distance from the truth."

    def ordered(self, classes: Sequence[str], given: Sequence[str]) -> tuple[str, ...]:
        return _as_given(classes, given) if given else _by_number(classes)

    @property
    def plain_rule(self) -> DecisionRule:
        return DecisionRule(least_distance=True)

    def credit(self, targets: np.ndarray, predicted: np.ndarray) -> Credit:
        """Quadratic kappa is the share of the squared error of chance that is avoided."""
        truth, called = targets.astype(float), predicted.astype(float)
        # The mean of this is the squared error of the same answers, dealt out at random.
        by_chance = (truth - called.mean()) ** 2 + (called - truth.mean()) ** 2
        by_chance -= (truth.mean() - called.mean()) ** 2
        return Credit((by_chance - (truth - called) ** 2)[:, None], by_chance[:, None])

    def label_scores(self, targets: np.ndarray, predicted: np.ndarray) -> Scores:
        distance = np.abs(targets - predicted)
        return {
            **super().label_scores(targets, predicted),
            "kappa": self.credit(targets, predicted).value,
            "mae": float(distance.mean()),
            "within_one": float((distance <= 1).mean()),
        }


def _by_number(classes: Sequence[str]) -> tuple[str, ...]:
    """Names such as '2' and 'grade 2', which differ only in one number."""
    numbers = {name: _NUMBER.findall(name) for name in classes}
    if all(len(found) == 1 for found in numbers.values()):
        values = {float(found[0].replace(",", ".")): name for name, found in numbers.items()}
        if len(values) == len(classes) and len({_NUMBER.sub("", name) for name in classes}) == 1:
            return tuple(values[value] for value in sorted(values))
    raise StackfoldError(
        f"The order of these grades is not clear: {some(classes, 10)}. List them from the lowest "
        "to the highest, as in --grades mild,moderate,severe."
    )


def _as_given(classes: Sequence[str], given: Sequence[str]) -> tuple[str, ...]:
    if len(given) == 1:
        given = given[0].split(",")
    by_spelling = {name.casefold(): name for name in classes} | {name: name for name in classes}
    names = [name.strip() for name in given]
    names = [by_spelling.get(name) or by_spelling.get(name.casefold(), name) for name in names]
    ordered = [name for name in names if name in classes]
    if sorted(ordered) != sorted(classes):
        raise StackfoldError(
            f"--grades must list each class once. It has {some(names, 10)}, "
            f"and the training images have {some(classes, 10)}."
        )
    return tuple(ordered)
