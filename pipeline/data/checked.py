"""What checking and splitting a source's images gives."""

from dataclasses import dataclass

from .dataset import Dataset, Exclusion, Grouping
from .placements import Placements
from .related.index import TrainingIndex


@dataclass(frozen=True)
class Checked:
    """A source's images, once they have been read and split."""

    dataset: Dataset
    excluded: list[Exclusion]
    #: The ids of each picture that the source holds more than once.
    copies: list[list[str]]
    grouping: Grouping
    placements: Placements
    index: TrainingIndex
    #: The median (height, width) before resizing.
    typical_size: tuple[int, int]
