"""Marks: points and boxes that show where the evidence for a label lies."""

from collections.abc import Iterable
from typing import NamedTuple

from ..tasks.base import spelled
from .dataset import Dataset, Split

#: Left, top, right and bottom, as shares of a picture's width and height.
Box = tuple[float, float, float, float]


class Mark(NamedTuple):
    """A box, in the pixels of the upright image at its own size. A point is a box of no size."""

    image: str
    #: Empty for the image's own label.
    label: str
    left: float
    top: float
    right: float
    bottom: float

    @property
    def is_box(self) -> bool:
        return self.left < self.right and self.top < self.bottom


class PlacedMark(NamedTuple):
    """A line of a table, with the picture that it means."""

    line: Mark
    digest: str
    box: Box


def marks_on(
    split: Split, dataset: Dataset, marks: Iterable[PlacedMark]
) -> dict[PlacedMark, tuple[int, int]]:
    """Each mark's row in `split`, and its class. One counts only if its image has that class."""
    task, classes, found = dataset.task, dataset.classes, {}
    labels = task.decode(split.labels, classes)
    rows = {digest: row for row, digest in enumerate(split.digests)}
    for mark in marks:
        if (row := rows.get(mark.digest)) is not None:
            own, named = task.parts(labels[row]), spelled(mark.line.label, classes)
            if named in own or (len(own) == 1 and not named):
                found[mark] = row, classes.index(named or own[0])
    return found
